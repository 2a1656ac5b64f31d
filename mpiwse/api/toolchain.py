"""`mpiwse sdk`: runs a command that finds the vendor's tools and modules, which are ours."""

import os
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from mpiwse.common.errors import InputError
from mpiwse.csl.profile.folder import begin
from mpiwse.csl.sdk.environment import Settings, current_settings, hand_down
from mpiwse.csl.sdk.reports import check_report, write_report
from mpiwse.fabric.hostlink import hide_launcher
from mpiwse.fabric.launcher import current_launcher, find_mpiexec, mpi_library


def become_command(command: Sequence[str], settings: Settings) -> NoReturn:
    """Replaces this process, so that signals and the exit status need no go-between."""
    launcher = current_launcher()
    if launcher and launcher.size != 1:
        raise InputError(
            f"{launcher.name} would run the whole command once on every rank. Use `mpiwse sdk --ranks N -- COMMAND` "
            "with no launcher; or compile with `mpiwse sdk -- cslc ...`, and give the launcher `mpiwse exec run.py`."
        )
    hide_launcher()
    if settings.ranks > 1:
        # Better now than after a long compilation, in a script that may ignore the failure.
        find_mpiexec(mpi_library())
    enclosing = current_settings()
    if settings.report and settings.report != enclosing.report:
        check_report(Path(settings.report))
        write_report(Path(settings.report), shlex.join(command), 0, 1, [])
    if settings.profile and settings.profile != enclosing.profile:
        begin(Path(settings.profile))
    hand_down(settings)
    sys.stdout.flush()
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], list(command))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "it has no name"
        runner = "cs_python" if command[0].endswith(".py") else "bash"
        advice = f" Try `mpiwse sdk -- {runner} {command[0]}`." if os.path.isfile(command[0]) else ""
        raise InputError(f"{command[0]!r} cannot be run: {reason}.{advice}") from None
