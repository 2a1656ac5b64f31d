"""`mpiwse exec`: the script runs on rank 0, and the other ranks serve its calls."""

import io
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mpiwse.api.blaming import report_failure
from mpiwse.api.exits import before_exit
from mpiwse.api.script import Script
from mpiwse.common import stopping
from mpiwse.common.errors import InputError
from mpiwse.common.settings import Settings, current_settings
from mpiwse.common.units import counted
from mpiwse.csl.profile.folder import begin
from mpiwse.csl.sdk import aliases, ending
from mpiwse.csl.sdk.environment import hand_down
from mpiwse.csl.sdk.messages import warn
from mpiwse.csl.sdk.reports import check_report, write_report
from mpiwse.fabric.hostlink import HostLink, current_link, hide_launcher, leave_job
from mpiwse.fabric.launcher import become_launcher, current_launcher
from mpiwse.fabric.world import current_world

# Gives the parts of a report beside that on CSL.
Sections = Callable[[], dict[str, Any]]


def host(script: Script, settings: Settings, ranks_given: bool, report: Path | None, sections: Sections) -> int:
    """Gives the exit status. Without a launcher, and for more than one rank, this process becomes one."""
    launcher, world = current_launcher(), current_world()
    if settings.checkpoint:
        # Again, since starting MPI may have taken these signals over.
        stopping.listen()
    with world.together():
        if launcher and ranks_given and settings.ranks != world.size:
            raise InputError(
                f"--ranks {settings.ranks}, but {launcher.name} started {counted(world.size, 'rank')}. "
                "Under a launcher, leave --ranks out."
            )
        if world.rank == 0:
            script.check()
            if report:
                check_report(report)
            if settings.profile and settings.profile != current_settings().profile:
                begin(Path(settings.profile))
            # A launcher that was started with another count overrides that of `mpiwse sdk`.
            hand_down(settings._replace(ranks=1) if launcher and settings.ranks != world.size else settings)
    if not launcher and settings.ranks > 1:
        options = [f"--report={report}"] * bool(report)
        command = [sys.executable, "-P", "-m", "mpiwse", "exec", *options, *script.words]
        become_launcher(settings.ranks, command, stopping.handover())

    link = current_link()
    if world.rank:
        with world.ending_all_on_failure():
            link.serve()
        if settings.checkpoint:
            stopping.ignore()
        return 0
    return _Host(script, link, report, sections).run()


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
        ending.leave_to_host()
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
            if self._status == 0 and any(load.running and not load.failed for load in _loads()):
                warn("the script ended without SdkRuntime.stop(), so nothing checked that the program had finished.")
            ranks = self._link.world.size
            # The file of an enclosing `mpiwse sdk` is added to, and not replaced.
            if self._report and str(self._report) != current_settings().report:
                reports = [load.report() for load in _loads()]
                write_report(self._report, self._script.name, self._status, ranks, reports, **self._sections())
            ending.write_outputs(_loads(), self._status, ranks)
        finally:
            self._link.release()
            if ending.replayer and threading.current_thread() is threading.main_thread():
                stopping.ignore()

    def _finish_abruptly(self, status: int) -> None:
        # If another thread is in the middle of a call, it is left to the launcher to end the ranks.
        if self._link.is_idle():
            self._status = status
            self._finish()
            leave_job()


def _loads() -> list[Any]:
    """Without importing the emulator for a script that did not."""
    return getattr(sys.modules.get("mpiwse.csl.sdk.loads"), "LOADS", [])
