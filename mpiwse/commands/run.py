"""A loaded program, as the host drives it. Every timeout is in seconds of the modelled clock."""

from collections.abc import Iterable, Sequence
from typing import Any, overload

import numpy as np

from mpiwse.commands.engines.graph import Graph
from mpiwse.commands.engines.stream import Stream
from mpiwse.commands.errors import BadCall, EngineTimeout, KomorebiError, WaitTimeout
from mpiwse.commands.loader import Command
from mpiwse.commands.records import Event, Hazard, Trace
from mpiwse.commands.run_state import Ended, RunState
from mpiwse.commands.uploads import EngineEvent, EngineHandle, HostfedResult, Upload, upload_of
from mpiwse.commands.words import seconds, several


class Run:
    def __init__(self, state: RunState) -> None:
        self._state, self._loaded = state, state.loaded
        self._submissions, self._engines = state.submissions, state.engines

    @property
    def hazards(self) -> list[Hazard]:
        """One of each kind for each handler. Each was also a `HazardWarning`."""
        return list(self._state.hazards.values())

    def submit(
        self,
        handler: str | int,
        group: tuple[int, int] | int | None = None,
        args: Iterable[int] = (),
        exclusive: bool = False,
        result: bool = False,
        queued: bool = False,
        block: Any = None,
    ) -> int:
        """Only queues the command on the host: a wait or the stop sends it."""
        return self._queue([self._loaded.command(handler, group, args, exclusive, result, queued, block)])[0]

    def submit_many(self, handler: Any, firsts: Any, counts: Any, args: Any = None, exclusive: bool = False) -> range:
        """`handler`, `firsts` and `counts` are one value or one for each command, and `args` has a row for each."""
        columns = {"handler": handler, "firsts": firsts, "counts": counts}
        lists = {name: list(column) for name, column in columns.items() if np.ndim(column)}
        if args is not None:
            lists["args"] = list(several(args, "args has a row of words for each command"))
        if len(lengths := {len(values) for values in lists.values()}) > 1:
            raise BadCall(
                f"these must be as long as each other: {', '.join(f'{n} {len(v)}' for n, v in lists.items())}."
            )
        count = lengths.pop() if lengths else 1
        rows = zip(*(lists.get(name, [one] * count) for name, one in (*columns.items(), ("args", ()))), strict=True)
        return self._queue([self._loaded.command(h, (f, n), a, exclusive, False, False, None) for h, f, n, a in rows])

    @overload
    def wait(self, handles: int, timeout: float = ...) -> Event: ...
    @overload
    def wait(self, handles: Iterable[int], timeout: float = ...) -> list[Event]: ...
    def wait(self, handles: int | Iterable[int], timeout: float = 10.0) -> Event | list[Event]:
        """Forgets the handles. If a command fails, it forgets only that one, and raises its error."""
        asked = self._submissions.known(handles)
        if not self._submissions.failed(asked):
            awaited = self._submissions.pending.intersection(asked)
            self._await(awaited, len(awaited), timeout)
        for handle in self._submissions.failed(asked):
            self._submissions.told.update(asked)
            self._submissions.claim(handle)
        claimed = {handle: self._submissions.claim(handle) for handle in set(asked)}
        return [claimed[handle] for handle in asked] if isinstance(handles, Iterable) else claimed[asked[0]]

    def wait_any(self, handles: Iterable[int], timeout: float = 10.0) -> Event:
        """The lowest handle's event, if several have arrived."""
        if not (asked := set(self._submissions.known(handles))):
            raise BadCall("wait_any needs at least one handle.")
        self._await(asked & self._submissions.pending, int(asked <= self._submissions.pending), timeout)
        return self._submissions.claim(min(asked - self._submissions.pending))

    def drain(self, timeout: float = 10.0) -> int:
        """Waits for every command, and gives how many that was. Their events stay, for `event` or `wait`."""
        count = len(self._submissions.pending)
        self._await(set(self._submissions.pending), count, timeout, is_patient=True)
        return count

    def event(self, handle: int) -> Event | None:
        self._submissions.told.update(self._submissions.failed([handle]))
        return self._submissions.events.get(handle)

    def upload(self, stream_or_graph: Graph | Stream) -> Upload:
        self._engines.uploads.add(upload := self._checked(stream_or_graph))
        return upload

    def start(self, upload: Upload, bindings: Any = (), kept: bool | None = None) -> EngineHandle:
        self._state.require_running()
        handle, start = self._engines.start(upload, bindings, kept, is_hostfed=False)
        self._state.advance(0, start=start)
        return handle

    def restart(self, req: int, bindings: Any = ()) -> EngineHandle:
        return self.start(self._engines.kept(req), bindings)

    def wait_engine(self, handle: EngineHandle, timeout: float = 10.0) -> EngineEvent:
        if number := self._engines.number_if_running(handle):
            self._state.advance(seconds(timeout, "timeout"), engine=number)
        if handle.end is None:
            raise _overdue(handle, timeout)
        if error := self._engines.tell(handle):
            raise error
        return handle.end

    def cancel(self, handle: EngineHandle) -> None:
        if number := self._engines.number_if_running(handle):
            self._state.advance(0, cancel=(number,))

    def release(self, upload: Upload) -> None:
        self._engines.release(upload)

    def run_hostfed(self, graph: Graph | Stream, bindings: Any = None, timeout: float = 10.0) -> HostfedResult:
        """Runs it from the host, so that each completion costs a round trip. An error is returned, not raised."""
        self._state.require_running()
        timeout = seconds(timeout, "timeout")
        handle, start = self._engines.start(self._checked(graph), bindings, None, is_hostfed=True)
        self._state.advance(timeout, start=start, engine=self._engines.number_if_running(handle))
        if handle.end is None:
            self.cancel(handle)
            self._engines.tell(handle)
            raise _overdue(handle, timeout)
        return self._engines.hostfed_result(handle)

    def inspect(self, group: tuple[int, int] | None = None) -> list[dict[str, Any]]:
        """As `state`, while the run goes on, with "busy". A give-up shows as soon as its command has been issued."""
        command = self._loaded.command(0, group, (), False, False, False, None)
        self._state.advance(0)
        busy = self._state.device.busy(command.first or 0, command.cores)
        states = self._state.core_states(command.first or 0, command.cores)
        return [state | {"busy": is_busy} for state, is_busy in zip(states, busy, strict=True)]

    def stop(self, timeout: float = 10.0) -> dict[str, Any]:
        """Cancels graphs and streams, finishes every command, and gives `result()`.

        Raises the first failure that the script has not been told of.
        """
        self._state.stop(timeout)
        return self.result()

    def result(self) -> dict[str, Any]:
        return self._after_stop("result").result

    def state(self) -> Sequence[dict[str, Any]]:
        """For each core: the commands that it finished, and the cause and place of its first give-up."""
        return self._after_stop("state").states

    def trace(self) -> Trace:
        return self._after_stop("trace").trace

    def _queue(self, commands: list[Command]) -> range:
        self._state.require_running()
        return self._submissions.add(commands)

    def _await(self, handles: set[int], needed: int, timeout: float, is_patient: bool = False) -> None:
        timeout = seconds(timeout, "timeout")
        if needed or (self._submissions.unsent and not self._state.ended):
            self._state.advance(timeout, handles=frozenset(handles), needed=needed, is_patient=is_patient)
            left = handles & self._submissions.pending
            if len(handles) - len(left) < needed and (is_patient or not self._submissions.failed(handles)):
                raise WaitTimeout(sorted(left), timeout)

    def _checked(self, built: Any) -> Upload:
        upload, races = upload_of(built, self._loaded)
        for race in races:
            self._state.report(("registers", race), Hazard("registers", race))
        return upload

    def _after_stop(self, call: str) -> Ended:
        if not self._state.ended:
            raise KomorebiError(f"run.{call}() is for after run.stop().")
        return self._state.ended


def _overdue(handle: EngineHandle, timeout: float) -> EngineTimeout:
    return EngineTimeout(f"the {handle.kind} has not ended after {timeout:g} s of modelled time.")
