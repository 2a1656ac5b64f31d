"""Jacobi iteration for Laplace's equation: 6 points."""

from typing import Any

import mpiwse as mw


@mw.stencil(grid=(100, 100, 900), steps=100)
def jacobian(u: Any) -> None:
    along_x = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1]
    along_y = u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
    along_z = u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:]
    u.next[1:-1, 1:-1, 1:-1] = (along_x + along_y + along_z) * (1 / 6)
