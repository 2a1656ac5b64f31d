"""Gives a tile its machine: how much its queues hold, and what each operation adds to a clock."""

import math
from typing import Any

from mpiwse.common.errors import InputError
from mpiwse.csl.architecture import QUEUES, Architecture
from mpiwse.csl.core.state import UNLIMITED
from mpiwse.csl.isa import SIGNATURES, VectorOp
from mpiwse.machine import Machine

# For each colour and side. The depth is not published; this is the least that lets a WSE-3 link run at full rate.
_ROUTER_WAVELETS = 4
# `RouteExtra.unanswered` has 16 bits.
_MOST_ROUTER_WAVELETS = 1 << 14
# The host takes a fabric that is busy for a few times as long for one that never rests.
_MOST_CYCLES = 100_000
# For a DSD that names no queue, and a colour that is bound to none.
_UNNAMED_QUEUE_WAVELETS = 4

# The profile's rates for each `pacing.Placement`, or one for all three.
_RATES_OF = {
    "fadds fsubs": ("add_opposite_banks", "add", "add_same_bank"),
    "fmuls fscales fnorms": ("multiply", "multiply", "multiply_same_bank"),
    "fmacs": ("multiply_add", "multiply_add", "multiply_same_bank"),
    "mov32 fmovs dfilt": ("move",),
    "fnegs fabss": ("sign",),
    "fmaxs": ("maximum",),
    "fh2s fs2h fs2xp16 xp162fs sll16 slr16 sar16 clz ctz popcnt": ("convert",),
    "faddhs fmachs": ("mixed",),
    "mov16 fmovh": ("half_move",),
    "faddh fsubh fnegh fabsh add16 sub16 and16 or16 xor16": ("half_add",),
    "fmulh fmach fscaleh fnormh": ("half_multiply_opposite_banks", "half_multiply", "half_multiply"),
    "fmaxh addc16 fh2xp16 xp162fh": ("half_convert",),
}
_RATES = {VectorOp[op.upper()]: (names * 3)[:3] for ops, names in _RATES_OF.items() for op in ops.split()}


def _refuse_huge_costs(machine: Machine) -> None:
    costs = {name: value for name, value in vars(machine).items() if name.endswith("_cycles")}
    costs |= {f"cycles.{name}": value for name, value in machine.cycles.items()}
    costs |= {f"rates.{name}": 1 / value for name, value in machine.rates.items()}
    for name, cycles in costs.items():
        if cycles > _MOST_CYCLES:
            raise InputError(
                f"In the machine '{machine.name}', {name} makes one step take {cycles:,.0f} cycles. "
                f"For a CSL program, change it so that the step takes at most {_MOST_CYCLES:,}."
            )


def _router_wavelets(machine: Machine) -> int:
    """A link with a longer hop has more wavelets on it at full rate."""
    on_link = math.ceil(machine.hop_cycles / max(machine.wavelet_cycles, 1))
    return min(max(2 * on_link, _ROUTER_WAVELETS), _MOST_ROUTER_WAVELETS)


def configure(tile: Any, architecture: Architecture, machine: Machine, is_elastic: bool) -> None:
    _refuse_huge_costs(machine)
    on_ramp = round(machine.ramp_cycles)
    for name, depths in (("input_room", architecture.input_depths), ("output_room", architecture.output_depths)):
        padded = [*depths, *[_UNNAMED_QUEUE_WAVELETS] * (QUEUES + 1 - len(depths))]
        tile[name] = UNLIMITED if is_elastic else [min(depth + on_ramp, UNLIMITED - 1) for depth in padded]
    tile["router_room"] = UNLIMITED if is_elastic else _router_wavelets(machine)

    tile["hop_cycles"], tile["ramp_cycles"] = machine.hop_cycles, machine.ramp_cycles
    tile["wavelet_cycles"], tile["switch_cycles"] = machine.wavelet_cycles, machine.task_switch_cycles
    tile["startup_cycles"] = machine.operation_startup_cycles
    tile["forward_cycles"], tile["collective_cycles"] = machine.cycles["forward"], machine.cycles["collective"]
    tile["element_cycles"] = [1 / machine.rates[name] for op in VectorOp for name in _RATES[op]]
    sizes = {"s": 4, "l": 4, "h": 2, "i": 2, " ": 0}
    tile["element_bytes"] = [sizes[letter] for op in VectorOp for letter in SIGNATURES[op].ljust(3)[:3]]
