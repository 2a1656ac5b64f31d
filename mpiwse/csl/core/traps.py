"""The float exceptions of IEEE 754, for a PE that has unmasked some. Each function gives bits of `Trap`."""

from math import inf

from mpiwse.csl.core.floats import (
    apply_function,
    decode,
    exponent_bias,
    of_integer,
    power_of_two,
    sum_for_rounding,
)
from mpiwse.csl.core.scalar import wrapped
from mpiwse.csl.core.signals import stop
from mpiwse.csl.core.state import Core, Tile, Trouble
from mpiwse.csl.isa import Format, Instruction, Math, Op, Trap, VectorOp
from mpiwse.native.primitives import rare

_SINGLE_BIAS = 127


@rare
def is_trapped(tile: Tile, core: Core, raised: int, site: int) -> bool:
    if raised & core.traps:
        stop(tile, core, Trouble.FLOAT_EXCEPTION, site, raised & core.traps, 0)
    return raised & core.traps != 0


def _of_rounding(exact: float, operands: float, word: int, form: int) -> int:
    """`operands` is the sum of their sizes, which is NaN or infinite if one of them is."""
    result = decode(word, form)
    if result != result:
        return Trap.FP_INVALID if operands == operands else 0
    if operands == inf:
        return 0
    if _size(result) == inf:
        return Trap.FP_OVERFLOW | Trap.FP_INEXACT
    if result == exact:
        return 0
    least_normal = power_of_two(1 - (_SINGLE_BIAS if form == Format.F32 else exponent_bias(form)))
    return Trap.FP_INEXACT | Trap.FP_UNDERFLOW * (_size(result) < least_normal)


def _size(value: float) -> float:
    return -value if value < 0 else value


def _of_truncation(value: float, width: int, signed: bool) -> int:
    lowest, beyond = -power_of_two(width - 1) if signed else 0.0, power_of_two(width - signed)
    return 0 if (value - lowest > -1 and value < beyond) else Trap.FP_INVALID


@rare
def of_instruction(now: Instruction, b: int, c: int, result: int) -> int:
    op, form = now.op, now.d
    if op == Op.FLOAT_OF_INT:
        return _of_rounding(of_integer(b, now.e != 0), 0.0, result, form)
    x, y = decode(b, form), decode(c, form)
    if op == Op.INT_OF_FLOAT:
        return _of_truncation(x, now.f, now.e != 0)
    if op == Op.FLOAT_OF_FLOAT:
        return _of_rounding(x, _size(x), result, now.e)
    sizes = _size(x) + (_size(y) if op != Op.MATH or now.e == Math.POW else 0.0)
    if op == Op.MATH:
        is_pole = x == 0 and _size(decode(result, form)) == inf
        return Trap.FP_DIV_BY_0 if is_pole else _of_rounding(apply_function(now.e, x, y), sizes, result, form)
    if op == Op.FLOAT_DIVIDE:
        return Trap.FP_DIV_BY_0 if y == 0 and 0 < sizes < inf else _of_rounding(x / y, sizes, result, form)
    if op == Op.FLOAT_MULTIPLY:
        return _of_rounding(x * y, sizes, result, form)
    if op in (Op.FLOAT_ADD, Op.FLOAT_SUBTRACT):
        return _of_rounding(sum_for_rounding(x, y if op == Op.FLOAT_ADD else -y), sizes, result, form)
    return 0


def _form(tile: Tile, op: int, place: int) -> int:
    return Format.F32 if tile.element_bytes[3 * op + place] == 4 else tile.half_format


@rare
def of_element(tile: Tile, op: int, a: int, b: int, multiplier: int, result: int) -> int:
    form, x, y = _form(tile, op, 0), decode(a, _form(tile, op, 1)), decode(b, _form(tile, op, 2))
    single, sizes = op - VectorOp.MOV16 if VectorOp.MOV16 <= op < VectorOp.FADDHS else op, _size(x) + _size(y)
    if single in (VectorOp.FADDS, VectorOp.FADDHS, VectorOp.FSUBS):
        return _of_rounding(sum_for_rounding(x, -y if single == VectorOp.FSUBS else y), sizes, result, form)
    if single == VectorOp.FMULS:
        return _of_rounding(x * y, sizes, result, form)
    if single in (VectorOp.FMACS, VectorOp.FMACHS):
        factor = decode(multiplier, _form(tile, op, 2))
        return _of_rounding(sum_for_rounding(x, y * factor), sizes + _size(factor), result, form)
    if single == VectorOp.FSCALES:
        return _of_rounding(x * power_of_two(max(wrapped(b, 16, True), -800)), _size(x), result, form)
    if op == VectorOp.FS2H:
        return _of_rounding(x, _size(x), result, form)
    if op == VectorOp.XP162FH:
        return _of_rounding(float(wrapped(a, 16, True)), 0.0, result, form)
    return _of_truncation(x, 16, True) if op in (VectorOp.FH2XP16, VectorOp.FS2XP16) else 0
