"""The heat equation, fourth order in space: 13 points."""

from typing import Any

import numpy as np

import mpiwse as mw


# Stable while nu * dt / h**2 is at most 1/8.
@mw.stencil(grid=(100, 100, 704), steps=100)
def diffusion(u: Any, nu: float = 1.0, dt: float = 0.1, h: float = 1.0) -> None:
    inside = np.s_[2:-2, 2:-2, 2:-2]
    u.next[inside] = u[inside] + nu * dt * mw.laplacian(u, order=4, spacing=h)
