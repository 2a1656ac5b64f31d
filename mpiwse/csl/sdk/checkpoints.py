"""The checkpoints of this host script. They begin with its first `load()`, so a script that has none takes no part."""

import contextlib
import os
import traceback
from math import inf
from pathlib import Path
from typing import NoReturn

from mpiwse.common import hosted, stopping
from mpiwse.common.errors import Error, InputError
from mpiwse.csl.sdk import ending
from mpiwse.fabric.hostlink import current_link
from mpiwse.runtime.checkpoints import Saved, Schedule
from mpiwse.runtime.messages import called_at, notice
from mpiwse.runtime.options import Options
from mpiwse.runtime.replay import Replayer
from mpiwse.store.command import CommandNotes


def replayer_for(settings: Options) -> Replayer | None:
    if settings.checkpoint and not ending.replayer:
        folder = Path(settings.checkpoint)
        notes = CommandNotes(folder) if settings.shares_checkpoints else None
        try:
            ending.replayer = _begin(folder, settings, notes)
        except Error as error:
            _end(error, notes)
    return ending.replayer


def _begin(folder: Path, settings: Options, notes: CommandNotes | None) -> Replayer:
    if notes and notes.stopped.exists():
        raise Saved("an earlier script of this command has saved and stopped, so this one waits for --resume.")
    if not hosted.is_hosted:
        # Only the main thread may set a handler.
        with contextlib.suppress(ValueError):
            stopping.listen()
    stopping.let_calls_finish()
    schedule = Schedule(
        notes.next_folder() if notes else folder,
        settings.resume,
        inf if settings.every_seconds is None else settings.every_seconds,
        settings.stop_time or inf,
        notes.request if notes else None,
    )
    return Replayer(current_link(), schedule, lambda halt: _end(halt, notes), notice)


def _end(error: Error, notes: CommandNotes | None) -> NoReturn:
    """With no exception, which the script might catch, and then go on or write half of its results."""
    if error.status == InputError.status:
        hosted.fail_option(InputError(f"{error}{_place_in_script()}"))
    else:
        notice(str(error))
        if notes:
            with contextlib.suppress(OSError):
                notes.stopped.touch()
    ending.end_now(error.status)


def _place_in_script() -> str:
    ours = f"{Path(__file__).parents[2]}{os.sep}", "<frozen", contextlib.__file__
    # The outermost may be the program that started mpiwse.
    stack = traceback.extract_stack()[hosted.is_hosted :]
    frames = [frame for frame in stack if not frame.filename.startswith(ours)]
    return called_at(frames[-1].filename, frames[-1].lineno or 0) if frames else ""
