"""The instructions that only compute."""

from mpiwse.csl.floats import apply_function, decode, encode, of_integer, to_integer
from mpiwse.csl.isa import Instruction, Op, put
from mpiwse.native.primitives import (
    inline,
    truncated_quotient,
    truncated_remainder,
    unsigned_quotient,
    unsigned_remainder,
    unsigned_shift,
)

_SIGN = -(1 << 63)


@inline
def wrapped(value: int, width: int, signed: bool) -> int:
    value <<= 64 - width
    return value >> 64 - width if signed else unsigned_shift(value, 64 - width)


@inline
def _quotient(op: int, b: int, c: int, signed: bool) -> int:
    if not signed:
        return unsigned_quotient(b, c) if op == Op.DIVIDE else unsigned_remainder(b, c)
    if c == -1:
        # The processor would trap on the lowest number.
        return -b if op == Op.DIVIDE else 0
    return truncated_quotient(b, c) if op == Op.DIVIDE else truncated_remainder(b, c)


@inline
def integer_result(op: int, b: int, c: int, width: int, signed: bool) -> int:
    if op == Op.ADD:
        return wrapped(b + c, width, signed)
    if op == Op.SUBTRACT:
        return wrapped(b - c, width, signed)
    if op == Op.MULTIPLY:
        return wrapped(b * c, width, signed)
    if op in (Op.DIVIDE, Op.REMAINDER):
        return wrapped(_quotient(op, b, c, signed), width, signed)
    if op == Op.SHIFT_LEFT:
        return wrapped(b << c, width, signed) if 0 <= c < 64 else 0
    if op == Op.SHIFT_RIGHT:
        if 0 <= c < 64:
            return b >> c if signed else unsigned_shift(b, c)
        return b >> 63 if signed else 0
    if op == Op.AND:
        return b & c
    if op == Op.OR:
        return b | c
    if op == Op.XOR:
        return b ^ c
    if op == Op.WRAP:
        return wrapped(b, width, signed)
    if op == Op.EQUAL:
        return b == c
    if op == Op.UNEQUAL:
        return b != c
    if op == Op.LESS:
        return b < c if signed else b ^ _SIGN < c ^ _SIGN
    if op == Op.AT_MOST:
        return b <= c if signed else b ^ _SIGN <= c ^ _SIGN
    return put(b, width, c)


@inline
def float_result(instruction: Instruction, b: int, c: int) -> int:
    op, form = instruction.op, instruction.d
    if op == Op.FLOAT_OF_INT:
        return encode(of_integer(b, instruction.e != 0), form)
    x, y = decode(b, form), decode(c, form)
    if op == Op.FLOAT_ADD:
        return encode(x + y, form)
    if op == Op.FLOAT_SUBTRACT:
        return encode(x - y, form)
    if op == Op.FLOAT_MULTIPLY:
        return encode(x * y, form)
    if op == Op.FLOAT_DIVIDE:
        return encode(x / y, form)
    if op == Op.FLOAT_EQUAL:
        return x == y
    if op == Op.FLOAT_UNEQUAL:
        return x != y
    if op == Op.FLOAT_LESS:
        return x < y
    if op == Op.FLOAT_AT_MOST:
        return x <= y
    if op == Op.MATH:
        return encode(apply_function(instruction.e, x, y), form)
    if op == Op.FLOAT_OF_FLOAT:
        return encode(x, instruction.e)
    return to_integer(x, instruction.f, instruction.e != 0)
