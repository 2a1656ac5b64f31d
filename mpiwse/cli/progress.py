"""Progress on standard error: a bar on a terminal, and plain lines in a batch log."""

import os
import shutil
import sys
import time
from typing import Any

from mpiwse.api.stepping import Watcher
from mpiwse.common.units import format_duration

# Ranks write to a pipe, so the process that starts them tells them the width of its terminal.
_TERMINAL_VARIABLE = "_MPIWSE_TERMINAL"
_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
# Lines come ever less often, so that a day's run leaves a few hundred.
_FIRST_LINE_SECONDS, _LONGEST_GAP_SECONDS = 2, 300


def _terminal_width() -> int | None:
    if os.environ.get("TERM") == "dumb":
        return None
    if sys.stderr.isatty():
        return os.get_terminal_size(sys.stderr.fileno()).columns or shutil.get_terminal_size().columns
    width = os.environ.get(_TERMINAL_VARIABLE, "")
    return int(width) if width.isdecimal() else None


class Progress(Watcher):
    def __init__(self, silent: bool) -> None:
        self._silent = silent
        self._width = _terminal_width()
        self._bar: Any = None
        self._activity: str | None = None
        self._started = self._due = 0.0
        self._first_step = self._last_step = 0

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._clear()

    def handover(self) -> dict[str, str]:
        return {_TERMINAL_VARIABLE: str(self._width)} if self._width else {}

    def notice(self, text: str) -> None:
        if not self._silent:
            self._clear()
            print(f"mpiwse: notice: {text}", file=sys.stderr, flush=True)

    def progress(self, activity: str, step: int, steps: int) -> None:
        now = time.monotonic()
        if activity != self._activity or step < self._last_step:
            self._clear()
            self._activity, self._started, self._first_step = activity, now, step
            self._due = now + (_QUIET_SECONDS if self._width else _FIRST_LINE_SECONDS)
        self._last_step = step
        if step == steps:
            self._clear()
        elif now >= self._due and step > self._first_step and not self._silent:
            elapsed = now - self._started
            left = format_duration(elapsed * (steps - step) / (step - self._first_step))
            text = f"step {step:,} of {steps:,} ({100 * step // steps}%), {left} left"
            if self._width:
                self._draw(activity, step, steps, text)
            else:
                print(f"mpiwse: {activity}: {text}", file=sys.stderr, flush=True)
            self._due = now + (_REDRAW_SECONDS if self._width else min(elapsed, _LONGEST_GAP_SECONDS))

    def _draw(self, activity: str, step: int, steps: int, text: str) -> None:
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                activity,
                progress.BarColumn(bar_width=None),
                "{task.description}",
                console=console.Console(stderr=True, force_terminal=True, width=self._width),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bar.add_task(text, total=steps)
            self._bar.start()
            # A rank that is killed could not show the cursor again.
            self._bar.console.show_cursor(True)
        self._bar.update(self._bar.task_ids[0], completed=step, description=text, refresh=True)

    def _clear(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
