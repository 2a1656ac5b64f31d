"""Cuts the grid of PEs into one rectangle for each rank."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import isqrt

from mpiwse.common.errors import InputError
from mpiwse.common.units import counted, format_shape

Pair = tuple[int, int]

# Ranks are left idle only if that saves this share of the time, and never more than this share of them.
_LEAST_SAVING, _MOST_IDLE = 0.1, 1 / 16
# Trading one PE's edge with another tile takes about as long as the work of this many PEs.
_EDGE_COST = 4
# In tiles. It makes a square of 64 ranks. From 16 to 256, their edge is at most a quarter longer than a square's.
_BAND_HEIGHT = 8


@dataclass(frozen=True)
class Tiling:
    """`tiles[0]` by `tiles[1]` rectangles over `extent`, whose sides differ by at most one PE.

    The tiles lie in bands along x, and ranks fill one band after another, counting along y first. So the run of ranks
    on a node is a compact block, and few of their messages leave it. Those beyond the last tile are idle.
    """

    extent: Pair
    tiles: Pair

    @staticmethod
    def choose(extent: Pair, ranks: int, weight: int = 1) -> Tiling:
        """The tiling with the shortest edges between tiles, on as many of the ranks as need not have slivers.

        An edge that cuts y counts `weight` times.
        """
        if ranks < 1:
            raise InputError(f"--ranks must be at least 1, not {ranks}.")
        width, height = extent
        pairs = [(few, ranks // few) for few in range(1, isqrt(ranks) + 1)]
        fitting = {(min(x, width), min(y, height)) for pair in pairs for x, y in (pair, pair[::-1])}
        most = max(x * y for x, y in fitting)

        def time(x: int, y: int) -> int:
            across, along = -(-width // x), -(-height // y)
            return across * along + _EDGE_COST * (min(x - 1, 2) * along + weight * min(y - 1, 2) * across)

        def preference(tiles: Pair) -> tuple[int, int, int]:
            x, y = tiles
            # On a tie, cut x: its halos are contiguous in memory.
            return -x * y, (x - 1) * height + weight * (y - 1) * width, y

        ranked = sorted(((x, y) for x, y in fitting if x * y >= (1 - _MOST_IDLE) * most), key=preference)
        least = min(time(*tiles) for tiles in ranked)
        count = next(x * y for x, y in ranked if (1 - _LEAST_SAVING) * time(x, y) <= least)
        return Tiling(extent, next((x, y) for x, y in ranked if x * y == count))

    @staticmethod
    def given(extent: Pair, ranks: int, tiles: Pair) -> Tiling:
        option = f"--tiles {format_shape(tiles)}"
        if tiles[0] * tiles[1] != ranks:
            raise InputError(f"{option} needs {counted(tiles[0] * tiles[1], 'rank')}, but the run has {ranks}.")
        if tiles[0] > extent[0] or tiles[1] > extent[1]:
            raise InputError(f"{option} has more tiles along an axis than there are PEs ({format_shape(extent)}).")
        return Tiling(extent, tiles)

    @property
    def count(self) -> int:
        return self.tiles[0] * self.tiles[1]

    def narrowest(self, axis: int) -> int:
        return self.extent[axis] // self.tiles[axis]

    def widest(self, axis: int) -> int:
        return -(-self.extent[axis] // self.tiles[axis])

    @property
    def busiest(self) -> Pair:
        """The place of a tile near the middle that has the most neighbours, and is the widest of those."""

        def along(size: int, count: int) -> int:
            middle, spare = count // 2, size % count
            if not spare:
                return middle
            wide = -(-(middle * spare // count + 1) * count // spare) - 1
            return wide if wide < count - 1 else middle

        return along(self.extent[0], self.tiles[0]), along(self.extent[1], self.tiles[1])

    @cached_property
    def _bands(self) -> int:
        return max(round(self.tiles[1] / _BAND_HEIGHT), 1)

    def _band_at(self, y: int) -> Pair:
        """The first place along y of the band that has this one, and its height."""
        height, bands = self.tiles[1], self._bands
        band = ((y + 1) * bands - 1) // height
        first = height * band // bands
        return first, height * (band + 1) // bands - first

    def place_of(self, rank: int) -> Pair | None:
        if rank >= self.count:
            return None
        first, height = self._band_at(rank // self.tiles[0])
        x, y = divmod(rank - first * self.tiles[0], height)
        return x, first + y

    def rank_at(self, place: Pair) -> int:
        first, height = self._band_at(place[1])
        return first * self.tiles[0] + place[0] * height + place[1] - first

    def span(self, axis: int, place: int) -> Pair:
        """The PEs along `axis` of the tiles at `place` on that axis."""
        size, count = self.extent[axis], self.tiles[axis]
        return size * place // count, size * (place + 1) // count

    def places(self, axis: int, lo: int, hi: int) -> range:
        """Those along `axis` whose tiles hold part of `lo` to `hi`, which may reach beyond the grid."""
        size, count = self.extent[axis], self.tiles[axis]
        lo, hi = max(lo, 0), min(hi, size)
        return range(((lo + 1) * count - 1) // size, (hi * count - 1) // size + 1) if lo < hi else range(0)

    def owners(self, axis: int, lo: int, hi: int) -> Iterator[tuple[int, Pair]]:
        """Those places, each with its part."""
        for place in self.places(axis, lo, hi):
            first, end = self.span(axis, place)
            yield place, (max(lo, first), min(hi, end))
