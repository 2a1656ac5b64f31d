"""The float exceptions of IEEE 754, for a PE that has unmasked some. Each function gives bits of `Trap`."""

from math import inf

from mpiwse.csl.core.signals import stop
from mpiwse.csl.core.state import Core, FaultKind, Tile
from mpiwse.csl.floats import (
    apply_function,
    decode,
    exponent_bias,
    of_integer,
    power_of_two,
    sum_for_rounding,
)
from mpiwse.csl.isa import Format, Instruction, Math, Op, Trap
from mpiwse.csl.vector_ops import NOT_FLOAT, Arithmetic, is_rounded, unrounded
from mpiwse.native.primitives import rare

_SINGLE_BIAS = 127


@rare
def is_trapped(tile: Tile, core: Core, raised: int, site: int) -> bool:
    if raised & core.traps:
        stop(tile, core, FaultKind.FLOAT_EXCEPTION, site, raised & core.traps, 0)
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
    return Trap.FP_INEXACT | (Trap.FP_UNDERFLOW if _size(result) < least_normal else 0)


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


def _operand_size(word: int, form: int) -> float:
    return 0.0 if form == NOT_FLOAT else _size(decode(word, form))


@rare
def of_element(tile: Tile, op: int, a: int, b: int, multiplier: int, result: int) -> int:
    arithmetic, form = tile.arithmetic[op], tile.element_formats[3 * op]
    a_form, b_form = tile.element_formats[3 * op + 1], tile.element_formats[3 * op + 2]
    if arithmetic == Arithmetic.TO_INTEGER:
        return _of_truncation(decode(a, a_form), 16, True)
    if not is_rounded(arithmetic):
        return 0
    sizes = _operand_size(a, a_form) + _operand_size(b, b_form)
    if arithmetic == Arithmetic.MULTIPLY_ADD:
        sizes += _operand_size(multiplier, b_form)
    return _of_rounding(unrounded(arithmetic, a, b, multiplier, a_form, b_form, True), sizes, result, form)
