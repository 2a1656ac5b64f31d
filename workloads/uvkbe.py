"""Winds at cell corners for the kinetic energy of a weather model: four fields in, two out."""

from typing import Any

import numpy as np

import mpiwse as mw


@mw.stencil(grid=(100, 100, 600), steps=1)
def uvkbe(uc: Any, vc: Any, cosa: Any, rsina: Any, ub: Any, vb: Any, half_dt: float = 112.5) -> None:
    inside = np.s_[1:-1, 1:-1, 1:-1]
    u = uc[1:-1, :-2, 1:-1] + uc[inside]
    v = vc[:-2, 1:-1, 1:-1] + vc[inside]
    ub.next[inside] = rsina[inside] * (half_dt * (u - v * cosa[inside]))
    vb.next[inside] = rsina[inside] * (half_dt * (v - u * cosa[inside]))
