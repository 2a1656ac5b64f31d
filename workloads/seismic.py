"""The star of seismic modelling, four cells each way, with equal weights as in the paper: 25 points."""

from typing import Any

import mpiwse as mw

RADIUS = 4


@mw.stencil(grid=(100, 100, 450), steps=100)
def seismic(u: Any, weight: float = 0.04) -> None:
    def shifted(axis: int, by: int) -> tuple[slice, ...]:
        moves = (by * (a == axis) for a in range(3))
        return tuple(slice(RADIUS + move, (move - RADIUS) or None) for move in moves)

    inside = shifted(0, 0)
    total = u[inside]
    for axis in range(3):
        for distance in range(1, RADIUS + 1):
            total = total + (u[shifted(axis, -distance)] + u[shifted(axis, distance)])
    u.next[inside] = weight * total
