"""Rectangles of PEs."""

from typing import NamedTuple

from mpiwse.fabric.tiling import Tiling


class Bounds(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @staticmethod
    def of_rank(tiling: Tiling, rank: int) -> "Bounds":
        """An idle rank has no PEs."""
        if (place := tiling.place_of(rank)) is None:
            return Bounds(0, 0, 0, 0)
        (left, right), (top, bottom) = tiling.span(0, place[0]), tiling.span(1, place[1])
        return Bounds(left, top, right - left, bottom - top)

    @property
    def window(self) -> tuple[slice, slice]:
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    def lane_of(self, x: int, y: int) -> int:
        return (y - self.y) * self.width + x - self.x
