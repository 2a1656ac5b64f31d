"""Checks the arguments of a launch against the function's parameters, and turns them into bits."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from mpiwse.common.units import counted
from mpiwse.csl.sdk.messages import CallError

# The name and the type of each.
Parameters = Sequence[tuple[str, str]]

_INTEGER = re.compile(r"([iu])(\d+)")
_FLOATS = ("f16", "bf16", "cb16", "f32")


def is_primitive(kind: str) -> bool:
    return kind == "bool" or kind in _FLOATS or bool(_INTEGER.fullmatch(kind))


def encode_arguments(function: str, parameters: Parameters, values: Sequence[Any]) -> list[int]:
    _check_count("launch", function, parameters, values)
    words = []
    for place, (name, kind) in enumerate(parameters):
        try:
            words.append(_encode(kind, values[place]))
        except ValueError as need:
            label = f"argument {place + 1}" + (f" ({name})" if name else "")
            raise CallError(f"launch: {label} of {function} is {kind}, so {need}, not {values[place]!r:.60}.") from None
    return words


def check_words(function: str, parameters: Parameters, words: Any) -> list[int]:
    """The arguments of `call`, which are bits already."""
    if not hasattr(words, "__len__"):
        raise CallError(f"call: the arguments of {function} must come as one list or array, not as {words!r:.60}.")
    _check_count("call", function, parameters, words)
    for word in words:
        if not isinstance(word, Integral) or not -(2**31) <= int(word) < 2**32:
            raise CallError(
                f"call takes the 32 bits of each argument, not {word!r:.60}. Use launch, or sdk_utils.cast_uint32."
            )
    return [int(words[place]) % 2 ** min(_width(kind), 32) for place, (_, kind) in enumerate(parameters)]


def _check_count(call: str, function: str, parameters: Parameters, values: Sequence[Any]) -> None:
    if len(values) != len(parameters):
        listed = ", ".join(f"{name}: {kind}" if name else kind for name, kind in parameters)
        raise CallError(
            f"{call}: {function}({listed}) takes {counted(len(parameters), 'argument')}, but got {len(values)}."
        )


def _width(kind: str) -> int:
    return int(kind.lstrip("bcfiu")) if kind != "bool" and is_primitive(kind) else 32


def _encode(kind: str, value: Any) -> int:
    """A ValueError says what to pass instead."""
    if getattr(value, "shape", None) in ((), (1,)) and value.dtype.kind in "biuf":
        value = value.flat[0]
        value = bool(value) if value.dtype.kind == "b" else value
    if kind in _FLOATS:
        return _float_bits(kind, value)
    width = _width(kind)
    if kind == "bool":
        least, most = 0, 1
    elif integer := _INTEGER.fullmatch(kind):
        least, most = (-(2 ** (width - 1)), 2 ** (width - 1) - 1) if integer[1] == "i" else (0, 2**width - 1)
    else:
        # An enum, whose values the host does not know.
        least, most = -(2**31), 2**32 - 1
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise ValueError("pass True or False" if kind == "bool" else f"pass an integer from {least} to {most}")
    return int(value) & ((1 << width) - 1)


def _float_bits(kind: str, value: Any) -> int:
    if kind == "cb16":
        raise ValueError("pass its bits to call()")
    # A numpy integer may as well be the float's bits, from cast_uint32, as its value.
    ambiguous = isinstance(value, Integral) and hasattr(value, "dtype")
    if ambiguous or not isinstance(value, Real):
        raise ValueError("pass a float (or its bits, to call())")
    try:
        number = float(value)
        if kind == "f16":
            return int.from_bytes(struct.pack("<e", number), "little")
        if kind == "bf16" and math.isfinite(number):
            last_place = 2.0 ** max(math.frexp(number)[1] - 8, -133)
            number = math.copysign(round(number / last_place) * last_place, number)
        return int.from_bytes(struct.pack("<f", number), "little") >> (32 - _width(kind))
    except OverflowError:
        raise ValueError("pass a number within its range") from None
