"""Reports the exception that ended a host script, in the script's terms."""

import contextlib
import os
import re
import sys
import traceback
from collections.abc import Iterator
from itertools import dropwhile, takewhile
from pathlib import Path
from types import TracebackType

from mpiwse.common.errors import Error
from mpiwse.runtime.messages import called_at, flush_output, report_error

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_INTERRUPTED = 130
# We serve these ourselves. What pip has under their names is something else.
_PROVIDED = ("cerebras", "komorebi")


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
        report_error(error, place)
        return error.status
    _trim_tracebacks(error)
    flush_output()
    sys.excepthook(type(error), error, error.__traceback__)
    if isinstance(error, ModuleNotFoundError) and error.name and re.split("[._]", error.name)[0] not in _PROVIDED:
        _say(
            f"mpiwse: host scripts run in the environment of mpiwse. If {error.name} is a package, install it there: "
            f"{sys.executable} -m pip install {error.name.partition('.')[0]}"
        )
    return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


def place_in_script(is_hosted: bool) -> str:
    """Of the call that is under way."""
    # The outermost frame may be the program that started mpiwse.
    stack = traceback.extract_stack()[is_hosted:]
    frames = [frame for frame in stack if not frame.filename.startswith((_PACKAGE, "<frozen", contextlib.__file__))]
    return called_at(frames[-1].filename, frames[-1].lineno or 0) if frames else ""


def _say(text: str) -> None:
    flush_output()
    print(text, file=sys.stderr, flush=True)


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
    """The only import and attribute errors that we raise on purpose are about the modules that we serve."""
    return isinstance(error, ImportError | AttributeError) and not any(name in str(error) for name in _PROVIDED)
