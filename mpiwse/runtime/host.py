"""`mpiwse exec`: the script runs on rank 0, and the other ranks serve its calls."""

import io
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mpiwse.common import hosted, stopping
from mpiwse.common.errors import InputError
from mpiwse.common.units import counted
from mpiwse.csl.profile.folder import begin, is_empty
from mpiwse.csl.sdk import aliases, ending
from mpiwse.csl.sdk.environment import hand_down
from mpiwse.fabric.hostlink import HostLink, current_link, hide_launcher, leave_job
from mpiwse.fabric.launcher import become_launcher, current_launcher
from mpiwse.fabric.world import current_world
from mpiwse.runtime import timestamps
from mpiwse.runtime.early_stop import end_if_nothing_to_save
from mpiwse.runtime.exits import before_exit
from mpiwse.runtime.messages import warn
from mpiwse.runtime.options import Options, current_options
from mpiwse.runtime.report import check_report, write_report
from mpiwse.runtime.script import Script
from mpiwse.runtime.tracebacks import fail_on_stray_errors, report_failure

# Gives the parts of a report beside that on CSL.
Sections = Callable[[], dict[str, Any]]
_NO_STOP = "the script ended without SdkRuntime.stop(), so nothing checked that the program had finished."


def host(script: Script, settings: Options, given: Mapping[str, str], report: Path | None, sections: Sections) -> int:
    """Gives the exit status. Without a launcher, and for more than one rank, this process becomes one.

    `given` has the flags of this very command, without those of an enclosing `mpiwse sdk`.
    """
    launcher, world = current_launcher(), current_world()
    if settings.checkpoint:
        # Again, since starting MPI may have taken these signals over.
        stopping.listen()
    with world.together():
        if launcher and "--ranks" in given and settings.ranks != world.size:
            raise InputError(
                f"--ranks {settings.ranks}, but {launcher.name} started {counted(world.size, 'rank')}. "
                "Under a launcher, leave --ranks out."
            )
        if world.rank == 0:
            script.check()
            if report:
                check_report(report)
            if settings.profile and settings.profile != current_options().profile:
                begin(Path(settings.profile))
            # A launcher that was started with another count overrides that of `mpiwse sdk`.
            hand_down(settings._replace(ranks=1) if launcher and settings.ranks != world.size else settings)
    if not launcher and settings.ranks > 1:
        options = [f"{flag}={given[flag]}" for flag in hosted.CSL_OPTIONS if flag in given]
        command = [sys.executable, "-P", "-m", "mpiwse", "exec", *options, *script.words]
        become_launcher(settings.ranks, command, stopping.handover())

    link = current_link()
    timestamps.install()
    if world.rank:
        with world.ending_all_on_failure():
            link.serve()
        if settings.checkpoint:
            stopping.ignore()
        return 0
    hosted.is_reporting = bool(report or settings.report)
    hosted.check_at_end(lambda: _require_used(settings, given))
    if settings.checkpoint:
        end_if_nothing_to_save(Path(settings.checkpoint))
    return _Host(script, link, report, sections).run()


def _require_used(settings: Options, given: Mapping[str, str]) -> None:
    """A script that this one has started may have used them, which shows only in what it wrote."""
    unused = [flag for flag in hosted.CSL_OPTIONS if flag in given and flag not in {*hosted.honoured, "--report"}]
    if "--checkpoint" in unused and not any(Path(settings.checkpoint or "").glob("checkpoint-*")):
        raise InputError("--checkpoint saved nothing: the script loaded no CSL program.")
    if "--profile" in unused and is_empty(Path(settings.profile or "")):
        raise InputError("--profile has nothing to show: the script loaded no CSL program.")
    if unused:
        warn(f"the script itself ran nothing on the emulator, so {', '.join(unused)} had no effect on it.")


class _Host:
    def __init__(self, script: Script, link: HostLink, report: Path | None, sections: Sections) -> None:
        self._script, self._link, self._report, self._sections = script, link, report, sections
        self._status = 0

    def run(self) -> int:
        hide_launcher()
        aliases.install()
        # The world's hook would end all ranks. They end in order here, whatever the script does.
        sys.excepthook = sys.__excepthook__
        if self._link.world.size > 1 and isinstance(sys.stdout, io.TextIOWrapper):
            # The launcher's pipe hides the terminal.
            sys.stdout.reconfigure(line_buffering=True)
        fail_on_stray_errors()
        before_exit(self._finish, self._finish_abruptly, die_by_signal=self._link.world.size == 1)
        try:
            self._script.run()
        except BaseException as error:
            self._status = 1
            self._status = report_failure(error)
        if ending.replayer and self._status == 0:
            ending.replayer.require_caught_up()
        return self._status

    def _finish(self) -> None:
        try:
            if self._status == 0:
                hosted.run_checks()
                if any(load.running and not load.failed for load in _loads()):
                    warn(_NO_STOP)
            self._write_outputs()
        except Exception as error:
            hosted.set_status(report_failure(error))
        finally:
            if self._status == 0 and hosted.status:
                self._status = hosted.status
                hosted.exit_with(self._status)
            self._link.release()
            if current_options().checkpoint and threading.current_thread() is threading.main_thread():
                stopping.ignore()

    def _write_outputs(self) -> None:
        ranks, sections = self._link.world.size, self._sections()
        # Profiles come first, since the report has the status.
        for load in _loads():
            load.write_profile()
        # The file of an enclosing `mpiwse sdk` is added to, and not replaced.
        if self._report and str(self._report) != current_options().report:
            reports, status = [load.report() for load in _loads()], self._status or hosted.status
            try:
                write_report(self._report, self._script.name, status, ranks, reports, **sections)
            except InputError as error:
                hosted.fail(error)
        ending.write_outputs(_loads(), self._status, ranks, **sections)

    def _finish_abruptly(self, status: int) -> int:
        # If another thread is in the middle of a call, it is left to the launcher to end the ranks.
        if self._link.is_idle():
            self._status = status
            self._finish()
            leave_job()
        return status or hosted.status


def _loads() -> list[Any]:
    """Without importing the emulator for a script that did not."""
    return getattr(sys.modules.get("mpiwse.csl.sdk.loads"), "LOADS", [])
