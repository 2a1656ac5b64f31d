"""A PE's arithmetic on integers, for those that are known before it runs."""


def wrapped(number: int, bits: int, is_signed: int) -> int:
    half = 1 << bits - 1 if is_signed else 0
    return (number + half & (1 << bits) - 1) - half


def truncated_quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
