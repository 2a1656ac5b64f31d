"""The failures that mpiwse reports with a message rather than a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class Error(Exception):
    """Base of every failure that mpiwse explains. `status` is the exit status of the command."""

    status = 1
    # True once every rank is known to be raising this error, so that they can all end in order.
    on_all_ranks = False


class InputError(Error):
    """Bad input or set-up: a file, an option, or the machine that mpiwse runs on."""

    status = 2


class RunError(Error):
    """The emulated program failed: it turned non-finite, did not verify, or stopped with a status of its own."""

    # The `Result` of the run, for a look at what went wrong.
    result: Any = None


def unknown(kind: str, name: str, known: Iterable[str], where: str = "") -> InputError:
    """An error for a name that is not among `known`, which suggests the nearest."""
    by_folded = {option.lower(): option for option in known}
    message = f"{where}: " * bool(where) + f"unknown {kind} {name!r}."
    if nearest := get_close_matches(name.lower(), by_folded, n=1, cutoff=0.5):
        message += f" Did you mean {by_folded[nearest[0]]!r}?"
    choices = list(by_folded.values())
    listed = ", ".join(choices[:24]) + ", ..." * (len(choices) > 24)
    return InputError(f"{message} Known: {listed or 'none'}.")
