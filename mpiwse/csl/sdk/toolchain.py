"""`mpiwse sdk`: runs a command that finds the vendor's tools and modules, which are ours."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NoReturn

from mpiwse.common import stopping
from mpiwse.common.errors import InputError
from mpiwse.csl.profile.folder import begin
from mpiwse.csl.sdk.environment import hand_down
from mpiwse.fabric.hostlink import hide_launcher
from mpiwse.fabric.launcher import current_launcher, find_mpiexec, mpi_library
from mpiwse.runtime.built_ins import command_for
from mpiwse.runtime.early_stop import GRACE_SECONDS, stopped_unsaved
from mpiwse.runtime.messages import warn
from mpiwse.runtime.options import Options, current_options
from mpiwse.runtime.report import write_report

_POLL_SECONDS = 0.05


def become_command(command: Sequence[str], options: Options) -> NoReturn:
    """Replaces this process, so that signals and the exit status need no go-between, unless it must write files."""
    launcher = current_launcher()
    if launcher and launcher.size != 1:
        raise InputError(
            f"{launcher.name} would run the whole command once on every rank. Use `mpiwse sdk --ranks N -- COMMAND` "
            "with no launcher; or compile with `mpiwse sdk -- cslc ...`, and give the launcher `mpiwse exec run.py`."
        )
    hide_launcher()
    if options.ranks and options.ranks > 1:
        # Better now than after a long compilation, in a script that may ignore the failure.
        find_mpiexec(mpi_library())
    enclosing = current_options()
    if options.report and options.report != enclosing.report:
        write_report(options.report, shlex.join(command), 0, 1)
    if options.profile and options.profile != enclosing.profile:
        begin(options.profile)
    owns_checkpoints = bool(options.checkpoint) and not options.shares_checkpoints
    options = options._replace(shares_checkpoints=bool(options.checkpoint))
    sys.stdout.flush()
    if owns_checkpoints or (options.report, options.profile) != (enclosing.report, enclosing.profile):
        # A shell goes on after a script that has failed to write them, and hides its status.
        with NamedTemporaryFile(prefix="mpiwse-status-") as failure:
            hand_down(options._replace(status_file=Path(failure.name)))
            status = _run_with_checkpoints(command, options) if owns_checkpoints else _run(command)
            status = status or os.fstat(failure.fileno()).st_size
            with suppress(OSError):
                # The command may have emptied the folder.
                Path(failure.name).touch()
        if status < 0:
            with suppress(OSError):
                signal.signal(-status, signal.SIG_DFL)
            signal.raise_signal(-status)
        raise SystemExit(status)
    hand_down(options)
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with _starting(command):
        os.execvp(command[0], list(command))


def _start(command: Sequence[str]) -> subprocess.Popen[bytes]:
    with _starting(command):
        process = subprocess.Popen(command, close_fds=False)
    # The terminal sends these to the command too.
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    return process


def _run(command: Sequence[str]) -> int:
    """Gives its status, or minus the signal that killed it."""
    process = _start(command)
    interrupts = [] if any(map(os.isatty, range(3))) else [signal.SIGINT]
    for number in (*stopping.SIGNALS, signal.SIGUSR2, signal.SIGHUP, *interrupts):
        signal.signal(number, lambda number, _: process.send_signal(number))
    return process.wait()


def _run_with_checkpoints(command: Sequence[str], options: Options) -> int:
    """A shell dies of a signal that is meant for its script, and may hide the script's status 75."""
    from mpiwse.store.claim import CLAIM
    from mpiwse.store.command import CommandNotes

    assert options.checkpoint
    folder = options.checkpoint
    notes = CommandNotes(folder)
    with notes.kept(options.resume):
        # It closes when the last process of the command ends.
        watched, held = os.pipe()
        os.set_inheritable(held, True)
        process = _start(command)
        os.close(held)
        deadline, is_terminated = time.monotonic() + GRACE_SECONDS, False
        while process.returncode is None:
            is_saving = False
            if stopping.received():
                with suppress(OSError):
                    notes.request.touch()
                is_saving = notes.stopped.exists() or any(chain(folder.glob(CLAIM), folder.glob(f"*/{CLAIM}")))
            if is_saving or not stopping.received():
                deadline = time.monotonic() + GRACE_SECONDS
            elif time.monotonic() > deadline and not is_terminated:
                _terminate_all(process.pid)
                is_terminated = True
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
        if -process.returncode in stopping.SIGNALS:
            with suppress(OSError):
                notes.request.touch()
            os.read(watched, 1)
        stopping.ignore()
        if notes.stopped.exists():
            return stopping.STOPPED_STATUS
        if (name := stopping.received()) and (is_terminated or -process.returncode in stopping.SIGNALS):
            return stopped_unsaved(folder, signal.Signals[name])
        if process.returncode == 0 and not any(folder.rglob("checkpoint-*")):
            warn("--checkpoint saved nothing: no script of the command ran a program to its end.")
        return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _terminate_all(pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        first = psutil.Process(pid)
        for process in (first, *first.children(recursive=True)):
            with suppress(psutil.Error):
                process.terminate()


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
