"""Chooses how many steps a pass takes, the blocks that it works in, and the memory that this needs."""

from dataclasses import dataclass

from mpiwse.fabric.memory import Layout
from mpiwse.fabric.tiling import Pair, Tiling
from mpiwse.stencil.engines.schedule import halo_growth, is_replicated
from mpiwse.stencil.plan.plan import Plan, Stage

# Beyond this, a pass saves little more memory traffic, and signals wait longer for its end.
_MOST_STEPS = 12
_MOST_VISITS = 600
# A halo of more than this share of a tile costs more in repeated work than it saves.
_HALO_SHARE = 1 / 8
_MOST_CACHE_BYTES = 12 * 2**20
_WIDEST_BLOCK, _NARROWEST_BLOCK = 64, 8
# A kernel call on fewer cells than this is mostly overhead.
_LEAST_BLOCK_CELLS = 8192


@dataclass(frozen=True)
class Blocking:
    steps: int
    # Columns in x and y that the front of a sweep advances by.
    block: Pair
    halo: Pair


def choose_blocking(plan: Plan, tiling: Tiling, cache_bytes: int | None) -> Blocking:
    """With no `cache_bytes`, a pass is one step. The choice never changes a result."""
    stages = [op for op in plan.steady_step if isinstance(op, Stage)]
    growth = [halo_growth(stages, axis) for axis in (0, 1)]
    cut = [axis for axis in (0, 1) if tiling.tiles[axis] > 1]
    allowance = [int(tiling.narrowest(axis) * _HALO_SHARE) for axis in (0, 1)]
    unbroken = len(stages) == len(plan.steady_step) and not any(is_replicated(stage, plan) for stage in stages)
    # A program that may end itself is looked at after every step.
    unbroken &= not plan.program.endings.flags
    steps = min(_MOST_STEPS, _MOST_VISITS // max(len(stages), 1)) if cache_bytes and unbroken else 1
    steps = max(min([steps, *(allowance[axis] // growth[axis] for axis in cut if growth[axis])]), 1)

    depth = plan.program.grid[2]
    column_bytes = sum(field.box.shape[2] * field.dtype.itemsize for field in plan.fields.values())
    budget = min(cache_bytes or 0, _MOST_CACHE_BYTES)

    def block_for(width: int) -> Pair:
        along_y = min(max(width, _LEAST_BLOCK_CELLS // 2 // depth), plan.program.grid[1])
        return 2 * max(_LEAST_BLOCK_CELLS // (2 * along_y * depth), 1), along_y

    def fits(steps: int, width: int) -> bool:
        x, y = block_for(width)
        return (x + (steps + 1) * growth[0]) * (y + (steps + 1) * growth[1]) * column_bytes <= budget

    width = _WIDEST_BLOCK
    while not fits(steps, width) and (steps > 1 or width > _NARROWEST_BLOCK):
        # A block should stay wider than the distance by which the last step trails the first.
        if width > _NARROWEST_BLOCK and (width > 2 * steps * growth[1] or steps == 1):
            width -= _NARROWEST_BLOCK
        else:
            steps -= 1

    def halo_along(axis: int) -> int:
        least = max((stage.radius(axis) for stage in plan.stages), default=0)
        return max(least, min(steps * growth[axis], allowance[axis])) if axis in cut else 0

    return Blocking(steps, block_for(width), (halo_along(0), halo_along(1)))


def layouts_for(plan: Plan, tiling: Tiling, blocking: Blocking) -> dict[str, Layout]:
    largest = max(plan.stages, key=lambda stage: stage.box.size, default=None)
    aligned_z = largest.box.lo[2] if largest else 0
    return {
        name: Layout(tiling, field.dtype, field.box, field.axes, blocking.halo, aligned_z)
        for name, field in plan.fields.items()
    }
