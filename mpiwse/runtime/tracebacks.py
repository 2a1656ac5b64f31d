"""Reports the exception that ended a host script, in the script's terms."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import dropwhile, takewhile
from pathlib import Path
from types import TracebackType
from typing import Any

from mpiwse.common import hosted
from mpiwse.common.errors import Error
from mpiwse.runtime.messages import called_at

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_INTERRUPTED = 130


def report_failure(error: BaseException) -> int:
    """Gives the exit status."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) % 256
        _say(str(error.code))
        return 1
    if isinstance(error, Error):
        calls = _script_part(error)
        place = called_at(calls[-1].tb_frame.f_code.co_filename, calls[-1].tb_lineno) if calls else ""
        _say(f"mpiwse: error: {error}{place}")
        return error.status
    _trim_tracebacks(error)
    _say("", end="")
    sys.excepthook(type(error), error, error.__traceback__)
    if isinstance(error, ModuleNotFoundError) and error.name and error.name.partition(".")[0] != "cerebras":
        _say(
            f"mpiwse: host scripts run in the environment of mpiwse. If {error.name} is a package, install it there: "
            f"{sys.executable} -m pip install {error.name.partition('.')[0]}"
        )
    return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


def fail_on_stray_errors() -> None:
    """Python prints an exception that ends a thread or an `atexit` handler, and then exits with 0."""

    def noting(hook: Callable[[Any], object]) -> Callable[[Any], None]:
        def note(stray: Any) -> None:
            if isinstance(stray.exc_value, Error):
                hosted.set_status(stray.exc_value.status)
            hook(stray)

        return note

    sys.unraisablehook, threading.excepthook = noting(sys.unraisablehook), noting(threading.excepthook)


def _say(text: str, end: str = "\n") -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    print(text, end=end, file=sys.stderr, flush=True)


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry:
        yield entry
        entry = entry.tb_next


def _is_ours(entry: TracebackType) -> bool:
    module = entry.tb_frame.f_globals.get("__name__")
    return entry.tb_frame.f_code.co_filename.startswith(_PACKAGE) or module in ("runpy", "ast")


def _script_part(error: BaseException) -> list[TracebackType]:
    """From the script's first frame, to the one that called mpiwse."""
    entries = takewhile(lambda entry: not _is_ours(entry), dropwhile(_is_ours, _entries(error)))
    return [entry for entry in entries if not entry.tb_frame.f_code.co_filename.startswith("<frozen importlib")]


def _trim_tracebacks(error: BaseException | None) -> None:
    """Our frames stay only below a call that failed in a way that we did not mean, since that is a bug of ours."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        meant = isinstance(error, Error | ImportError | AttributeError | KeyboardInterrupt) and not _is_bug(error)
        kept, trace = _script_part(error) if meant else list(dropwhile(_is_ours, _entries(error))), None
        if not kept and not isinstance(error, SyntaxError | Error | KeyboardInterrupt):
            kept = list(_entries(error))
        for entry in reversed(kept):
            trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        error.__traceback__ = trace
        error = error.__cause__ or error.__context__


def _is_bug(error: BaseException) -> bool:
    """The only import and attribute errors that we raise on purpose are about the names under `cerebras`."""
    return isinstance(error, ImportError | AttributeError) and "cerebras" not in str(error)
