"""Reads the values of options, as people type them or pass them from Python."""

import math
import os
import re
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from mpiwse.common.errors import InputError

Scalar = bool | int | float | str

_LONGEST_AXIS = 10**9
_TRUTH = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


def parse_shape(value: Sequence[int] | str | int, option: str, most_axes: int = 3) -> tuple[int, ...]:
    """Extents from "100x100x64", "100X100X64", "100,100,64", "(100, 100, 64)" or a sequence."""
    example = "x".join(["100", "100", "64"] if most_axes == 3 else ["2", "3"])
    refusal = InputError(f"{option} must be up to {most_axes} whole numbers above 0, like {example}, not {value!r}.")
    refusal.about(option)
    items: Any = value
    if isinstance(value, str):
        items = re.split(r"\s*[xX,*\N{MULTIPLICATION SIGN}]\s*|\s+", value.strip().strip("()[]").strip(", "))
    elif isinstance(value, Real):
        items = [value]
    try:
        extents = tuple(whole_number(item, option) for item in items)
    except (InputError, TypeError):
        raise refusal from None
    if not 1 <= len(extents) <= most_axes or not all(0 < extent <= _LONGEST_AXIS for extent in extents):
        raise refusal
    return extents


def whole_number(value: Any, option: str) -> int:
    """0 or more, from 100000, "100_000", "100,000" or "1e5"."""
    number = value
    if isinstance(value, str):
        number = _number(value.replace(",", "") if re.fullmatch(r"\d{1,3}(,\d{3})+", value) else value)
    if isinstance(number, bool) or not isinstance(number, Real) or not 0 <= float(number) < 2**63 or number % 1:
        raise InputError(f"{option} must be a whole number of 0 or more, not {value!r}.").about(
            *option.split(maxsplit=1)
        )
    return int(float(number))


def path_of(name: object, label: str) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"{label} must be a path, not {name!r:.60}.")
    if not os.fspath(name):
        raise InputError(f"{label} needs a name, and this one is empty.")
    # A shell leaves the tilde of --output=~/out.h5 alone.
    return Path(os.path.expanduser(name))


def parse_duration(text: str, option: str) -> float:
    """Seconds, from "1h30m", "90s", "90", or a batch system's "1:30:00", "90:00" or "1-12:00:00"."""
    compact, number = text.lower().replace(" ", ""), r"(\d+\.?\d*|\.\d+)"
    found = re.fullmatch(rf"(?:{number}d)?(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s)?", compact)
    found = found or re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):([0-5]\d)", compact)
    found = found or re.fullmatch(rf"()()(){number}", compact)
    if not compact or not found:
        raise InputError(f"{option} must be a time like 1h30m, 45m, 90s or 1:30:00, not {text!r}.").about(
            *option.split(maxsplit=1)
        )
    return sum(float(part or 0) * unit for part, unit in zip(found.groups(), (86400, 3600, 60, 1), strict=True))


def parse_scalar(value: Any, like: Any, option: str) -> Any:
    """Text as the kind of value that the default `like` is. Anything else stays as it is."""
    if not isinstance(value, str) or isinstance(like, str):
        return value
    if isinstance(like, bool):
        if value.strip().lower() not in _TRUTH:
            raise InputError(f"{option} must be true or false, not {value!r}.").about(*option.split(maxsplit=1))
        return _TRUTH[value.strip().lower()]
    if like is not None and not isinstance(like, Real):
        raise InputError(f"{option}: only numbers, flags and text can be set, and its default is {like!r:.60}.").about(
            *option.split(maxsplit=1)
        )
    number = _number(value)
    if number is None:
        raise InputError(f"{option} must be a finite number, like 0.25 or 1e-3, not {value!r}.").about(
            *option.split(maxsplit=1)
        )
    return float(number) if isinstance(like, float) else number


def _number(text: str) -> int | float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    return int(text) if re.fullmatch(r"\s*[+-]?[\d_]+\s*", text) else number
