"""`mpiwse sdk`: runs a command that finds the vendor's tools and modules, which are ours."""

import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from mpiwse.api.csl_programs import command_for
from mpiwse.common import stopping
from mpiwse.common.errors import InputError
from mpiwse.common.settings import Settings, current_settings
from mpiwse.csl.profile.folder import begin
from mpiwse.csl.sdk.environment import hand_down
from mpiwse.csl.sdk.reports import check_report, write_report
from mpiwse.fabric.hostlink import hide_launcher
from mpiwse.fabric.launcher import current_launcher, find_mpiexec, mpi_library

_POLL_SECONDS = 0.05


def become_command(command: Sequence[str], settings: Settings) -> NoReturn:
    """Replaces this process, so that signals and the exit status need no go-between, unless it has checkpoints."""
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
    is_go_between = bool(settings.checkpoint) and not settings.shares_checkpoints
    hand_down(settings._replace(shares_checkpoints=bool(settings.checkpoint)))
    sys.stdout.flush()
    if is_go_between:
        raise SystemExit(_run_with_checkpoints(command, settings))
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with _starting(command):
        os.execvp(command[0], list(command))


def _run_with_checkpoints(command: Sequence[str], settings: Settings) -> int:
    """A shell dies of a signal that is meant for its script, and may hide the script's status 75."""
    from mpiwse.store.command import CommandNotes

    assert settings.checkpoint
    notes = CommandNotes(Path(settings.checkpoint))
    with notes.kept(settings.resume):
        # It closes when the last process of the command ends.
        watched, held = os.pipe()
        os.set_inheritable(held, True)
        with _starting(command):
            process = subprocess.Popen(command, close_fds=False)
        os.close(held)
        # The terminal sends it to the command too.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        while process.returncode is None:
            if stopping.received():
                with suppress(OSError):
                    notes.request.touch()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
        if -process.returncode in stopping.SIGNALS:
            with suppress(OSError):
                notes.request.touch()
            os.read(watched, 1)
        stopping.ignore()
        if notes.stopped.exists():
            return stopping.STOPPED_STATUS
        return process.returncode if process.returncode >= 0 else 128 - process.returncode


@contextmanager
def _starting(command: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "it has no name"
        advice = f" Try `mpiwse sdk -- {meant}`." if (meant := _likely_meant(command)) else ""
        raise InputError(f"{command[0]!r} cannot be run: {reason}.{advice}") from None


def _likely_meant(command: Sequence[str]) -> str | None:
    if meant := command_for(command[0]):
        return shlex.join([*meant, *command[1:]])
    if os.path.isfile(command[0]):
        return shlex.join(["bash", *command])
    if re.fullmatch(r"\w+=\S*", command[0]):
        return shlex.join(["env", *command])
    return shlex.join(["bash", "-c", *command]) if len(command) == 1 and " " in command[0] else None
