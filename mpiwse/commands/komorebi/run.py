"""A loaded program, with Komorebi's calls and figures."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from mpiwse.commands import errors, records, run
from mpiwse.commands.errors import BadCall, CommandTimeout, EngineError
from mpiwse.commands.komorebi.errors import (
    BYTES,
    CHAINS,
    OVERLAYS,
    PROGRAMS,
    THREADS,
    EngineTimeout,
    Figures,
    Partial,
    refusal,
    require_unused,
)
from mpiwse.commands.komorebi.records import EngineEvent, Event, HostfedResult, Trace, state_of, with_roles
from mpiwse.commands.loader import Command
from mpiwse.commands.run_state import RunState
from mpiwse.commands.uploads import EngineHandle, Upload
from mpiwse.commands.words import seconds


class Run(run.Run, Partial):
    _refused: ClassVar = {
        "load": PROGRAMS,
        "add": OVERLAYS,
        "addon": OVERLAYS,
        "chain": CHAINS,
        "thread_result": THREADS,
    }

    def __init__(self, state: RunState, mhz: float) -> None:
        super().__init__(state)
        self.cores = self.ranks = state.loaded.cores
        # Measured: in submits, in waits, and in the emulation itself, which is a part of the waits.
        self.submit_s = self.wait_s = self.native_s = 0.0
        self.drain_given_up = 0
        # A late kernel can always be stopped here, so no core is ever reset.
        self.recoveries: list[dict[str, Any]] = []
        self.recovery_refused = None
        self._mhz = mhz
        self._groups: dict[int, tuple[int | None, int]] = {}
        self._heard: dict[int, str] = {}
        self._engine_handles: list[EngineHandle] = []
        # Handles and sequence numbers go in step, up to the first command that another may overtake.
        self._sequence_lead = state.sequence - self._submissions.last_handle
        self._in_step_below = float("inf")

    @property
    def stopped(self) -> bool:
        return self._state.ended is not None

    def submit(self, *command: Any, cluster: int | None = None, **options: Any) -> int:
        require_unused("run.submit", THREADS, cluster=cluster)
        with self._timing("submit_s"):
            return super().submit(*command, **options)

    def submit_many(self, *commands: Any, **options: Any) -> range:
        with self._timing("submit_s"):
            return super().submit_many(*commands, **options)

    def wait(self, handles: Any, timeout: float = 10.0) -> Any:
        with self._timing("wait_s"):
            events: Any = super().wait(handles, timeout)
        return [Event(*event) for event in events] if isinstance(events, list) else Event(*events)

    def wait_any(self, handles: Iterable[int], timeout: float = 10.0) -> Event:
        with self._timing("wait_s"):
            return Event(*super().wait_any(handles, timeout))

    def drain(self, timeout: float = 10.0) -> int:
        pending = set(self._submissions.pending)
        with self._timing("wait_s"):
            count = super().drain(timeout)
        self.drain_given_up = sum(self._heard[handle] == "timeout" for handle in pending)
        return count

    def event(self, handle: int) -> Event | None:
        event = super().event(handle)
        return event and Event(*event)

    def given_up(self, handle: int) -> CommandTimeout | None:
        event = self.event(handle)
        error = self._submissions._error(handle) if event and event.kind == "timeout" else None
        return _with_plain_cores(error) if isinstance(error, CommandTimeout) else None

    def forget(self, handles: int | Iterable[int]) -> None:
        """A failure that the script has not seen stays, for the stop to raise."""
        for handle in handles if isinstance(handles, Iterable) else [handles]:
            if self._heard.get(handle) == "done" or handle in self._submissions.told:
                self._submissions.events.pop(handle, None)

    def group(self, handle: int) -> tuple[int | None, int]:
        if handle not in self._groups:
            raise BadCall(f"handle {handle!r:.60} was never given out.")
        return self._groups[handle]

    def sequence(self, handle: int) -> int | None:
        if self._heard.get(handle, "rejected") == "rejected":
            return None
        if handle < self._in_step_below:
            return handle + self._sequence_lead
        if not (self.stopped and self._loaded.trace):
            raise BadCall(
                f"command {handle} ran beside queued commands, graphs or streams. Its sequence number is known only "
                "after the stop of a run that was loaded with trace=."
            )
        return super().trace().command(handle).sequence

    def upload(self, stream_or_graph: Any, kind: str | None = None) -> Upload:
        if isinstance(stream_or_graph, bytes | bytearray):
            raise refusal("run.upload", BYTES)
        return super().upload(stream_or_graph)

    def start(self, upload: Upload, bindings: Any = (), kept: bool | None = None, timeout: float = 10) -> EngineHandle:
        self._end_of_order()
        with self._calling(timeout):
            self._engine_handles.append(handle := super().start(upload, bindings, kept))
        return handle

    def restart(self, req: int, bindings: Any = (), timeout: float = 10.0) -> EngineHandle:
        return self.start(self._engines.kept(req), bindings, timeout=timeout)

    def cancel(self, handle: EngineHandle, timeout: float = 10.0) -> None:
        with self._calling(timeout):
            super().cancel(handle)

    def release(self, upload: Upload, timeout: float = 10.0) -> None:
        with self._calling(timeout):
            super().release(upload)

    def wait_engine(self, handle: EngineHandle, timeout: float = 10.0) -> EngineEvent:
        with self._calling(timeout, handle):
            return EngineEvent(*super().wait_engine(handle, timeout))

    def run_hostfed(self, graph: Any, bindings: Any = None, timeout: float = 10.0) -> HostfedResult:
        self._end_of_order()
        with self._calling(timeout):
            return HostfedResult(*super().run_hostfed(graph, bindings, timeout))

    def inspect(self, group: tuple[int, int] | None = None, timeout: float = 10.0) -> list[dict[str, Any]]:
        with self._calling(timeout):
            return [self._state_of(core | {"read": True, "reset": False}) for core in super().inspect(group)]

    def stop(self, timeout: float = 10.0) -> dict[str, Any]:
        with self._calling(timeout):
            return super().stop(timeout)

    def abort(self) -> None:
        self._state.end("aborted")

    def result(self) -> dict[str, Any]:
        self._hear()
        result, exits = super().result(), int(self._has_exited)
        max_busy = self._after_stop("result").max_busy
        return Figures(
            result if max_busy is None else result | {"max_busy": max_busy},
            commands=result["commands"] + exits,
            events=len(self._heard) + sum(len(handle.events) for handle in self._engine_handles) + exits,
            rejected=sum(kind == "rejected" for kind in self._heard.values()),
            abandoned=len(self._submissions.pending),
            last=round(result["modelled"]["microseconds"] * records.TICKS_PER_MICROSECOND),
        )

    def state(self) -> list[dict[str, Any]]:
        states = self._after_stop("state").states
        return [self._state_of(core, states.counts(core["core"])) for core in states]

    def trace(self) -> Any:
        trace = super().trace()
        self._hear()
        issued = {handle for handle, kind in self._heard.items() if kind != "rejected"}
        return Trace(trace, issued, self._loaded.trace, self._mhz) if self._loaded.trace else None

    @property
    def _has_exited(self) -> bool:
        """Whether the cores were sent EXIT, which Komorebi counts as a command."""
        return self._state.ended is not None and self._state.ended.result["error_name"] == "none"

    def _state_of(self, core: dict[str, Any], counts: Any = None) -> Figures:
        return state_of(core, self.stopped, self._has_exited, self._loaded.dynamic is not None, counts)

    def _queue(self, commands: list[Command]) -> range:
        if any(command.first is None for command in commands):
            self._end_of_order()
        handles = super()._queue(commands)
        self._groups.update(zip(handles, ((command.first, command.cores) for command in commands), strict=True))
        return handles

    def _await(self, handles: set[int], needed: int, timeout: float, is_patient: bool = False) -> None:
        with self._timing("native_s"), self._calling(timeout):
            super()._await(handles, needed, timeout, is_patient)

    def _end_of_order(self) -> None:
        first_open = min(self._submissions.pending, default=self._submissions.last_handle + 1)
        self._in_step_below = min(self._in_step_below, first_open)

    def _hear(self) -> None:
        """Notes the new events, before a wait forgets them. They are the last of their dict."""
        for handle in reversed(self._submissions.events):
            if handle in self._heard:
                break
            event = self._submissions.events[handle]
            self._heard[handle] = event.kind
            if event.kind == "done":
                self._groups[handle] = event.auxiliary, self._groups[handle][1]

    @contextmanager
    def _calling(self, timeout: float, engine: EngineHandle | None = None) -> Iterator[None]:
        """Around each call that lets the machine run."""
        seconds(timeout, "timeout")
        try:
            yield
        except CommandTimeout as error:
            _with_plain_cores(error)
            raise
        except EngineError as error:
            vars(error).update(handle=engine, event=engine and engine.end)
            raise
        except errors.EngineTimeout as error:
            raise EngineTimeout(str(error), engine) from None
        finally:
            self._hear()

    @contextmanager
    def _timing(self, figure: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        except CommandTimeout as error:
            _with_plain_cores(error)
            raise
        finally:
            vars(self)[figure] += time.perf_counter() - began


def _with_plain_cores(error: CommandTimeout) -> CommandTimeout:
    """Scripts write them as JSON."""
    error.cores = [with_roles(core) for core in error.cores]
    vars(error)["recovered"] = []
    return error
