"""The colour configurations of the whole rectangle, as a table of distinct ones and an index for each PE."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.csl.compiler.lanes import Lanes
from mpiwse.csl.errors import CompileError, Span
from mpiwse.csl.isa import Setup
from mpiwse.native.records import dtype_of

FIELDS = dtype_of(Setup).names or ()
_FILTER = FIELDS.index("filter")
NO_ROUTE = tuple((0,) * 4 if name == "positions" else 0 for name in FIELDS)


@dataclass
class Configuration:
    """Of one colour on some PEs, by their numbers. `setup` is a tuple of `FIELDS`, or lanes of them."""

    color: int
    pes: NDArray[np.int64]
    setup: Any
    span: Span


class Routing:
    def __init__(self) -> None:
        self._rows: dict[tuple[Any, Span | None], int] = {(NO_ROUTE, None): 0}
        self._index: dict[int, NDArray[np.int32]] = {}

    def add(self, configuration: Configuration, size: tuple[int, int]) -> None:
        color, pes, setup, span = vars(configuration).values()
        if color not in self._index:
            self._index[color] = np.zeros(size[0] * size[1], np.int32)
        index, ordered = self._index[color], np.sort(pes)
        twice = np.concatenate([pes[index[pes] > 0], ordered[1:][ordered[1:] == ordered[:-1]]])
        if len(twice):
            y, x = divmod(int(twice.min()), size[0])
            error = CompileError(f"colour {color} is configured twice on PE ({x}, {y})", span)
            first = list(self._rows)[index[twice.min()]][1] or span
            is_stream = first.source.is_library or span.source.is_library
            error.within("a library routes it too" if is_stream else "it was first configured", first)
            raise error
        table = setup.table if type(setup) is Lanes else [setup]
        rows = np.array([self._rows.setdefault((entry, span), len(self._rows)) for entry in table])
        index[pes] = rows[setup.codes] if type(setup) is Lanes else rows[0]

    def has_filter(self, color: int, pes: NDArray[np.int64]) -> NDArray[np.bool_]:
        if color not in self._index:
            return np.zeros(len(pes), bool)
        filtered: NDArray[np.bool_] = np.array([bool(setup[_FILTER]) for setup, _ in self._rows])[
            self._index[color][pes]
        ]
        return filtered

    def tables(self, colors: list[int], size: tuple[int, int]) -> tuple[NDArray[Any], NDArray[Any]]:
        """`Program.setup_of` and `Program.setups`."""
        index = np.zeros((len(colors), size[1], size[0]), np.min_scalar_type(len(self._rows)))
        for place, color in enumerate(colors):
            if color in self._index:
                index[place] = self._index[color].reshape(size[::-1])
        return index, np.array([setup for setup, _ in self._rows], dtype_of(Setup))


def has_filter(setup: tuple[Any, ...]) -> bool:
    return bool(setup[_FILTER])
