"""What a step would cost on the wafer. `docs/model.md` derives these figures, and says how far to trust them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from math import ceil

from mpiwse.common.box import Box, hull
from mpiwse.machine import Machine
from mpiwse.stencil.plan.footprint import Footprint, busiest_pe, pes_of
from mpiwse.stencil.plan.plan import Operation, Plan, Transfer
from mpiwse.stencil.plan.work import WAVELET_BYTES, Work, work_of

_FLOPS = {"multiply_add": 2, **dict.fromkeys(("add", "multiply", "maximum", "divide", "function"), 1)}


@dataclass(frozen=True)
class Modelled:
    """Figures for the emulated machine. None depends on the ranks, the engine or this computer."""

    cycles_per_step: int
    gpts_per_s: float
    bytes_per_pe: int
    # On the busiest link, in one direction, in a step.
    wavelets_per_link: int
    chunks: int
    # The part of `cycles_per_step` that is spent on the fabric, and the part that rests on assumed costs.
    fabric_cycles: int
    assumed_cycles: int
    # For a roofline, for each updated point: arithmetic, bytes to and from PE memory, and bytes received.
    flops_per_point: float
    memory_bytes_per_point: float
    fabric_bytes_per_point: float


def model(plan: Plan, machine: Machine, footprint: Footprint) -> Modelled:
    operations = plan.steady_step
    works = [work_of(operation, plan) for operation in operations]
    boxes = [pes_of(operation.box, plan.fields[operation.target], plan) for operation in operations]
    fabric = [_fabric_cycles(work, machine, footprint.chunk) for work in works]
    compute = [_compute_cycles(work, machine, footprint.chunk) for work in works]
    # Neighbours wait for each other, so the slowest PE sets the pace of all.
    slowest = busiest_pe(
        boxes, [cycles + sum(by_rate.values()) for cycles, by_rate in zip(fabric, compute, strict=True)]
    )
    on_fabric = sum(cycles for cycles, here in zip(fabric, slowest, strict=True) if here)
    spent = [row for by_rate, here in zip(compute, slowest, strict=True) if here for row in by_rate.items()]
    cycles = max(ceil(on_fabric + sum(cycles for _, cycles in spent)), 1)

    def per_point(for_a_column: Callable[[Work], int]) -> float:
        total = sum(for_a_column(work) * work.box.shape[0] * work.box.shape[1] for work in works)
        return total / max(plan.program.updated_points, 1)

    return Modelled(
        cycles_per_step=cycles,
        gpts_per_s=plan.program.updated_points * machine.clock_hz / cycles / 1e9,
        bytes_per_pe=footprint.total,
        wavelets_per_link=_busiest_link(operations, works, boxes),
        chunks=max((ceil(work.length / footprint.chunk) for work in works), default=1),
        fabric_cycles=round(on_fabric),
        assumed_cycles=round(sum(cycles for rate, cycles in spent if machine.is_assumed(rate))),
        flops_per_point=per_point(lambda w: w.length * sum(_FLOPS.get(rate, 0) * n for rate, n in w.vector.items())),
        memory_bytes_per_point=WAVELET_BYTES
        * per_point(lambda w: w.length * w.memory_words + sum(w.sent + w.received)),
        fabric_bytes_per_point=WAVELET_BYTES * per_point(lambda w: sum(w.received)),
    )


def _busiest_link(operations: list[Operation], works: list[Work], boxes: list[Box]) -> int:
    """Statements share a link only where their PEs coincide. A transfer also takes those on its way."""
    crossed = [
        hull([box, operation.source.image(operation.box)]) if isinstance(operation, Transfer) else box
        for operation, box in zip(operations, boxes, strict=True)
    ]
    loads = ([work.links[direction] for work in works] for direction in {d for work in works for d in work.links})
    return max((sum(compress(load, busiest_pe(crossed, load))) for load in loads), default=0)


def _fabric_cycles(work: Work, machine: Machine, chunk: int) -> float:
    """Each column that a PE sends or receives is a vector operation at the speed of its ramp."""
    if not work.received:
        return 0
    columns = work.sent + work.received + work.sent * machine.sends_to_itself
    streaming = max(sum(columns), *work.links.values()) * machine.wavelet_cycles
    latency = work.hops * machine.hop_cycles + 2 * machine.ramp_cycles
    per_column = machine.operation_startup_cycles + machine.task_switch_cycles
    return streaming + ceil(work.length / chunk) * (latency + len(columns) * per_column)


def _compute_cycles(work: Work, machine: Machine, chunk: int) -> dict[str, float]:
    startup = ceil(work.length / chunk) * machine.operation_startup_cycles
    return {
        rate: work.vector[rate] * (startup + work.length / speed) + work.once[rate] * max(1 / speed, 1)
        for rate, speed in machine.rates.items()
    }
