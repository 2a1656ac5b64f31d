"""Reads the flags that narrow a profile."""

from mpiwse.common.errors import InputError
from mpiwse.common.values import whole_number
from mpiwse.csl.architecture import COLORS


def _numbers(parts: list[str], flag: str) -> list[int]:
    """Empty if any is not a whole number."""
    try:
        return [whole_number(part.strip(), flag) for part in parts]
    except InputError:
        return []


def parse_pes(text: str) -> list[int]:
    numbers = _numbers(text.split(","), "--profile-pes")
    if len(numbers) != 4 or 0 in numbers[2:]:
        raise InputError(f"--profile-pes must be x, y, width and height, like 0,0,8,4, not {text!r}.")
    return numbers


def parse_colors(text: str) -> list[int]:
    numbers = _numbers(text.split(","), "--profile-colors")
    if not numbers or max(numbers) >= COLORS:
        raise InputError(f"--profile-colors must be numbers from 0 to {COLORS - 1}, like 0,1,5, not {text!r}.")
    return sorted(set(numbers))


def parse_cycles(text: str) -> list[int]:
    """The first cycle, and the one after the last unless the window has no end."""
    first, colon, last = text.partition(":")
    numbers = _numbers([first or "0", last] if last else [first or "0"], "--profile-cycles")
    if not colon or not numbers or (last and numbers[1] <= numbers[0]):
        raise InputError(f"--profile-cycles must be a start and a later end, like 1000:5000 or 1000:, not {text!r}.")
    return numbers
