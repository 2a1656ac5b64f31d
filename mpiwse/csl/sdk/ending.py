"""What is written when a host script ends, whether cs_python runs it or a plain python."""

import atexit
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from mpiwse.common import hosted
from mpiwse.common.errors import InputError
from mpiwse.runtime.options import current_options
from mpiwse.runtime.report import add_to_report

if TYPE_CHECKING:
    from mpiwse.runtime.replay import Replayer

# The loads to write of, if `mpiwse exec` does not run the script.
_watched: list[Any] | None = None
# Of a script that has checkpoints.
replayer: "Replayer | None" = None


def write_outputs(loads: list[Any], status: int, ranks: int, **sections: list[dict[str, Any]]) -> None:
    """One that cannot be written does not keep the others from it."""
    try:
        for load in loads:
            load.write_profile()
        if report := current_options().report:
            sections["loads"] = [load.report() for load in loads]
            add_to_report(Path(report), status or hosted.status, ranks, sections)
    except InputError as error:
        hosted.fail_option(error)
    finally:
        if replayer:
            replayer.close()


def watch(loads: list[Any]) -> None:
    global _watched
    if not hosted.is_hosted and _watched is None:
        _watched = loads
        atexit.register(_at_exit, loads, os.getpid())


def end_now(status: int) -> NoReturn:
    """None of the script's own clean-up runs. Under `mpiwse exec`, `os._exit` writes the outputs and ends the ranks."""
    if _watched is not None:
        write_outputs(_watched, status, 1)
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(status)


def _at_exit(loads: list[Any], pid: int) -> None:
    if os.getpid() == pid:
        # Python keeps an exception that nothing caught, but not the argument of sys.exit.
        has_failed = hasattr(sys, "last_value")
        if replayer and not has_failed:
            replayer.require_caught_up()
        write_outputs(loads, int(has_failed), 1)
