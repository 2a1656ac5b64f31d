"""A loaded program, as the host drives it. Every timeout is in seconds of the modelled clock."""

import sys
import time
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from mpiwse.commands.device.device import Orders, Reply, Summary
from mpiwse.commands.device.dispatcher import QUEUE_JOBS
from mpiwse.commands.device.grid import STATE_TABLE, Crash
from mpiwse.commands.engines.graph import Graph
from mpiwse.commands.engines.images import GraphImage
from mpiwse.commands.engines.stream import Stream
from mpiwse.commands.errors import (
    BadCall,
    CommandRejected,
    CommandTimeout,
    EngineTimeout,
    HazardWarning,
    KernelFailed,
    KomorebiError,
    WaitTimeout,
)
from mpiwse.commands.loader import Command, Loaded
from mpiwse.commands.records import CORE_STATE, CoreStates, Event, Hazard, Missed, Trace
from mpiwse.commands.uploads import EngineEvent, EngineHandle, Engines, HostfedResult, Upload
from mpiwse.commands.words import seconds, several, whole
from mpiwse.runtime.context import context
from mpiwse.runtime.device import Device, Kind

if TYPE_CHECKING:
    from mpiwse.commands.session import Session

_PACKAGE = str(Path(__file__).parent)
_EXITED = 4
_SETTLING_SECONDS = 10.0


class Runs(Device):
    kind = Kind("commands", "A command program", "command_runs", ("--machine", "--report"))

    def __init__(self) -> None:
        self.loaded: list[Run] = []
        self.results: list[dict[str, Any]] = []

    def check(self) -> None:
        """A command that the script has left behind may fail."""
        for run in list(self.loaded):
            run.stop()

    def report(self) -> list[dict[str, Any]]:
        return self.results


