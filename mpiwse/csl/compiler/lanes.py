"""Comptime values that differ between PEs, or between the iterations of a layout's loop.

One evaluation serves all the lanes of a space. An operation is done once for each distinct value. Where a type or a
branch needs one value, `Diverged` sends the evaluation back to be done again for each group of lanes that agree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.intp]


@dataclass(eq=False)
class Space:
    """A set of lanes. Lane i stands for the parent's lane `index[i]`."""

    size: int
    parent: Space | None = None
    index: Codes | None = None

    def subspace(self, index: Codes) -> Space:
        return Space(len(index), self, index)


@dataclass(eq=False, slots=True)
class Lanes:
    """Lane i holds `table[codes[i]]`. The table has two or more entries, all in use and distinct."""

    space: Space
    codes: Codes
    table: list[Any]


class Diverged(Exception):
    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        # Whether nothing short of separate variants will do.
        self.is_final = False

    def groups(self) -> Iterator[Codes]:
        """The lanes that share each value."""
        codes = self.lanes.codes
        yield from np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def of_table(space: Space, codes: Codes, table: Sequence[Any]) -> Any:
    """Lanes, or a plain value if all are the same. Every entry must be in use."""
    places: dict[Any, int] = {}
    # As floats, the two zeros would be one key.
    keys = map(repr, table) if type(table[0]) is float else table
    recoded = [places.setdefault(key, len(places)) for key in keys]
    if len(places) == 1:
        return table[0]
    if len(places) == len(table):
        return Lanes(space, codes, list(table))
    return Lanes(space, np.array(recoded)[codes], list(dict(zip(recoded, table, strict=True)).values()))


def _compacted(codes: Codes, size: int) -> tuple[Codes, Codes]:
    """The codes that occur, and each lane's place among them."""
    if size > 4 * len(codes):
        return np.unique(codes, return_inverse=True)
    occurs = np.bincount(codes, minlength=size) > 0
    return np.flatnonzero(occurs), codes if occurs.all() else (np.cumsum(occurs) - 1)[codes]


def in_space(data: Any, space: Space) -> Any:
    """`data` as the lanes of a space within its own see it."""
    if type(data) is not Lanes or data.space is space:
        return data
    index, outer = space.index, space.parent
    assert index is not None
    while outer is not data.space:
        assert outer is not None
        assert outer.index is not None
        index, outer = outer.index[index], outer.parent
    used, codes = _compacted(data.codes[index], len(data.table))
    return data.table[used[0]] if len(used) == 1 else Lanes(space, codes, [data.table[i] for i in used.tolist()])


def lanewise(space: Space, function: Callable[..., Any], *operands: Any) -> Any:
    if Lanes not in map(type, operands):
        return function(*operands)
    operands = tuple(in_space(operand, space) for operand in operands)
    varying = [operand for operand in operands if type(operand) is Lanes]
    if not varying:
        return function(*operands)
    codes, count = varying[0].codes, len(varying[0].table)
    for other in varying[1:]:
        used, codes = _compacted(codes * len(other.table) + other.codes, count * len(other.table))
        count = len(used)
    examples = np.empty(count, np.intp)
    examples[codes] = np.arange(len(codes))
    columns = [
        [each.table[i] for i in each.codes[examples].tolist()] if type(each) is Lanes else [each] * count
        for each in operands
    ]
    return of_table(space, codes, list(map(function, *columns)))


def uniform(data: Any, space: Space) -> Any:
    data = in_space(data, space)
    if type(data) is Lanes:
        raise Diverged(data)
    return data


def spread(data: Any, space: Space) -> NDArray[np.int64]:
    """An integer for each lane."""
    data = in_space(data, space)
    if type(data) is Lanes:
        return np.array(data.table, np.int64)[data.codes]
    return np.full(space.size, data, np.int64)
