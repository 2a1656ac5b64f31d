"""Takes values out of a saved JSON object, which anything may have written, and checks their types."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from mpiwse.common.errors import InputError

T = TypeVar("T")

_LARGEST = 1e30


@dataclass(frozen=True)
class Fields:
    """A key may lead through several objects, as "measured.seconds" does."""

    values: dict[str, Any]
    where: str

    def optional(self, key: str, read: Callable[[Any], T]) -> T | None:
        table, _, name = key.rpartition(".")
        values = (self.optional(table, as_table) or {}) if table else self.values
        if (value := values.get(name)) is None:
            return None
        try:
            return read(value)
        except _Expected as expected:
            raise InputError(f"{self.where}: {key} must be {expected}, not {value!r:.60}.") from None

    def required(self, key: str, read: Callable[[Any], T]) -> T:
        if (value := self.optional(key, read)) is None:
            raise InputError(f"{self.where}: not a result of mpiwse: it has no {key!r}.")
        return value


class _Expected(Exception):
    """Says what a value should have been."""


def as_text(value: Any) -> str:
    if not isinstance(value, str):
        raise _Expected("text")
    return value


def as_table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _Expected("an object")
    return value


def as_number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < _LARGEST:
        raise _Expected("a finite number of 0 or more")
    return value


def as_whole(value: Any) -> int:
    if as_number(value) % 1:
        raise _Expected("a whole number")
    return int(value)


def as_positive(value: Any) -> int:
    if not as_whole(value):
        raise _Expected("1 or more")
    return int(value)


def as_shape(value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple) or not 2 <= len(value) <= 3 or {*map(type, value)} != {int}:
        raise _Expected("a list of whole numbers")
    return tuple(map(as_positive, value))


def as_tables(value: Any) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise _Expected("a list of objects")
    return value


def as_texts(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise _Expected("a list of texts")
    return value
