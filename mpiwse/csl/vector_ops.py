"""The operations on DSDs. A row of `VectorOp` gives the compiler its builtin, and the core its kernel and its cost.

One whose arithmetic is new also needs a member of `Arithmetic`, and its case below. Those functions are compiled with
the core.
"""

from enum import IntEnum, auto
from typing import Self

from mpiwse.csl.floats import decode, encode, power_of_two, sum_for_rounding, to_integer
from mpiwse.csl.isa import Format
from mpiwse.machine import rates
from mpiwse.native.primitives import bits_of_double, inline, leading_zeros, trailing_zeros

# In place of a `Format`, for an operand that is an integer or is not there.
NOT_FLOAT = 255
# Any float that is scaled down further is zero, while a double still is not, so the underflow shows.
_LEAST_SCALE = -800


class Arithmetic(IntEnum):
    """What is done to each element, whatever the formats of the operands."""

    MOVE = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    MULTIPLY_ADD = auto()
    MAXIMUM = auto()
    NEGATE = auto()
    ABSOLUTE = auto()
    NORMALISE = auto()
    SCALE = auto()
    CONVERT = auto()
    TO_INTEGER = auto()
    OF_INTEGER = auto()
    INTEGER_ADD = auto()
    ADD_WITH_CARRY = auto()
    INTEGER_SUBTRACT = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    SHIFT_RIGHT_SIGNED = auto()
    LEADING_ZEROS = auto()
    TRAILING_ZEROS = auto()
    COUNT_ONES = auto()


class VectorOp(IntEnum):
    """By the builtin's name. Saved threads hold the number, so a new one takes the next.

    The signature has a letter for the destination, each source and any multiplier: s is f32, h a 16-bit float, i a
    16-bit and l a 32-bit integer.
    """

    signature: str
    arithmetic: Arithmetic
    rate_rows: rates.Rates

    def __new__(cls, number: int, *definition: object) -> Self:
        op = int.__new__(cls, number)
        op._value_ = number
        vars(op).update(zip(("signature", "arithmetic", "rate_rows"), definition, strict=True))
        return op

    MOV32 = 0, "ll", Arithmetic.MOVE, rates.MOVE
    FMOVS = 1, "ss", Arithmetic.MOVE, rates.MOVE
    FADDS = 2, "sss", Arithmetic.ADD, rates.ADD
    FSUBS = 3, "sss", Arithmetic.SUBTRACT, rates.ADD
    FMULS = 4, "sss", Arithmetic.MULTIPLY, rates.MULTIPLY
    FMACS = 5, "ssss", Arithmetic.MULTIPLY_ADD, rates.MULTIPLY_ADD
    FMAXS = 6, "sss", Arithmetic.MAXIMUM, rates.MAXIMUM
    FNEGS = 7, "ss", Arithmetic.NEGATE, rates.SIGN
    FABSS = 8, "ss", Arithmetic.ABSOLUTE, rates.SIGN
    FNORMS = 9, "ss", Arithmetic.NORMALISE, rates.MULTIPLY
    FSCALES = 10, "ssi", Arithmetic.SCALE, rates.MULTIPLY
    MOV16 = 11, "ii", Arithmetic.MOVE, rates.HALF_MOVE
    FMOVH = 12, "hh", Arithmetic.MOVE, rates.HALF_MOVE
    FADDH = 13, "hhh", Arithmetic.ADD, rates.HALF_ADD
    FSUBH = 14, "hhh", Arithmetic.SUBTRACT, rates.HALF_ADD
    FMULH = 15, "hhh", Arithmetic.MULTIPLY, rates.HALF_MULTIPLY
    FMACH = 16, "hhhh", Arithmetic.MULTIPLY_ADD, rates.HALF_MULTIPLY
    FMAXH = 17, "hhh", Arithmetic.MAXIMUM, rates.HALF_CONVERT
    FNEGH = 18, "hh", Arithmetic.NEGATE, rates.HALF_ADD
    FABSH = 19, "hh", Arithmetic.ABSOLUTE, rates.HALF_ADD
    FNORMH = 20, "hh", Arithmetic.NORMALISE, rates.HALF_MULTIPLY
    FSCALEH = 21, "hhi", Arithmetic.SCALE, rates.HALF_MULTIPLY
    FADDHS = 22, "ssh", Arithmetic.ADD, rates.MIXED
    FMACHS = 23, "sshh", Arithmetic.MULTIPLY_ADD, rates.MIXED
    FH2S = 24, "sh", Arithmetic.CONVERT, rates.CONVERT
    FS2H = 25, "hs", Arithmetic.CONVERT, rates.CONVERT
    FH2XP16 = 26, "ih", Arithmetic.TO_INTEGER, rates.HALF_CONVERT
    FS2XP16 = 27, "is", Arithmetic.TO_INTEGER, rates.CONVERT
    XP162FH = 28, "hi", Arithmetic.OF_INTEGER, rates.HALF_CONVERT
    XP162FS = 29, "si", Arithmetic.OF_INTEGER, rates.CONVERT
    ADD16 = 30, "iii", Arithmetic.INTEGER_ADD, rates.HALF_ADD
    ADDC16 = 31, "iii", Arithmetic.ADD_WITH_CARRY, rates.HALF_CONVERT
    SUB16 = 32, "iii", Arithmetic.INTEGER_SUBTRACT, rates.HALF_ADD
    AND16 = 33, "iii", Arithmetic.AND, rates.HALF_ADD
    OR16 = 34, "iii", Arithmetic.OR, rates.HALF_ADD
    XOR16 = 35, "iii", Arithmetic.XOR, rates.HALF_ADD
    SLL16 = 36, "iii", Arithmetic.SHIFT_LEFT, rates.CONVERT
    SLR16 = 37, "iii", Arithmetic.SHIFT_RIGHT, rates.CONVERT
    SAR16 = 38, "iii", Arithmetic.SHIFT_RIGHT_SIGNED, rates.CONVERT
    CLZ = 39, "ii", Arithmetic.LEADING_ZEROS, rates.CONVERT
    CTZ = 40, "ii", Arithmetic.TRAILING_ZEROS, rates.CONVERT
    POPCNT = 41, "ii", Arithmetic.COUNT_ONES, rates.CONVERT
    DFILT = 42, "ll", Arithmetic.MOVE, rates.MOVE


