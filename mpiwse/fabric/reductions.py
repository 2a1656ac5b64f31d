"""Sums, minima and maxima along axes of the grid. They fold in the order of the PEs, so the tiling does not show."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.common.box import Box
from mpiwse.fabric.memory import TileArray
from mpiwse.fabric.tiling import Pair, Tiling
from mpiwse.fabric.world import World

_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "min": np.minimum, "max": np.maximum}
_BLOCK_CELLS = 2**16


def fold_into(world: World, target: TileArray, source: TileArray, box: Box, op: str, axes: tuple[int, ...]) -> None:
    """Collective. The target lacks `axes`, so every tile along them gets the result."""
    place, tiling = source.place, source.layout.tiling
    if place is None:
        return
    mine = box
    for axis in (0, 1):
        lo, hi = tiling.span(axis, place[axis])
        mine = mine.with_span(axis, max(lo, box.lo[axis]), min(hi, box.hi[axis]))
    wide = np.dtype(np.float64 if source.layout.dtype.kind == "f" else np.int64)
    with np.errstate(all="ignore"):
        partial = np.empty((*mine.shape[:2], 1 if 2 in axes else mine.shape[2]), wide)
        for block in mine.blocks(_BLOCK_CELLS):
            cells = source[block].astype(wide, order="C")
            partial[block.slices(mine.lo)[:2]] = _UFUNCS[op].reduce(cells, 2, keepdims=True) if 2 in axes else cells
        for axis in axes:
            if axis < 2:
                partial = _along(world, tiling, place, axis, box.spans[axis], partial, _UFUNCS[op])
            mine = mine.with_span(axis, 0, 1)
        if not mine.empty:
            # Which of 0.0 and -0.0 wins a comparison is left to the processor.
            target[mine][...] = partial + 0


def _along(
    world: World, tiling: Tiling, place: Pair, axis: int, span: Pair, partial: NDArray[Any], ufunc: np.ufunc
) -> NDArray[Any]:
    """Each tile goes on from the one before it, and the last tells all."""

    def rank_at(position: int) -> int:
        return tiling.rank_at((position, place[1]) if axis == 0 else (place[0], position))

    holders, here = [position for position, _ in tiling.owners(axis, *span)], place[axis]
    result = np.empty([1 if each == axis else size for each, size in enumerate(partial.shape)], partial.dtype)
    if here in holders:
        if here > holders[0]:
            world.exchange([], [(rank_at(here - 1), result)])
            partial = np.concatenate([result, partial], axis)
        # `reduce` would choose its order by the shape.
        result = np.ascontiguousarray(ufunc.accumulate(partial, axis).take([-1], axis))
        if here < holders[-1]:
            world.exchange([(rank_at(here + 1), result)], [])
    if here == holders[-1]:
        world.exchange([(rank_at(other), result) for other in range(tiling.tiles[axis]) if other != here], [])
    else:
        world.exchange([], [(rank_at(holders[-1]), result)])
    return result
