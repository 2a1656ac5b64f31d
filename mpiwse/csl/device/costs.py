"""Gives a tile its machine: how much its queues hold, and what each step adds to a clock."""

from typing import Any

from mpiwse.csl.architecture import QUEUES, Architecture
from mpiwse.csl.core.state import UNLIMITED
from mpiwse.csl.isa import SIGNATURES, Op, VectorOp
from mpiwse.machine import Machine

# For each colour and side. The depth is not published; this is the least that lets a WSE-3 link run at full rate.
_ROUTER_WAVELETS = 4
# For a DSD that names no queue, and a colour that is bound to none.
_UNNAMED_QUEUE_WAVELETS = 4

# Assumed. Instructions that a real compiler would not have written cost nothing, and the rest one cycle.
_FREE = (Op.MOVE, Op.WRAP, Op.FRAME, Op.GET_STATIC, Op.CHECK_INDEX, Op.ASSERT, Op.ENTER, Op.HALT, Op.LENGTH, Op.VECTOR)
_RATES = {
    "add": "FADD FSUB",
    "multiply": "FMUL",
    "multiply_add": "FMAC",
    "move": "FMOV MOV",
    "sign": "FNEG FABS",
    "maximum": "FMAX",
}


def _element_cycles(machine: Machine, op: VectorOp) -> float:
    rate = next(
        (machine.rates[name] for name, starts in _RATES.items() if op.name.startswith(tuple(starts.split()))), 1.0
    )
    # Two 16-bit elements take the place of one of 32.
    return 1 / rate / (1 if set(SIGNATURES[op]) & set("sl") else 2)


def configure(tile: Any, architecture: Architecture, machine: Machine, is_elastic: bool) -> None:
    on_ramp = round(machine.ramp_cycles)
    for name, depths in (("input_room", architecture.input_depths), ("output_room", architecture.output_depths)):
        padded = [*depths, *[_UNNAMED_QUEUE_WAVELETS] * (QUEUES + 1 - len(depths))]
        tile[name] = UNLIMITED if is_elastic else [depth + on_ramp for depth in padded]
    tile["router_room"] = tile["host_room"] = UNLIMITED if is_elastic else _ROUTER_WAVELETS

    tile["hop_cycles"], tile["ramp_cycles"] = machine.hop_cycles, machine.ramp_cycles
    tile["wavelet_cycles"], tile["switch_cycles"] = machine.wavelet_cycles, machine.task_switch_cycles
    tile["startup_cycles"] = machine.operation_startup_cycles
    slow = dict.fromkeys((Op.DIVIDE, Op.REMAINDER, Op.FLOAT_DIVIDE), 1 / machine.rates["divide"])
    slow[Op.MATH] = 1 / machine.rates["function"]
    tile["instruction_cycles"] = [0 if op in _FREE else slow.get(op, 1) for op in Op]
    tile["element_cycles"] = [_element_cycles(machine, op) for op in VectorOp]
    sizes = {"s": 4, "l": 4, "h": 2, "i": 2, " ": 0}
    tile["element_bytes"] = [sizes[letter] for op in VectorOp for letter in SIGNATURES[op].ljust(3)[:3]]
