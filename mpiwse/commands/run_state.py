"""A run's dealings with the dispatcher, from its load to its end. Its `Run` and its session share it."""

import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from mpiwse.commands.device.grid import STATE_TABLE
from mpiwse.commands.device.orders import Orders, Reply, Summary
from mpiwse.commands.errors import CommandRejected, CommandTimeout, HazardWarning, KomorebiError, WaitTimeout
from mpiwse.commands.loader import Loaded
from mpiwse.commands.records import CoreStates, Hazard, Trace
from mpiwse.commands.session_state import SessionState
from mpiwse.commands.submissions import Submissions
from mpiwse.commands.uploads import Engines
from mpiwse.commands.words import seconds

_PACKAGE = str(Path(__file__).parent)
_EXITED = 4
_SETTLING_SECONDS = 10.0


class Ended(NamedTuple):
    result: dict[str, Any]
    states: CoreStates
    trace: Trace
    max_busy: int | None


class RunState:
    def __init__(self, session: SessionState, loaded: Loaded, sequence: int, last_handle: int) -> None:
        self._session, self.device, self.loaded = session, session.device, loaded
        self.submissions, self.engines = Submissions(last_handle), Engines()
        self.sequence = self._first_sequence = sequence
        self.hazards: dict[tuple[str, ...], Hazard] = {}
        self.ended: Ended | None = None
        self._is_idle = True
        session.loaded = loaded
        session.runs.stops.append(self.stop)

    def require_running(self) -> None:
        if self.ended:
            raise CommandRejected(None, _EXITED, "the run has ended. Load the program again")

    def advance(self, timeout: float, **orders: Any) -> Reply:
        """Sends what has been submitted, with these `Orders`, and takes in the news."""
        self.require_running()
        submissions = self.submissions
        commands, submissions.unsent = submissions.unsent, []
        try:
            reply = self.device.advance(
                Orders(submissions.last_handle - len(commands) + 1, commands, timeout, **orders)
            )
        except KeyboardInterrupt:
            # The dispatcher may be in the middle of a command.
            self.end("aborted")
            raise
        news, hazards, self._is_idle, self._session.now, self.sequence, trap, fatal = reply
        submissions.hear(news.events, news.missed)
        self.engines.hear(news.progress, news.endings, news.missed_by_engine)
        if trap or fatal:
            self.end("trap" if trap else "deadline")
        for key, hazard in hazards:
            self.report(key, hazard)
        if trap:
            raise trap.error()
        if fatal:
            raise fatal.missed.error(fatal.handle)
        return reply

    def report(self, key: tuple[str, ...], hazard: Hazard) -> None:
        if key not in self.hazards:
            self.hazards[key] = hazard
            if self.ended:
                self.ended.result["hazards"].append(hazard._asdict())
            level, frame = 1, sys._getframe()
            while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
                level, frame = level + 1, frame.f_back
            warnings.warn(hazard.text, HazardWarning, stacklevel=level)

    def core_states(self, first: int, count: int) -> CoreStates:
        dtype = self.loaded.state_dtype
        return CoreStates(self.device.get(STATE_TABLE, count, dtype.itemsize, first).view(dtype)[:, 0])

    def settle(self) -> None:
        """For `Session.save`."""
        if self.engines.running:
            raise KomorebiError("a graph or a stream is running. Wait for it, or cancel it, before the save.")
        self._finish_commands(_SETTLING_SECONDS)
        # What it wrote is undefined, and the file would not say so.
        if error := self._untold_failure():
            raise error

    def stop(self, timeout: float = _SETTLING_SECONDS) -> None:
        if not self.ended:
            try:
                self._finish_commands(timeout)
            except BaseException:
                self.end("aborted")
                raise
            self.close("none")

    def close(self, error_name: str) -> None:
        """Ends it, and raises the first failure that the script has not been told of."""
        error = self._untold_failure()
        if error:
            is_late = isinstance(error, CommandTimeout) or getattr(error, "reason_name", "") == "deadline"
            error_name = "deadline" if is_late else "aborted"
        self.end(error_name)
        if error:
            raise error

    def end(self, error_name: str) -> None:
        if self.ended:
            return
        self._session.loaded = None
        self._session.runs.stops.remove(self.stop)
        summary = self.device.summary()
        result = self._result(error_name, summary)
        self.ended = Ended(result, self.core_states(0, self.loaded.cores), Trace(summary.trace), summary.max_busy)
        self.device.unload()
        self._session.runs.results.append(result)

    def _finish_commands(self, timeout: float) -> None:
        # C++ kernels have yet to leave their loops.
        if self.submissions.unsent or not self._is_idle or not self.loaded.has_lanes:
            reply = self.advance(seconds(timeout, "timeout"), cancel=tuple(self.engines.running), until_idle=True)
            if not reply.is_idle:
                raise WaitTimeout(sorted(self.submissions.pending), timeout)

    def _untold_failure(self) -> KomorebiError | None:
        return self.submissions.untold_failure() or self.engines.untold_failure()

    def _result(self, error_name: str, summary: Summary) -> dict[str, Any]:
        session, card, assumed = self._session, self._session.card, []
        busy = 0 if summary.first_issued is None else max(summary.last_acknowledged - summary.first_issued, 0)
        if card.is_wafer:
            assumed.append(
                f"{card.name} has no dispatcher: its costs, and those of the cores' runtime, are blackhole's."
            )
            if session.has_used_dram:
                assumed.append(f"{card.name} has no DRAM: tensors that are not sharded are in one like blackhole's.")
        return {
            "program": self.loaded.name,
            "machine": card.name,
            "grid": [card.width, card.height],
            "ranks": self.device.ranks,
            "error_name": error_name,
            "commands": self.sequence - self._first_sequence,
            "timeouts": summary.timeouts,
            "modelled": {"microseconds": session.costs.microseconds(busy), "cycles": busy, "assumes": assumed},
            "measured": {"seconds": summary.seconds},
            "hazards": [hazard._asdict() for hazard in self.hazards.values()],
        }
