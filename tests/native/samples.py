"""Functions that use all of the subset that is translated. The first group also runs as Python."""

from enum import IntEnum
from typing import Annotated

from mpiwse.native import primitives
from mpiwse.native.primitives import address_of, apart, clear_bytes, copy_bytes, inline, rare, u8_at, viewer
from mpiwse.native.records import F32, I16, U8, U32, Array, Record

SCALE = 2.5
SHIFTS = (2, 0, 5)


class Mode(IntEnum):
    FIRST = 1
    SECOND = 2


@inline
def _halved(a: int) -> int:
    return a >> 1


@apart
def _doubled(a: int) -> int:
    return 2 * a


@rare
def _negated(a: int) -> int:
    return -a


def arithmetic(a: int, b: int) -> int:
    size = max(a, -a)
    a, b = b, a
    a += -b * 3 - (~a & 255 | b ^ 9) + (a << 3) + _halved(b)
    return a + size // 7 + size % 5 + min(a, b, 4) + Mode.SECOND


def conditions(a: int, b: int) -> int:
    result = (a < b) + 2 * (a >= 0) + 4 * (not a) + 8 * (-5 < a <= b) + 16 * (b in (0, Mode.FIRST, 3))
    if (a > 0 and b != a) or (not b & 1 and a == 0):
        result += 32
    elif a <= -3 or b > 2:
        return -result
    else:
        result += 64 if a == b else 128 if a else 256
    return result


def loops(a: int, b: int) -> int:
    total = 0
    for i in range(a & 15):
        for j in range(b & 3, i):
            if j == 2:
                continue
            if i * j > 40:
                break
            total += i * j
        # Neither changes how often the loop turns.
        a, i = 0, 100
    while True:
        total += 1
        if total % 7 == 0:
            break
    return total


def unrolled(a: int, b: int) -> int:
    total = 0
    for shift in SHIFTS:
        if a >> shift & 1:
            continue
        if b >> shift & 3 == 3:
            break
        total = 3 * total + shift
    return total + shift


def cases(a: int, b: int) -> int:
    for turn in range(4):
        match a + turn:
            case 0:
                continue
            case Mode.FIRST | -3:
                b += 5
            case Mode.SECOND:
                break
            case 5:
                return _doubled(b)
            case _:
                b = _negated(b)
        match b:
            case 1:
                b = 9
        b += turn
    return b


def recursion(a: int, b: int) -> int:
    return a if b & 7 == 0 else recursion(a + b, b - 1) + 1


def floats(x: float, y: float) -> float:
    if x != x or not y < 1e300:
        return -1.0
    z = -x * SCALE + y / 3 - 1
    return max(z, x) + min(y, 2) + int(x) / 4 + float(x <= y)


def truncation(x: float, y: float) -> int:
    return int(x) + 2 * (x == y) + 4 * (x != y) + 8 * (x > y)


class Item(Record):
    small: U8
    signed: I16
    single: F32
    word: U32
    pair: Annotated[Array[int], 2]


class Shelf(Record):
    count: int
    items: Array[Item]
    first: Item
    total: float


items_at = viewer(Item)


def _add(shelf: Shelf, item: Item) -> None:
    shelf.total += item.small + item.signed + item.single + item.word + item.pair[1]


def stocktake(shelf: Shelf) -> int:
    for i in range(shelf.count):
        item = shelf.items[i]
        _add(shelf, item)
        item.small += 10
        item.signed, item.pair[0] = -item.signed, i
        item.single = 0.1
    copy_bytes(
        address_of(shelf.first), address_of(shelf.items[1]), address_of(shelf.items[1]) - address_of(shelf.items[0])
    )
    clear_bytes(address_of(shelf.first.word), 2)
    return u8_at(address_of(items_at(address_of(shelf.first))[0].word))[3]


def on_words(which: int, a: int, b: int) -> int:
    if which == 0:
        return primitives.truncated_quotient(a, b)
    if which == 1:
        return primitives.truncated_remainder(a, b)
    if which == 2:
        return primitives.unsigned_quotient(a, b)
    if which == 3:
        return primitives.unsigned_remainder(a, b)
    if which == 4:
        return primitives.unsigned_shift(a, b & 63)
    if which == 5:
        return 100 * primitives.leading_zeros(a) + primitives.trailing_zeros(a)
    return primitives.either(a < b, a, 3) if which == 6 else a * b


def single_bits(x: float) -> int:
    return primitives.bits_of_single(primitives.double_of_bits(primitives.bits_of_double(x)))


def fused(a: float, b: float, c: int) -> float:
    return primitives.fused_single(a, b, primitives.single_of_bits(c))


def rounded(x: float) -> float:
    return 10000 * primitives.nearest(x) + 100 * primitives.floor(x) + primitives.ceil(x)


def transcendental(x: float) -> float:
    waves = primitives.sin(x) + 2 * primitives.cos(x) + 3 * primitives.tanh(x)
    return waves + 5 * primitives.exp(x) + 7 * primitives.log(x) + 11 * primitives.sqrt(x) + primitives.power(x, 1.7)


def by_address(procedure: int, function: int, x: float) -> float:
    primitives.call_procedure(procedure, int(x), -1)
    return primitives.call_function(function, x, 2.0)


def with_a_list(a: int) -> int:
    return [a][0]


def with_a_guard(a: int) -> int:
    match a:
        case 1 if a > 0:
            return 2
    return a


def with_a_changing_type(a: int) -> int:
    a = 0.5
    return a + 1