@inline
def _signed16(word: int) -> int:
    return (word ^ 0x8000) - 0x8000


@inline
def _sign_bit(form: int) -> int:
    return 1 << (31 if form == Format.F32 else 15)


@inline
def is_rounded(arithmetic: int) -> bool:
    """Whether its case is in `unrounded`. These can raise the float exceptions."""
    return arithmetic in (
        Arithmetic.ADD,
        Arithmetic.SUBTRACT,
        Arithmetic.MULTIPLY,
        Arithmetic.MULTIPLY_ADD,
        Arithmetic.SCALE,
        Arithmetic.CONVERT,
        Arithmetic.OF_INTEGER,
    )


@inline
def unrounded(arithmetic: int, a: int, b: int, multiplier: int, a_form: int, b_form: int, exactly: bool) -> float:
    """A double that rounds to the result. With `exactly`, it equals the result only if nothing is lost."""
    match arithmetic:
        case Arithmetic.ADD:
            x, y = decode(a, a_form), decode(b, b_form)
            return sum_for_rounding(x, y) if exactly else x + y
        case Arithmetic.SUBTRACT:
            x, y = decode(a, a_form), decode(b, b_form)
            return sum_for_rounding(x, -y) if exactly else x - y
        case Arithmetic.MULTIPLY:
            return decode(a, a_form) * decode(b, b_form)
        case Arithmetic.MULTIPLY_ADD:
            return sum_for_rounding(decode(a, a_form), decode(b, b_form) * decode(multiplier, b_form))
        case Arithmetic.SCALE:
            return decode(a, a_form) * power_of_two(max(_signed16(b), _LEAST_SCALE))
        case Arithmetic.CONVERT:
            return decode(a, a_form)
        case Arithmetic.OF_INTEGER:
            return float(_signed16(a))
    return 0.0


@inline
def element(arithmetic: int, a: int, b: int, multiplier: int, carry: int, form: int, a_form: int, b_form: int) -> int:
    """The bits of one result, in the format `form`, from the bits of the sources."""
    if is_rounded(arithmetic):
        return encode(unrounded(arithmetic, a, b, multiplier, a_form, b_form, False), form)
    match arithmetic:
        case Arithmetic.MOVE:
            return a
        case Arithmetic.MAXIMUM:
            x = decode(a, a_form)
            return b if decode(b, b_form) > x or x != x else a
        case Arithmetic.NEGATE:
            return a ^ _sign_bit(form)
        case Arithmetic.ABSOLUTE:
            return a & ~_sign_bit(form)
        case Arithmetic.NORMALISE:
            x = decode(a, a_form)
            if x == 0 or x - x != 0:
                return a
            return encode(x * power_of_two(1023 - (bits_of_double(x) >> 52 & 0x7FF)), form)
        case Arithmetic.TO_INTEGER:
            return to_integer(decode(a, a_form), 16, True)
        case Arithmetic.INTEGER_ADD:
            return a + b
        case Arithmetic.ADD_WITH_CARRY:
            return a + b + carry
        case Arithmetic.INTEGER_SUBTRACT:
            return a - b
        case Arithmetic.AND:
            return a & b
        case Arithmetic.OR:
            return a | b
        case Arithmetic.XOR:
            return a ^ b
        case Arithmetic.SHIFT_LEFT:
            return a << min(b, 16)
        case Arithmetic.SHIFT_RIGHT:
            return a >> min(b, 16)
        case Arithmetic.SHIFT_RIGHT_SIGNED:
            return _signed16(a) >> min(b, 16)
        case Arithmetic.LEADING_ZEROS:
            return leading_zeros(a) - 48
        case Arithmetic.TRAILING_ZEROS:
            return trailing_zeros(a | 1 << 16)
        case Arithmetic.COUNT_ONES:
            ones = 0
            while a:
                a, ones = a & a - 1, ones + 1
            return ones
    return 0


@inline
def sets_carry(arithmetic: int) -> bool:
    """Whether bit 16 of its result is kept for the next addition."""
    return arithmetic in (Arithmetic.INTEGER_ADD, Arithmetic.ADD_WITH_CARRY)
