"""The PEs that a host command is for, and the way of its data between rank 0 and their tiles."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpiwse.csl.device.tile import Bounds
from mpiwse.fabric.tiling import Tiling
from mpiwse.fabric.world import World

_PIECE_BYTES = 1 << 23

Lanes = NDArray[np.intp]


class Region(NamedTuple):
    """`width` by `height` PEs, a step apart."""

    x: int
    y: int
    width: int
    height: int
    x_step: int = 1
    y_step: int = 1

    def within(self, bounds: Bounds) -> tuple[range, range]:
        """Those of its rows and columns that lie in a tile."""

        def part(first: int, count: int, step: int, low: int, size: int) -> range:
            return range(count)[max(-((first - low) // step), 0) : max(-((first - low - size) // step), 0)]

        return (
            part(self.y, self.height, self.y_step, bounds.y, bounds.height),
            part(self.x, self.width, self.x_step, bounds.x, bounds.width),
        )

    def lanes(self, bounds: Bounds, rows: range | None = None) -> Lanes:
        all_rows, columns = self.within(bounds)
        y = self.y - bounds.y + self.y_step * np.array(all_rows if rows is None else rows, np.intp)
        x = self.x - bounds.x + self.x_step * np.array(columns, np.intp)
        return (y[:, None] * bounds.width + x).ravel()


class HostTransfer:
    """Host arrays are indexed [y, x, element], and only rank 0 has them. They go in pieces of whole rows."""

    def __init__(self, world: World, tiling: Tiling) -> None:
        self._world, self._tiling = world, tiling

    def _pieces(self, region: Region, bytes_per_pe: int) -> Iterator[tuple[int, tuple[slice, slice], Lanes]]:
        for rank in range(self._tiling.count) if self._world.rank == 0 else [self._world.rank]:
            bounds = Bounds.of_rank(self._tiling, rank)
            rows, columns = region.within(bounds)
            height = max(_PIECE_BYTES // max(bytes_per_pe * len(columns), 1), 1)
            for start in range(0, len(rows) if columns and bytes_per_pe else 0, height):
                part = rows[start : start + height]
                yield (
                    rank,
                    (slice(part.start, part.stop), slice(columns.start, columns.stop)),
                    region.lanes(bounds, part),
                )

    def scatter(
        self, region: Region, data: Any, count: int, dtype: Any, take: Callable[[Lanes, NDArray[Any]], None]
    ) -> None:
        for rank, window, lanes in self._pieces(region, count * np.dtype(dtype).itemsize):
            if self._world.rank:
                piece = np.empty((len(lanes), count), dtype)
                self._world.exchange([], [(0, piece)])
            else:
                piece = np.ascontiguousarray(data[window], dtype).reshape(len(lanes), count)
            take(lanes, piece) if rank == self._world.rank else self._world.exchange([(rank, piece)], [])

    def gather(
        self, region: Region, out: Any, count: int, dtype: Any, fill: Callable[[Lanes, NDArray[Any]], None]
    ) -> None:
        for rank, window, lanes in self._pieces(region, count * np.dtype(dtype).itemsize):
            piece = np.empty((len(lanes), count), dtype)
            fill(lanes, piece) if rank == self._world.rank else self._world.exchange([], [(rank, piece)])
            if self._world.rank:
                self._world.exchange([(0, piece)], [])
            else:
                out[window] = piece.reshape(out[window].shape)
