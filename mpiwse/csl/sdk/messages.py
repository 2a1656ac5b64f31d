"""How the host side speaks to a script's user."""

import sys
from collections.abc import Iterable

from mpiwse.common.errors import InputError, unknown


class CallError(InputError, RuntimeError):
    """A wrong call by a host script. The vendor's are RuntimeErrors, and scripts catch them as such."""


def unknown_name(kind: str, name: str, known: Iterable[str], call: str) -> CallError:
    return CallError(str(unknown(kind, name, known, call)))


def notice(text: str) -> None:
    # What the script has printed so far comes first in a log of both streams.
    if sys.stdout and not sys.stdout.closed:
        sys.stdout.flush()
    print(f"mpiwse: {text}", file=sys.stderr, flush=True)


def warn(text: str) -> None:
    notice(f"warning: {text}")
