"""An array in a file of any kind, which is read a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from mpiwse.store.components import OFF_GRID, Pattern, names_in, split_name
from mpiwse.store.pieces import Slices

T = TypeVar("T")

_BLOCK_CELLS = 2**21


@dataclass(frozen=True)
class StoredField:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # The wafer's axis for each of the array's, and where on it index 0 lies.
    axes: tuple[int, ...]
    origin: tuple[int, ...]
    read: Callable[[Slices], NDArray[Any]]
    # How the file holds it, which decides the blocks that are quick to read.
    chunks: tuple[int, ...] | None = None
    is_fortran_order: bool = False
    # Whether a NaN stands for a cell that the file marks as missing.
    has_mask: bool = False
    # NetCDF's name for each axis.
    dimensions: tuple[str, ...] = ()

    @staticmethod
    def plain(shape: tuple[int, ...], dtype: np.dtype[Any], read: Callable[[Slices], NDArray[Any]]) -> StoredField:
        """One whose file says nothing of the wafer."""
        axes = tuple(axis if axis < 3 else OFF_GRID for axis in range(len(shape)))
        return StoredField(shape, dtype, axes, (0,) * len(shape), read)

    @property
    def whole(self) -> Slices:
        return tuple(slice(0, size) for size in self.shape)

    def blocks(self, where: Slices | None = None) -> Iterator[Slices]:
        """In the order of the file, and of whole chunks, so that nothing is decompressed twice."""
        order = -1 if self.is_fortran_order else 1
        where, steps = (where or self.whole)[::order], list(self.chunks or (1,) * len(self.shape))[::order]
        cuts = []
        for axis, part in reversed(list(enumerate(where))):
            first = part.start - part.start % steps[axis]
            steps[axis] *= max(min(_BLOCK_CELLS // prod(steps), -((first - part.stop) // steps[axis])), 1)
            starts = range(first, part.stop, steps[axis])
            cuts.append([slice(max(lo, part.start), min(lo + steps[axis], part.stop)) for lo in starts])
        return (block[::order] for block in product(*reversed(cuts)))

    def components(self, name: str) -> dict[str, StoredField]:
        """The parts of it that lie on the grid, each under its own name."""
        if OFF_GRID not in self.axes:
            return {name: self}
        return {each: self.component(split_name(each)[1] or ()) for each in names_in(name, self.shape, self.axes)}

    def component(self, pattern: Pattern) -> StoredField:
        def kept(values: tuple[T, ...]) -> tuple[T, ...]:
            return tuple(value for value, index in zip(values, pattern, strict=True) if index is None)

        def read(where: Slices) -> NDArray[Any]:
            rest = iter(where)
            cells = self.read(tuple(next(rest) if index is None else slice(index, index + 1) for index in pattern))
            return cells.reshape(kept(cells.shape))

        shape, axes, origin = map(kept, (self.shape, self.axes, self.origin))
        return replace(self, shape=shape, axes=axes, origin=origin, read=read, chunks=self.chunks and kept(self.chunks))
