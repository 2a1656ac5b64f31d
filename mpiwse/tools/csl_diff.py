"""What `mpiwse diff` finds between the checkpoints of two CSL programs, a row of PEs at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.common.errors import unknown
from mpiwse.common.units import format_shape
from mpiwse.csl.program import Symbol
from mpiwse.tools.csl_variables import SavedLoad, number_type
from mpiwse.tools.statistics import Comparison, Difference, Index


def _alike(one: SavedLoad, other: SavedLoad) -> Iterator[tuple[NDArray[np.intp], int, NDArray[Any], NDArray[Any]]]:
    """PEs of one row that share an image in each program: their x and y, and their records in each."""
    width, height = one.description["pes"]
    for y in range(height):
        ours, theirs = (load.pes((slice(y, y + 1), slice(0, width))) for load in (one, other))
        pairs = ours["image"].astype(np.int64) << 32 | theirs["image"]
        for pair in np.unique(pairs):
            xs = np.flatnonzero(pairs == pair)
            yield xs, y, ours[xs], theirs[xs]


def _elements(memories: NDArray[np.uint8], symbol: Symbol) -> NDArray[Any]:
    """Bytes, unless it is made of numbers."""
    raw = np.ascontiguousarray(memories[:, symbol.address : symbol.address + symbol.size])
    values = raw.view(number_type(symbol.type) or np.uint8)
    return values if values.dtype.kind in "iu" else values.astype(np.float32, copy=False)


def _place(xs: NDArray[np.intp], y: int, length: int, flat: int) -> Index:
    return int(xs[flat // length]), y, flat % length


def _compare(one: SavedLoad, other: SavedLoad, only: str | None) -> dict[str, Difference | str]:
    """For each global, how it differs over all PEs, or why it cannot be compared. A place is [x, y, element]."""
    shapes = [load.description["pes"] for load in (one, other)]
    if shapes[0] != shapes[1]:
        return {"PEs": f"are {format_shape(shapes[0])} and {format_shape(shapes[1])}"}
    names = list(dict.fromkeys(one.names + other.names))
    comparisons: dict[str, Comparison] = defaultdict(Comparison)
    unlike: dict[str, str] = {}
    in_bytes = set()
    for xs, y, ours, theirs in _alike(one, other):
        first, second = one.symbols(ours["image"][0]), other.symbols(theirs["image"][0])
        memories = one.memories(ours), other.memories(theirs)
        for name in first | second if only is None else {only} & {*first, *second}:
            a, b = first.get(name), second.get(name)
            if a is None or b is None:
                unlike.setdefault(name, f"on PE {xs[0]},{y}, only in {other.path if a is None else one.path}")
            elif (a.type, a.size) != (b.type, b.size):
                unlike.setdefault(name, f"on PE {xs[0]},{y}, has types {a.type} and {b.type}")
            else:
                cells = _elements(memories[0], a)
                comparisons[name].add(cells, _elements(memories[1], b), partial(_place, xs, y, cells.shape[1]))
                if number_type(a.type) is None:
                    in_bytes.add(name)
    found = {name: comparisons[name].result() for name in names if only in (None, name)}
    # A small change in a byte can be a large one in the value, so no tolerance covers it.
    found |= {name: replace(found[name], relative=np.inf) for name in in_bytes if found[name].cells_differing}
    return {name: unlike.get(name, gap) for name, gap in found.items()}


def compare_programs(
    ours: Mapping[str, SavedLoad], theirs: Mapping[str, SavedLoad], only: str | None
) -> dict[str, Difference | str]:
    """Those that have the same prefix, which goes before their globals' names."""
    loads = [*ours.values(), *theirs.values()]
    if only is not None and only not in (names := {name: None for load in loads for name in load.names}):
        raise unknown("variable", only, names, str(loads[0].path))
    found: dict[str, Difference | str] = {}
    for prefix, load in {**theirs, **ours}.items():
        if prefix in ours and prefix in theirs:
            found |= {prefix + name: gap for name, gap in _compare(load, theirs[prefix], only).items()}
        else:
            found[f"{prefix}program"] = f"only in {load.path}"
    return found
