"""The isotropic acoustic wave equation, fourth order in space and second in time: 13 points."""

from typing import Any

import numpy as np

import mpiwse as mw


# Stable while c * dt / h is below 1/2.
@mw.stencil(grid=(100, 100, 604), steps=100)
def acoustic(u: Any, c: float = 1.0, dt: float = 0.4, h: float = 1.0) -> None:
    inside = np.s_[2:-2, 2:-2, 2:-2]
    u.next[inside] = 2 * u[inside] - u.prev[inside] + (c * dt) ** 2 * mw.laplacian(u, order=4, spacing=h)
