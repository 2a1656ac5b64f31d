"""Arithmetic on known scalars, as the PE would do it."""

import math
import struct
from fractions import Fraction

from mpiwse.csl.compiler.types import FloatType, Type
from mpiwse.csl.integers import wrapped
from mpiwse.csl.isa import Format

# The bits of the fraction, and the exponent's bias.
_FORMATS = {Format.F32: (23, 127), Format.F16: (10, 15), Format.BF16: (7, 127), Format.CB16: (9, 42)}


def wrap(number: int, kind: Type) -> int:
    return wrapped(number, kind.bits, kind.signed) if kind.bits else number


def decode(data: int | float, kind: Type) -> float:
    if not isinstance(kind, FloatType):
        return data
    assert isinstance(data, int)
    if kind.form == Format.F32:
        return float(struct.unpack("f", struct.pack("I", data))[0])
    width, bias = _FORMATS[kind.form]
    exponent, fraction = (data & 0x7FFF) >> width, data & (1 << width) - 1
    if exponent == 0x7FFF >> width:
        size = math.nan if fraction else math.inf
    else:
        size = math.ldexp(fraction | (exponent > 0) << width, max(exponent, 1) - bias - width)
    return -size if data & 0x8000 else size


def encode(number: int | float, kind: Type) -> int | float:
    """Rounds once, to the nearest value of a float type."""
    if not isinstance(kind, FloatType):
        is_in_range = isinstance(number, float) or number.bit_length() < 1024
        return float(number) if is_in_range else math.inf if number > 0 else -math.inf
    width, bias = _FORMATS[kind.form]
    top = 1 << kind.bits - 1
    infinity, size = top - 1 >> width << width, abs(number)
    sign = top * (number < 0 if isinstance(number, int) else math.copysign(1, number) < 0)
    if number != number:
        return sign | infinity | 1 << width - 1
    if size > 2.0**200 or not size:
        return sign | (infinity if size else 0)
    if isinstance(size, int):
        exponent = size.bit_length() - 1
        significand = round(Fraction(size << width, 1 << exponent))
    else:
        exponent = max(math.frexp(size)[1] - 1, 1 - bias)
        significand = round(math.ldexp(size, width - exponent))
    return sign | min((exponent + bias - 1 << width) + significand, infinity)


def float_quotient(a: float, b: float) -> float:
    if b:
        return a / b
    return math.nan if a != a or not a else math.copysign(math.inf, a) * math.copysign(1, b)
