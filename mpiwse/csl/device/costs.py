"""Gives a tile its machine: how much its queues hold, and what each operation adds to a clock."""

from typing import Any

from mpiwse.csl.architecture import QUEUES, Architecture
from mpiwse.csl.core.state import UNLIMITED
from mpiwse.csl.isa import SIGNATURES, VectorOp
from mpiwse.machine import Machine

# For each colour and side. The depth is not published; this is the least that lets a WSE-3 link run at full rate.
_ROUTER_WAVELETS = 4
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


def configure(tile: Any, architecture: Architecture, machine: Machine, is_elastic: bool) -> None:
    on_ramp = round(machine.ramp_cycles)
    for name, depths in (("input_room", architecture.input_depths), ("output_room", architecture.output_depths)):
        padded = [*depths, *[_UNNAMED_QUEUE_WAVELETS] * (QUEUES + 1 - len(depths))]
        tile[name] = UNLIMITED if is_elastic else [min(depth + on_ramp, UNLIMITED - 1) for depth in padded]
    tile["router_room"] = UNLIMITED if is_elastic else _ROUTER_WAVELETS

    tile["hop_cycles"], tile["ramp_cycles"] = machine.hop_cycles, machine.ramp_cycles
    tile["wavelet_cycles"], tile["switch_cycles"] = machine.wavelet_cycles, machine.task_switch_cycles
    tile["startup_cycles"] = machine.operation_startup_cycles
    tile["forward_cycles"], tile["collective_cycles"] = machine.cycles["forward"], machine.cycles["collective"]
    tile["element_cycles"] = [1 / machine.rates[name] for op in VectorOp for name in _RATES[op]]
    sizes = {"s": 4, "l": 4, "h": 2, "i": 2, " ": 0}
    tile["element_bytes"] = [sizes[letter] for op in VectorOp for letter in SIGNATURES[op].ljust(3)[:3]]