class Run:
    def __init__(self, session: "Session", loaded: Loaded, sequence: int, handles: int) -> None:
        self._session, self._loaded, self._sequence, self._handles = session, loaded, sequence, handles
        self._unsent: list[Command] = []
        self._pending: set[int] = set()
        self._events: dict[int, Event] = {}
        self._missed: dict[int, Missed] = {}
        # Commands whose failure the script has seen through `event`, or that were in a wait which raised one.
        self._told: set[int] = set()
        self._engines = Engines()
        self._is_idle = True
        self._hazards: dict[tuple[str, ...], Hazard] = {}
        self._first_sequence, self._measured = sequence, 0.0
        self._ended: tuple[dict[str, Any], CoreStates, Trace] | None = None
        self._runs = context().device(Runs)
        self._runs.loaded.append(self)

    @property
    def hazards(self) -> list[Hazard]:
        """One of each kind for each handler. Each was also a `HazardWarning`."""
        return list(self._hazards.values())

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
        asked = self._known(handles)
        if not self._failed(asked):
            awaited = self._pending.intersection(asked)
            self._await(awaited, len(awaited), timeout)
        for handle in self._failed(asked):
            self._told.update(asked)
            self._claim(handle)
        claimed = {handle: self._claim(handle) for handle in set(asked)}
        return [claimed[handle] for handle in asked] if isinstance(handles, Iterable) else claimed[asked[0]]

    def wait_any(self, handles: Iterable[int], timeout: float = 10.0) -> Event:
        """The lowest handle's event, if several have arrived."""
        if not (asked := set(self._known(handles))):
            raise BadCall("wait_any needs at least one handle.")
        self._await(asked & self._pending, int(asked <= self._pending), timeout)
        return self._claim(min(asked - self._pending))

    def drain(self, timeout: float = 10.0) -> int:
        """Waits for every command, and gives how many that was. Their events stay, for `event` or `wait`."""
        count = len(self._pending)
        self._await(set(self._pending), count, timeout, is_patient=True)
        return count

    def event(self, handle: int) -> Event | None:
        self._told.update(self._failed([handle]))
        return self._events.get(handle)

    def upload(self, stream_or_graph: Graph | Stream) -> Upload:
        self._engines.uploads.add(upload := self._checked(stream_or_graph))
        return upload

    def start(self, upload: Upload, bindings: Any = (), kept: bool | None = None) -> EngineHandle:
        self._require_running()
        handle, start = self._engines.start(upload, bindings, kept, is_hostfed=False)
        self._advance(0, start=start)
        return handle

    def restart(self, req: int, bindings: Any = ()) -> EngineHandle:
        return self.start(self._engines.kept(req), bindings)

    def wait_engine(self, handle: EngineHandle, timeout: float = 10.0) -> EngineEvent:
        if self._own(handle).end is None:
            self._advance(seconds(timeout, "timeout"), engine=handle._number)
        if handle.end is None:
            raise _overdue(handle, timeout)
        if handle._error:
            self._engines.told.add(handle._number)
            raise handle._error
        assert handle.end is not None
        return handle.end

    def cancel(self, handle: EngineHandle) -> None:
        if self._own(handle).end is None:
            self._advance(0, cancel=(handle._number,))

    def release(self, upload: Upload) -> None:
        self._engines.release(upload)

    def run_hostfed(self, graph: Graph | Stream, bindings: Any = None, timeout: float = 10.0) -> HostfedResult:
        """Runs it from the host, so that each completion costs a round trip. An error is returned, not raised."""
        self._require_running()
        timeout = seconds(timeout, "timeout")
        handle, start = self._engines.start(self._checked(graph), bindings, None, is_hostfed=True)
        self._advance(timeout, start=start, engine=handle._number)
        if handle.end is None:
            self.cancel(handle)
            self._engines.told.add(handle._number)
            raise _overdue(handle, timeout)
        if handle._error:
            self._engines.told.add(handle._number)
        return handle._as_hostfed()

    def inspect(self, group: tuple[int, int] | None = None) -> list[dict[str, Any]]:
        """As `state`, while the run goes on, with "busy". A give-up shows as soon as its command has been issued."""
        command = self._loaded.command(0, group, (), False, False, False, None)
        self._advance(0)
        busy = self._session._call("busy", command.first, command.cores).tolist()
        states = self._states(command.first or 0, command.cores)
        return [state | {"busy": is_busy} for state, is_busy in zip(states, busy, strict=True)]

    def stop(self, timeout: float = 10.0) -> dict[str, Any]:
        """Cancels graphs and streams, finishes every command, and gives `result()`.

        Raises the first failure that the script has not been told of.
        """
        if not self._ended:
            try:
                if not self._is_idle or self._unsent:
                    reply = self._advance(
                        seconds(timeout, "timeout"), cancel=tuple(self._engines.running), until_idle=True
                    )
                    if not reply.is_idle:
                        raise WaitTimeout(sorted(self._pending), timeout)
            except BaseException:
                self._end("aborted")
                raise
            self._close("none")
        return self.result()

    def result(self) -> dict[str, Any]:
        return self._after_stop("result")[0]

    def state(self) -> Sequence[dict[str, Any]]:
        """For each core: the commands that it finished, and the cause and place of its first give-up."""
        return self._after_stop("state")[1]

    def trace(self) -> Trace:
        return self._after_stop("trace")[2]

    def _close(self, error_name: str) -> None:
        error = self._untold_failure()
        if error:
            is_late = isinstance(error, CommandTimeout) or getattr(error, "reason_name", "") == "deadline"
            error_name = "deadline" if is_late else "aborted"
        self._end(error_name)
        if error:
            raise error

    def _untold_failure(self) -> KomorebiError | None:
        commands = [self._error(handle) for handle in self._failed(sorted(self._events.keys() - self._told))[:1]]
        return next(iter(commands + self._engines.untold_failures()), None)

    def _queue(self, commands: list[Command]) -> range:
        self._require_running()
        handles = range(self._handles + 1, self._handles + 1 + len(commands))
        self._handles += len(commands)
        self._unsent += commands
        self._pending.update(handles)
        return handles

    def _known(self, handles: Any) -> list[int]:
        asked = [whole(h, "a handle", 0, 2**63) for h in (handles if isinstance(handles, Iterable) else [handles])]
        for handle in asked:
            if handle not in self._pending and handle not in self._events:
                raise BadCall(f"handle {handle} was never given out, or has been waited for already.")
        return asked

    def _failed(self, handles: Iterable[int]) -> list[int]:
        return [handle for handle in handles if handle in self._events and self._events[handle].kind != "done"]

    def _error(self, handle: int) -> KomorebiError:
        if handle in self._missed:
            return self._missed[handle].error(handle)
        return CommandRejected(handle, self._events[handle].auxiliary, f"the job queue holds {QUEUE_JOBS} already")

    def _claim(self, handle: int) -> Event:
        error = None if self._events[handle].kind == "done" else self._error(handle)
        event, _ = self._events.pop(handle), self._missed.pop(handle, None)
        if error:
            raise error
        return event

    def _await(self, handles: set[int], needed: int, timeout: float, is_patient: bool = False) -> None:
        timeout = seconds(timeout, "timeout")
        if needed or (self._unsent and not self._ended):
            self._advance(timeout, handles=frozenset(handles), needed=needed, is_patient=is_patient)
            left = handles & self._pending
            if len(handles) - len(left) < needed and (is_patient or not self._failed(handles)):
                raise WaitTimeout(sorted(left), timeout)

    def _own(self, handle: Any) -> EngineHandle:
        if not isinstance(handle, EngineHandle) or not (handle.end or handle in self._engines.running.values()):
            raise BadCall(f"{handle!r:.60} is not a handle that this run's start() gave.")
        return handle

    def _checked(self, built: Any) -> Upload:
        if not isinstance(built, Graph | Stream):
            raise BadCall(f"{built!r:.60} is not a Graph or a Stream.")
        image = built._image(self._loaded)
        for race in image.races() if isinstance(image, GraphImage) else ():
            self._report(("registers", race), Hazard("registers", race))
        return Upload(image)

    def _settle(self) -> None:
        """For a save."""
        if self._engines.running:
            raise KomorebiError("a graph or a stream is running. Wait for it, or cancel it, before the save.")
        if (self._unsent or not self._is_idle) and not self._advance(_SETTLING_SECONDS, until_idle=True).is_idle:
            raise WaitTimeout(sorted(self._pending), _SETTLING_SECONDS)
        # What it wrote is undefined, and the file would not say so.
        if error := self._untold_failure():
            raise error

    def _advance(self, timeout: float, **orders: Any) -> Reply:
        self._require_running()
        commands, self._unsent, began = self._unsent, [], time.perf_counter()
        try:
            reply: Reply = self._session._call(
                "advance", Orders(self._handles - len(commands) + 1, commands, timeout, **orders)
            )
        except KeyboardInterrupt:
            # The dispatcher may be in the middle of a command.
            self._end("aborted")
            raise
        self._measured += time.perf_counter() - began
        self._session._now, self._sequence, self._is_idle = reply.now, reply.sequence, reply.is_idle
        self._events |= {event.handle: event for event in reply.news.events}
        self._pending.difference_update([event.handle for event in reply.news.events])
        self._missed |= reply.news.missed
        self._engines.hear(reply.news.progress, reply.news.endings, reply.news.missed_by_engine)
        if reply.failure:
            self._end("trap" if isinstance(reply.failure, Crash) else "deadline")
        for key, hazard in reply.hazards:
            self._report(key, hazard)
        if isinstance(crash := reply.failure, Crash):
            ranks = f" (MPI rank {crash.ranks[0]})" * (self._session._link.world.size > 1)
            cores = f"cores {crash.cores[0]} to {crash.cores[-1]}" if len(crash.cores) > 1 else f"core {crash.cores[0]}"
            raise KernelFailed(f"kernel {crash.label} failed on {cores}{ranks}:", crash.cores, crash.trace)
        if crash:
            raise crash[1].error(crash[0])
        return reply

    def _report(self, key: tuple[str, ...], hazard: Hazard) -> None:
        if key not in self._hazards:
            self._hazards[key] = hazard
            if self._ended:
                self._ended[0]["hazards"].append(hazard._asdict())
            level, frame = 1, sys._getframe()
            while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
                level, frame = level + 1, frame.f_back
            warnings.warn(hazard.text, HazardWarning, stacklevel=level)

    def _require_running(self) -> None:
        if self._ended:
            raise CommandRejected(None, _EXITED, "the run has ended. Load the program again")

    def _after_stop(self, call: str) -> tuple[dict[str, Any], CoreStates, Trace]:
        if not self._ended:
            raise KomorebiError(f"run.{call}() is for after run.stop().")
        return self._ended

    def _states(self, first: int, count: int) -> CoreStates:
        raw = self._session._get(STATE_TABLE, np.empty((count, CORE_STATE.itemsize), np.uint8), first)
        return CoreStates(raw.view(CORE_STATE)[:, 0])

    def _end(self, error_name: str) -> None:
        if self._ended:
            return
        session, card = self._session, self._session._card
        session._run = None
        self._runs.loaded.remove(self)
        summary: Summary = session._call("summary")
        busy = 0 if summary.first_issued is None else max(summary.last_acknowledged - summary.first_issued, 0)
        assumed = [f"{card.name} has no dispatcher: its costs, and those of the cores' runtime, are blackhole's."]
        assumed += [
            f"{card.name} has no DRAM: tensors that are not sharded are in one like blackhole's."
        ] * session._has_used_dram
        result = {
            "program": self._loaded.name,
            "machine": card.name,
            "grid": list(session.grid),
            "ranks": session._link.world.size,
            "error_name": error_name,
            "commands": self._sequence - self._first_sequence,
            "timeouts": summary.timeouts,
            "modelled": {
                "microseconds": session._costs.microseconds(busy),
                "cycles": busy,
                "assumes": assumed * card.is_wafer,
            },
            "measured": {"seconds": self._measured},
            "hazards": [hazard._asdict() for hazard in self.hazards],
        }
        self._ended = result, self._states(0, self._loaded.cores), Trace(summary.trace)
        session._call("unload")
        self._runs.results.append(result)


def _overdue(handle: EngineHandle, timeout: float) -> EngineTimeout:
    return EngineTimeout(f"the {handle.kind} has not ended after {timeout:g} s of modelled time.")
