"""How the host side refuses a script's call."""

from collections.abc import Iterable
from typing import Any, TypeVar

from mpiwse.common.errors import InputError, unknown

T = TypeVar("T")


class CallError(InputError, RuntimeError):
    """A wrong call by a host script. The vendor's are RuntimeErrors, and scripts catch them as such."""


def unknown_name(kind: str, name: str, known: Iterable[str], call: str) -> CallError:
    return CallError(str(unknown(kind, name, known, call)))


def expect(call: str, what: str, value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise CallError(f"{call}: {what} must be of type {kind.__name__}, not {value!r:.60}.")
    return value


def expect_list(call: str, what: str, values: Any, kind: type[T]) -> list[T]:
    if not isinstance(values, (list, tuple)) or not all(isinstance(value, kind) for value in values):
        raise CallError(f"{call}: {what} must be a list of {kind.__name__}, not {values!r:.60}.")
    return list(values)
