"""Keeps the ranks of one command in step, whatever each rank's copy of its kernel does.

A step ends with one small reduction among them, in which each says what it did. It has asked for pages, or waits to
meet the others, or is finished. A finished rank goes on taking steps until all are finished.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from mpiwse.commands.device.circle import Circle
from mpiwse.commands.device.server import Asking, End, Request, Server
from mpiwse.commands.device.tasks import Report
from mpiwse.commands.device.watch import Moment, Watch, earliest
from mpiwse.commands.errors import BadCall

T = TypeVar("T")
_FINISHED, _FAILED, _ASKING, _MEETING = 1, 2, 4, 8
_NO_CALL = -1
# Of some ranks: the states that they are in, the call at which all wait, and their report if all are finished.
_Tally = tuple[int, int, Report | None]


class Abandoned(BaseException):
    """Unwinds a kernel whose copy on another rank has failed."""


class Steps:
    def __init__(self, circle: Circle, server: Server, watch: Watch, moment: Moment) -> None:
        self.circle, self._server, self._watch, self.moment = circle, server, watch, moment
        self._guarded = circle.mail.world.ending_all_on_failure
        self._step = moment.span.first, 0
        # The ranks outside the circle that have been asked, and how the last such step of each has ended.
        self._outsiders: dict[int, End] = {}
        self._is_finished = False

    def ask(self, requests: Mapping[int, Request]) -> dict[int, Any]:
        """Has each rank serve its request, and gives the answers."""
        self._require_running()
        if self.circle.is_alone:
            return self._trade({rank: Asking(request, self.moment, None) for rank, request in requests.items()})
        step = self._step
        answers = self._trade({rank: Asking(request, self.moment, step) for rank, request in requests.items()})
        has_failed = bool(self._end_step(_ASKING)[0] & _FAILED)
        self._outsiders |= {rank: End(step, has_failed) for rank in requests if rank not in self.circle.ranks}
        if has_failed:
            raise Abandoned
        return answers

    @contextmanager
    def meeting(self, call: str, *alike: Any) -> Iterator[Circle]:
        """`alike` must be the same on every rank. Nothing in the block may raise on one rank alone."""
        self._require_running()
        if self.circle.is_alone:
            self.moment = self.moment.next()
        else:
            states, common, own = _ASKING, _NO_CALL, zlib.crc32(repr((call, alike)).encode())
            while states & _ASKING:
                states, common, _ = self._end_step(_MEETING, own)
                if states & _FAILED:
                    raise Abandoned
            if common != own:
                raise BadCall(
                    f"{call} was not called alike on every rank that holds cores of the group. Call it for all lanes, "
                    "with one dtype and shape, and never under an `if` or in a loop that depends on the lanes' values."
                )
        with self._guarded():
            yield self.circle
            self.circle.mail.flush()

    def agree(self, value: T, merge: Callable[[T, T], T]) -> T:
        """For kernels that take the same steps on every rank, whatever their cores do."""
        with self._guarded():
            value = self.circle.combine(value, merge)
            self.circle.mail.flush()
        return value

    def begin_epoch(self) -> None:
        """For those too, once cores have sent to each other."""
        self.moment = self.moment.next()

    def finish(self, report: Report) -> Report:
        """Gives that of all the ranks, with the hazards of the command."""
        self._is_finished = True
        if self._outsiders:
            self._trade(self._outsiders)
        whole = None
        while whole is None:
            if found := self._watch.take_found():
                report = report._replace(found=earliest(report.found, found))
            if self.circle.is_alone:
                return report
            whole = self._end_step(_FAILED if report.has_failed else _FINISHED, report=report)[2]
        return whole

    def _require_running(self) -> None:
        if self._is_finished:
            raise BadCall("these cores are those of an earlier command.")

    def _trade(self, requests: Mapping[int, Asking | End]) -> dict[int, Any]:
        with self._guarded():
            answers = self.circle.mail.ask(requests)
        for _, found in answers.values():
            self._watch.add_found(found)
        return {rank: pages for rank, (pages, _) in answers.items()}

    def _end_step(self, state: int, call: int = _NO_CALL, report: Report | None = None) -> _Tally:
        with self._guarded():
            tally = self.circle.combine((state, call, report), _merged)
            self.circle.mail.flush()
            if tally[0] & _ASKING:
                self._server.end(End(self._step, bool(tally[0] & _FAILED)))
        if tally[0] & ~_FINISHED == _MEETING:
            self.moment = self.moment.next()
        self._step = self._step[0], self._step[1] + 1
        return tally


def _merged(one: _Tally, other: _Tally) -> _Tally:
    return (
        one[0] | other[0],
        one[1] if one[1] == other[1] else _NO_CALL,
        one[2] and other[2] and one[2].merged(other[2]),
    )
