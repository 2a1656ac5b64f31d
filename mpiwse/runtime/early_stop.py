"""Ends a script that was asked to save and stop, but has loaded nothing that could be saved."""

import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from mpiwse.common import stopping
from mpiwse.runtime.context import context
from mpiwse.runtime.messages import notice
from mpiwse.runtime.options import Options

# For a script that is about to load its program, and can then save it.
GRACE_SECONDS = 3.0
# Devito takes far longer to build an operator.
_DEVITO_GRACE_SECONDS = 60.0


def end_if_nothing_to_save(options: Options) -> None:
    """Until a device takes up `--checkpoint`, and with it the signals."""
    assert options.checkpoint
    folder, deadline = options.checkpoint, None
    grace = _DEVITO_GRACE_SECONDS if options.devito else GRACE_SECONDS

    def heard() -> None:
        nonlocal deadline
        number = signal.Signals[stopping.received() or ""]
        if context().is_saving:
            return
        if deadline is None:
            deadline = time.monotonic() + grace
            timer = threading.Timer(grace, _remind, [number])
            timer.daemon = True
            timer.start()
        elif time.monotonic() >= deadline:
            os._exit(stopped_unsaved(folder, number))

    stopping.listen(heard)
    if stopping.received():
        heard()


def _remind(number: int) -> None:
    """The script's own thread ends it, since that may be about to call the ranks."""
    if not context().is_saving:
        signal.pthread_kill(threading.main_thread().ident or 0, number)


def stopped_unsaved(folder: Path, number: signal.Signals) -> int:
    """Gives the exit status."""
    from mpiwse.store.folder import earlier_work_in

    with suppress(OSError):
        if earlier_work_in(folder):
            notice(f"stopped by {number.name} with no program loaded. The checkpoints in {folder} stand.")
            return stopping.STOPPED_STATUS
    notice(f"stopped by {number.name} before any program was loaded, so nothing is saved.")
    return 128 + number
