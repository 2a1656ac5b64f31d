"""How the host side speaks to a script's user."""

import linecache
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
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


def called_at(path: str, line: int) -> str:
    """The line that follows an error's message."""
    text = linecache.getline(path, line).strip()
    with suppress(OSError):
        path = path.removeprefix(os.getcwd() + os.sep)
    return f"\n  called at {path}:{line}" + f": {text}" * bool(text)


def notice(text: str) -> None:
    # What the script has printed so far comes first in a log of both streams.
    if sys.stdout and not sys.stdout.closed:
        sys.stdout.flush()
    print(f"mpiwse: {text}", file=sys.stderr, flush=True)


def warn(text: str) -> None:
    notice(f"warning: {text}")
