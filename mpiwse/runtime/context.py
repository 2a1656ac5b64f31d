"""The host context: all that a script has opened in this process, and what must happen when it ends.

`mpiwse exec` ends it. Under a plain python, it ends itself as Python exits.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from mpiwse.common import stopping
from mpiwse.common.errors import Error, InputError
from mpiwse.runtime.device import Device
from mpiwse.runtime.messages import flush_output, notice, report_error
from mpiwse.runtime.options import Options, current_options
from mpiwse.runtime.report import add_to_report, write_report
from mpiwse.runtime.tracebacks import place_in_script

if TYPE_CHECKING:
    from mpiwse.runtime.replay import Replayer
    from mpiwse.store.command import CommandNotes

D = TypeVar("D", bound=Device)


class Context:
    def __init__(self) -> None:
        # Under `mpiwse exec`: the script's name, and the file of that command's own --report.
        self.script: str | None = None
        self.own_report: Path | None = None
        # The flags that some device has taken up.
        self.honoured: set[str] = set()
        # That of the first failure which was not raised in the script.
        self.status = 0
        self.checks: list[Callable[[], None]] = []
        # Whether a device has taken up --checkpoint, and with it the signals.
        self.is_saving = False
        self.replayer: Replayer | None = None
        self._devices: dict[type[Device], Any] = {}
        self._said: set[str] = set()

    @property
    def is_hosted(self) -> bool:
        return self.script is not None

    def device(self, kind: type[D]) -> D:
        """The one of its class, which is made when it is first wanted."""
        if not self._devices and not self.is_hosted:
            self.prepare_to_end()
            atexit.register(self._end_with_python, os.getpid())
        if kind not in self._devices:
            self._devices[kind] = kind()
        device: D = self._devices[kind]
        return device

    def prepare_to_end(self) -> None:
        """Before `end` is made an `atexit` handler. It may save, so it must run before the one that h5py registers."""
        if current_options().checkpoint:
            from mpiwse.store.hdf5 import library_version

            library_version()

    def admit(self, kind: type[D], is_worker: bool = False) -> D:
        """Before anything is opened. Ends the script if it was given an option that the device does not honour."""
        flags = current_options().for_devices()
        if is_worker or _is_worker():
            # A pool would wait for ever for a worker that had ended, but passes an exception on.
            own = tuple(flag for flag in kind.kind.honours if flag != "--checkpoint")
            replace(kind.kind, title=f"{kind.kind.title} in a worker process", honours=own).require_honoured(flags)
        try:
            kind.kind.require_honoured(flags)
        except InputError as error:
            self.fail_option(error)
            self.end_now(error.status)
        self.honoured.update(flags)
        return self.device(kind)

    def say_once(self, text: str) -> None:
        """A script may open the same program a thousand times."""
        if text not in self._said:
            self._said.add(text)
            notice(text)

    def checkpoints(self) -> Replayer | None:
        """They begin with the first device, so a script that opens none takes no part."""
        options = current_options()
        if options.checkpoint and not self.replayer:
            from mpiwse.store.command import CommandNotes

            self.is_saving = True
            notes = CommandNotes(options.checkpoint) if options.shares_checkpoints else None
            try:
                self.replayer = self._begin_checkpoints(options, notes)
            except Error as error:
                self._halt(error, notes)
        return self.replayer

    def _begin_checkpoints(self, options: Options, notes: CommandNotes | None) -> Replayer:
        from mpiwse.fabric.hostlink import current_link
        from mpiwse.runtime.checkpoints import Saved
        from mpiwse.runtime.replay import Replayer
        from mpiwse.runtime.schedule import Schedule

        if notes and notes.stopped.exists():
            raise Saved("an earlier script of this command has saved and stopped, so this one waits for --resume.")
        if not self.is_hosted:
            # Only the main thread may set a handler.
            with suppress(ValueError):
                stopping.listen()
        stopping.let_calls_finish()
        schedule = Schedule.of(options)
        if notes:
            schedule.folder, schedule.request = notes.next_folder(), notes.request
        return Replayer(current_link(), schedule, lambda halt: self._halt(halt, notes), notice)

    def _halt(self, error: Error, notes: CommandNotes | None) -> NoReturn:
        if error.status == InputError.status:
            self.fail_option(error, place_in_script(self.is_hosted))
        else:
            notice(str(error))
            if notes:
                with suppress(OSError):
                    notes.stopped.touch()
        self.end_now(error.status)

    def fail(self, error: Error, place: str = "") -> None:
        """Reports a failure that cannot be raised in the script, which goes on but will not end with status 0."""
        self.set_status(error.status)
        report_error(error, place)

    def fail_option(self, error: Error, place: str = "") -> None:
        """For an option that was not honoured. An enclosing `mpiwse sdk` fails too, even if its shell goes on."""
        if path := current_options().status_file:
            # As a length, which needs no room on the disk.
            with suppress(OSError):
                os.truncate(path, error.status)
        self.fail(error, place)

    def set_status(self, status: int) -> None:
        if not self.status and not self.is_hosted:
            exit_with(status)
        self.status = self.status or status

    def end(self, status: int, ranks: int) -> None:
        """`status` is the script's own. An output that cannot be written does not keep the others from it."""
        try:
            if status == 0:
                self._run_checks()
            for device in self._devices.values():
                device.finish()
            self._write_reports(status, ranks)
        finally:
            if self.replayer:
                self.replayer.close()

    def end_now(self, status: int) -> NoReturn:
        """With no exception, which the script might catch, and then go on or write half of its results."""
        # Under `mpiwse exec`, `os._exit` ends the context and the ranks.
        if not self.is_hosted:
            self.end(status, 1)
        flush_output()
        os._exit(status)

    def _run_checks(self) -> None:
        for check in [*(device.check for device in self._devices.values()), *self.checks]:
            try:
                check()
            except Error as error:
                self.fail(error)
        if self.replayer and not self.status:
            self.replayer.end()

    def _write_reports(self, status: int, ranks: int) -> None:
        shared = current_options().report
        if not shared and not self.own_report:
            return
        sections = {device.kind.section: device.report() for device in self._devices.values()}
        try:
            # The file of an enclosing `mpiwse sdk` is added to, and not replaced.
            if self.own_report and self.own_report != shared:
                write_report(self.own_report, self.script or "", status or self.status, ranks, sections)
        except InputError as error:
            self.fail(error)
        try:
            if shared:
                add_to_report(shared, status or self.status, ranks, sections)
        except InputError as error:
            self.fail_option(error)

    def _end_with_python(self, pid: int) -> None:
        if os.getpid() == pid:
            # Python keeps an exception that nothing caught, but not the argument of sys.exit.
            self.end(int(hasattr(sys, "last_value")), 1)


@cache
def context() -> Context:
    return Context()


def exit_with(status: int) -> None:
    """Also from an `atexit` handler, when Python has chosen its status. Unlike `os._exit`, it lets Python clean up."""
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(status), None)


def _is_worker() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return os.getpid() != _FIRST_PID or bool(multiprocessing and multiprocessing.parent_process())


_FIRST_PID = os.getpid()
# A forked child's devices are its own, and its parent's are left to the parent.
os.register_at_fork(after_in_child=context.cache_clear)
