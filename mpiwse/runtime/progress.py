"""Progress on standard error: a bar on a terminal, and plain lines in a batch log."""

import os
import socket
import sys
import time
from contextlib import suppress
from typing import Any, TextIO

from mpiwse.common.units import format_duration

# A launcher passes on its ranks' output by pipe, and some only by whole lines. So the process that starts them
# names its host and terminal, and rank 0 draws there.
_TERMINAL_VARIABLE = "_MPIWSE_TERMINAL"
_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_FIRST_LINE_SECONDS, _LONGEST_GAP_SECONDS = 3, 300


class Watcher:
    """Hears how a run is going. This one ignores it."""

    def notice(self, text: str) -> None: ...

    def progress(self, activity: str, step: int, steps: int) -> None: ...

    def handover(self) -> dict[str, str]:
        """Environment variables for the watchers of ranks that this process starts."""
        return {}


class Throttle:
    """Lines in a log come ever less often, so that a day's run leaves a few hundred."""

    def __init__(self, now: float) -> None:
        self.started, self._due = now, now + _FIRST_LINE_SECONDS

    def is_due(self, now: float) -> bool:
        """If it is, the next is due later."""
        if now < self._due:
            return False
        self._due = now + min(max((now - self.started) / 2, _FIRST_LINE_SECONDS), _LONGEST_GAP_SECONDS)
        return True


def _terminal() -> TextIO | None:
    if os.environ.get("TERM") == "dumb":
        return None
    host, _, device = os.environ.get(_TERMINAL_VARIABLE, "").partition(":")
    if host == socket.gethostname():
        with suppress(OSError):
            return open(os.open(device, os.O_WRONLY | os.O_NOCTTY), "w", encoding=sys.stderr.encoding)
    return sys.stderr if sys.stderr.isatty() else None


class Progress(Watcher):
    def __init__(self, silent: bool) -> None:
        self._silent = silent
        self._terminal = None if silent else _terminal()
        self._bar: Any = None
        self._activity: str | None = None
        self._lines, self._redraw_time = Throttle(0.0), 0.0
        self._first_step = self._last_step = 0

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._clear()

    def handover(self) -> dict[str, str]:
        with suppress(OSError):
            return {_TERMINAL_VARIABLE: f"{socket.gethostname()}:{os.ttyname(sys.stderr.fileno())}"}
        return {}

    def notice(self, text: str) -> None:
        if not self._silent:
            self._clear()
            print(f"mpiwse: notice: {text}", file=sys.stderr, flush=True)

    def progress(self, activity: str, step: int, steps: int) -> None:
        now = time.monotonic()
        if activity != self._activity or step < self._last_step:
            self._clear()
            self._activity, self._first_step = activity, step
            self._lines, self._redraw_time = Throttle(now), now + _QUIET_SECONDS
        self._last_step = step
        if step == steps:
            self._clear()
        elif step > self._first_step and not self._silent and self._is_due(now):
            elapsed = now - self._lines.started
            left = format_duration(elapsed * (steps - step) / (step - self._first_step))
            text = f"step {step:,} of {steps:,} ({100 * step // steps}%), {left} left"
            if self._terminal:
                self._draw(activity, step, steps, text)
            else:
                print(f"mpiwse: {activity}: {text}", file=sys.stderr, flush=True)
            self._redraw_time = now + _REDRAW_SECONDS

    def _is_due(self, now: float) -> bool:
        return now >= self._redraw_time if self._terminal else self._lines.is_due(now)

    def _draw(self, activity: str, step: int, steps: int, text: str) -> None:
        if self._bar is None:
            from rich import console, progress

            assert self._terminal
            width = os.get_terminal_size(self._terminal.fileno()).columns or None
            self._bar = progress.Progress(
                activity,
                progress.BarColumn(bar_width=None),
                "{task.description}",
                console=console.Console(file=self._terminal, force_terminal=True, width=width),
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
