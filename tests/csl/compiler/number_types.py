"""CSL's number types in plain Python, with nothing taken from the compiler."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property


@dataclass(frozen=True)
class Integer:
    bits: int
    signed: bool

    def __str__(self):
        return f"{'i' if self.signed else 'u'}{self.bits}"

    def of(self, number):
        number = int(number) % 2**self.bits
        return number - 2**self.bits if self.signed and number >= 2 ** (self.bits - 1) else number

    def word(self, value):
        return value % 2**self.bits


@dataclass(frozen=True)
class Float:
    """Its values are Python floats, and `of` finds the nearest by searching them in order."""

    name: str
    bits: int
    fraction_bits: int
    bias: int

    def __str__(self):
        return self.name

    @cached_property
    def _infinity(self):
        return 2 ** (self.bits - 1) - 2**self.fraction_bits

    def _size(self, word):
        exponent, fraction = divmod(word, 2**self.fraction_bits)
        significand = fraction + (exponent > 0) * 2**self.fraction_bits
        return math.ldexp(significand, max(exponent, 1) - self.bias - self.fraction_bits)

    def value(self, word):
        negative, rest = divmod(word, 2 ** (self.bits - 1))
        size = self._size(rest) if rest < self._infinity else math.inf if rest == self._infinity else math.nan
        return -size if negative else size

    def word(self, number):
        """Of the nearest value, and of the even one on a tie. `number` may be an int or a Fraction."""
        if number != number:
            return self._infinity + 1
        above = bisect_left(range(self._infinity), abs(number), key=self._size)
        if above and abs(number) != math.inf:
            excess = Fraction(self._size(above)) + Fraction(self._size(above - 1)) - 2 * Fraction(abs(number))
            above -= excess > 0 or (excess == 0 and above % 2)
        return above + (math.copysign(1, number) < 0) * 2 ** (self.bits - 1)

    def of(self, number):
        return self.value(self.word(number))


F32 = Float("f32", 32, 23, 127)
HALVES = {"f16": Float("f16", 16, 10, 15), "bf16": Float("bf16", 16, 7, 127), "cb16": Float("cb16", 16, 9, 42)}
INTEGERS = [Integer(bits, signed) for bits in (3, 8, 13, 16, 24, 32, 47, 64) for signed in (False, True)]
