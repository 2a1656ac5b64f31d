"""Fits a plan into the memory of a PE."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.common.box import Box
from mpiwse.common.errors import InputError
from mpiwse.machine import Machine
from mpiwse.stencil.ir import Field
from mpiwse.stencil.plan.plan import Plan
from mpiwse.stencil.plan.work import Work, work_of

# Below this, the start-up of each vector operation would be most of its time.
_SHORTEST_CHUNK = 16


@dataclass(frozen=True)
class Footprint:
    """The memory of the fullest PE."""

    # What takes room: its bytes.
    parts: dict[str, int]
    # A column is exchanged and computed this many cells at a time.
    chunk: int

    @property
    def total(self) -> int:
        return sum(self.parts.values())


def busiest_pe(boxes: Sequence[Box], loads: Sequence[float]) -> NDArray[Any]:
    """Which of the boxes cover the PE on which their loads add up to the most."""
    edges = [np.unique([0, *(end for box in boxes for end in box.spans[axis])]) for axis in (0, 1)]
    spans = np.array([[np.searchsorted(edges[a], box.spans[a]) for a in (0, 1)] for box in boxes], int)
    spans = spans.reshape(-1, 2, 2)
    totals = np.zeros([len(along) for along in edges])
    for ((x0, x1), (y0, y1)), load in zip(spans, loads, strict=True):
        totals[x0:x1, y0:y1] += load
    cell = np.array(np.unravel_index(np.argmax(totals), totals.shape))
    return np.asarray(((spans[:, :, 0] <= cell) & (cell < spans[:, :, 1])).all(axis=1))


def pes_of(box: Box, field: Field, plan: Plan) -> Box:
    """The PEs that hold these cells of the field: all of them, along an axis that it lacks."""
    for axis in {0, 1} - set(field.axes):
        box = box.with_span(axis, 0, plan.program.grid[axis])
    return box


def fit(plan: Plan, machine: Machine) -> Footprint:
    """The fewest chunks that fit. Refuses a column that does not fit even in the shortest."""
    fields = list(plan.fields.values())
    sizes = [field.box.shape[2] * field.dtype.itemsize for field in fields]
    present = busiest_pe([pes_of(field.box, field, plan) for field in fields], sizes)
    fixed = {f"field {f.name}": size for f, size, here in zip(fields, sizes, present, strict=True) if here}
    fixed["runtime (reserved)"] = machine.reserved_bytes
    works = [work_of(stage, plan) for stage in plan.stages]
    itemsize = 8 if plan.program.uses_float64 else 4

    def with_chunk(chunk: int) -> Footprint:
        buffers = max((_buffers(work, chunk, itemsize) for work in works), key=sum, default=(0, 0))
        named = dict(zip(("receive buffers", "temporaries"), buffers, strict=True))
        return Footprint(fixed | {name: size for name, size in named.items() if size}, chunk)

    longest = max((work.length for work in works), default=1)
    tightest = with_chunk(min(longest, _SHORTEST_CHUNK))
    if tightest.total > machine.memory_bytes:
        raise _too_big(tightest, plan, machine)
    fits, too_long = tightest.chunk, longest + 1
    while too_long - fits > 1:
        middle = (fits + too_long) // 2
        fits, too_long = (middle, too_long) if with_chunk(middle).total <= machine.memory_bytes else (fits, middle)
    chunks = -(-longest // fits)
    return with_chunk(-(-longest // chunks))


def _buffers(work: Work, chunk: int, itemsize: int) -> tuple[int, int]:
    cells = min(chunk, work.length)
    # A neighbour's column is longer than ours by the reach of diagonal reads in z.
    received = sum(max(4 * wavelets - (work.length - cells) * itemsize, itemsize) for wavelets in work.received)
    return received, work.temporaries * cells * itemsize


def _too_big(footprint: Footprint, plan: Plan, machine: Machine) -> InputError:
    rows = sorted(footprint.parts.items(), key=lambda row: -row[1])
    if len(rows) > 16:
        rows[15:] = [(f"{len(rows) - 15} more", sum(size for _, size in rows[15:]))]
    rows += [("total", footprint.total), ("available", machine.memory_bytes)]
    width = max(len(name) for name, _ in rows)
    table = "\n".join(f"  {name:<{width}}  {size:>11,} bytes" for name, size in rows)
    return InputError(
        f"{plan.program.name}: a column of {plan.program.grid[2]:,} cells does not fit the "
        f"{machine.memory_bytes / 1024:g} KiB of a {machine.name} PE, even in chunks of {footprint.chunk}:\n{table}\n"
        "Use a smaller z in --grid, or map a shorter axis to z with --axes."
    )
