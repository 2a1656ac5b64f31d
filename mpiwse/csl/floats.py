"""Float formats. Work is done in double, which is wide enough for one more rounding to do no harm."""

from mpiwse.csl.isa import Format, Math
from mpiwse.native import primitives
from mpiwse.native.primitives import bits_of_double, bits_of_single, double_of_bits, inline, single_of_bits


@inline
def mantissa_bits(form: int) -> int:
    return 10 if form == Format.F16 else 7 if form == Format.BF16 else 9


@inline
def exponent_bias(form: int) -> int:
    """That of cb16 follows from the documented bits of 6.0."""
    return 15 if form == Format.F16 else 127 if form == Format.BF16 else 42


@inline
def power_of_two(exponent: int) -> float:
    return double_of_bits(max(min(exponent, 1023), -1022) + 1023 << 52)


@inline
def decode(word: int, form: int) -> float:
    return single_of_bits(word) if form == Format.F32 else _decode_half(word, form)


@inline
def encode(value: float, form: int) -> int:
    return bits_of_single(value) if form == Format.F32 else _encode_half(value, form)


def _decode_half(word: int, form: int) -> float:
    width = mantissa_bits(form)
    exponent, fraction = (word & 0x7FFF) >> width, word & (1 << width) - 1
    if exponent == 0x7FFF >> width:
        size = double_of_bits(0x7FF << 52 | fraction << 52 - width)
    else:
        size = (fraction | (exponent > 0) << width) * power_of_two(max(exponent, 1) - exponent_bias(form) - width)
    return -size if word & 0x8000 else size


def _encode_half(value: float, form: int) -> int:
    width, bias, word = mantissa_bits(form), exponent_bias(form), bits_of_double(value)
    sign, infinity = word >> 48 & 0x8000, 0x7FFF >> width << width
    if value != value:
        return sign | infinity | 1 << width - 1
    exponent = max((word >> 52 & 0x7FF) - 1023, 1 - bias)
    if exponent > 200:
        return sign | infinity
    # A significand that rounds up to the next power of two carries into the exponent by itself.
    significand = int(primitives.nearest(max(value, -value) * power_of_two(width - exponent)))
    return sign | min((exponent + bias - 1 << width) + significand, infinity)


def sum_for_rounding(a: float, b: float) -> float:
    """a + b, rounded to odd, so that rounding it again gives what one rounding of the exact sum would."""
    total = a + b
    part = total - a
    error, word = (a - (total - part)) + (b - part), bits_of_double(total)
    if (error < 0 or error > 0) and not word & 1:
        return double_of_bits(word + (1 if (error > 0) == (total > 0) else -1))
    return total


def to_integer(value: float, width: int, signed: bool) -> int:
    """Towards zero. What does not fit saturates, and NaN gives 0."""
    if width == 64 and not signed and value >= power_of_two(63):
        return int(value - power_of_two(63)) | 1 << 63
    if width == 64:
        return int(value) if signed else max(int(value), 0)
    return max(min(int(value), (1 << width - signed) - 1), -(1 << width - 1) if signed else 0)


def of_integer(value: int, signed: bool) -> float:
    """Exact, or rounded to odd."""
    high = (value >> 32 if signed else value >> 32 & 0xFFFFFFFF) * power_of_two(32)
    return sum_for_rounding(high, float(value & 0xFFFFFFFF))


def apply_function(function: int, x: float, y: float) -> float:
    if function == Math.EXP:
        return primitives.exp(x)
    if function == Math.LOG:
        return primitives.log(x)
    if function == Math.SIN:
        return primitives.sin(x)
    if function == Math.COS:
        return primitives.cos(x)
    if function == Math.TANH:
        return primitives.tanh(x)
    if function == Math.SQRT:
        return primitives.sqrt(x)
    if function == Math.FLOOR:
        return primitives.floor(x)
    if function == Math.CEIL:
        return primitives.ceil(x)
    return primitives.power(x, y)
