"""What is written when a host script ends, whether cs_python runs it or a plain python."""

import atexit
import os
import sys
from pathlib import Path
from typing import Any

from mpiwse.csl.sdk.environment import current_settings
from mpiwse.csl.sdk.reports import add_to_report

_is_arranged = False


def write_outputs(loads: list[Any], status: int, ranks: int) -> None:
    if report := current_settings().report:
        add_to_report(Path(report), status, ranks, [load.report() for load in loads])
    for load in loads:
        load.write_profile()


def leave_to_host() -> None:
    """`mpiwse exec` knows the status, and calls `write_outputs` itself."""
    global _is_arranged
    _is_arranged = True


def watch(loads: list[Any]) -> None:
    global _is_arranged
    if not _is_arranged:
        _is_arranged = True
        atexit.register(_at_exit, loads, os.getpid())


def _at_exit(loads: list[Any], pid: int) -> None:
    if os.getpid() == pid:
        # Python keeps an exception that nothing caught, but not the argument of sys.exit.
        write_outputs(loads, int(hasattr(sys, "last_value")), 1)
