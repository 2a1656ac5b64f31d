"""The host's side of graphs and streams: uploads, what is running or kept, and their events."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mpiwse.commands.device.orders import Start
from mpiwse.commands.engines.executors import Ending, Issued, Progress
from mpiwse.commands.engines.graph import Graph
from mpiwse.commands.engines.images import GraphImage, Image
from mpiwse.commands.engines.stream import Stream
from mpiwse.commands.errors import NO_NODE, BadCall, EngineError, EngineRejected, KomorebiError, Reason
from mpiwse.commands.loader import Loaded
from mpiwse.commands.records import Missed

_MOST_KEPT = 8
# Kind: how many may run at once, and the reason for which one more is rejected.
_MOST_RUNNING = {"graph": (2, 6), "stream": (4, 5)}
_NOT_KEPT = 7
_LOW_24_BITS = 2**24 - 1


class Upload:
    def __init__(self, image: Image) -> None:
        self._image, self.req = image, image.req
        self.kind = "graph" if isinstance(image, GraphImage) else "stream"
        self.keep = isinstance(image, GraphImage) and image.keep


def upload_of(built: Any, loaded: Loaded) -> tuple[Upload, list[str]]:
    """With the races on its registers."""
    if not isinstance(built, Graph | Stream):
        raise BadCall(f"{built!r:.60} is not a Graph or a Stream.")
    image = built._image(loaded)
    return Upload(image), list(image.races()) if isinstance(image, GraphImage) else []


class EngineEvent(NamedTuple):
    # "event" and "round" have a `value`. "end" has a stream's `value`, or a graph's first two `registers`.
    kind: str
    value: int | None = None
    registers: tuple[int, int] | None = None
    # For "error".
    reason: int | None = None
    reason_name: str | None = None
    pc: int | None = None
    node: int | None = None


class HostfedResult(NamedTuple):
    status: str
    # The reason, and the node (0xFFFF for none) or the program counter.
    error: tuple[int, int] | None
    registers: list[int]
    runs: int
    commands: list[Issued]
    events: list[EngineEvent]


@dataclass(eq=False)
class EngineHandle:
    kind: str
    req: int
    upload: Upload
    events: list[EngineEvent] = field(default_factory=list)
    end: EngineEvent | None = None
    _number: int = field(default=0, repr=False)
    _is_hostfed: bool = field(default=False, repr=False)
    _error: EngineError | None = field(default=None, repr=False)
    _ending: Ending | None = field(default=None, repr=False)

    def _fail(self, reason: Reason, why: str, place: int | None) -> None:
        self._error = error = EngineError(reason, why, *((place, None) if self.kind == "graph" else (None, place)))
        self.end = EngineEvent("error", None, None, error.reason, error.reason_name, error.pc, error.node)
        self.events.append(self.end)

    def _as_hostfed(self) -> HostfedResult:
        assert self._ending is not None
        if self._error is None:
            return HostfedResult("ended", None, *self._ending, self.events)
        place = self._error.node if self.kind == "graph" else self._error.pc
        return HostfedResult(
            "error", (self._error.reason, NO_NODE if place is None else place), *self._ending, self.events
        )


class Engines:
    def __init__(self) -> None:
        self.uploads: set[Upload] = set()
        self.running: dict[int, EngineHandle] = {}
        self._kept: dict[int, Upload] = {}
        self._started = 0
        # By number: the first failure of each, and those of which the script has been told.
        self._failures: dict[int, KomorebiError] = {}
        self._told: set[int] = set()

    def start(
        self, upload: Any, bindings: Any, kept: bool | None, is_hostfed: bool
    ) -> tuple[EngineHandle, Start | None]:
        """No `Start` means that it has ended already."""
        registers = (upload if is_hostfed else self._own(upload))._image.first_registers(bindings)
        self._started += 1
        handle = EngineHandle(upload.kind, upload.req, upload, _number=self._started, _is_hostfed=is_hostfed)
        if not is_hostfed:
            self._require_room(upload)
            if kept and upload.kind == "stream":
                raise BadCall("only a graph can be kept.")
            upload.keep = upload.keep if kept is None else bool(kept)
            self._kept.pop(upload.req, None)
            if upload.keep and len(self._kept) == _MOST_KEPT:
                handle._fail(Reason.KEPT, f"{_MOST_KEPT} graphs are kept already. Release one.", None)
                self._note_failure(handle)
                return handle, None
            if upload.keep:
                self._kept[upload.req] = upload
        self.running[handle._number] = handle
        return handle, Start(handle._number, upload._image, registers, is_hostfed)

    def kept(self, req: int) -> Upload:
        if req not in self._kept or any(handle.upload is self._kept[req] for handle in self.running.values()):
            raise EngineRejected(None, _NOT_KEPT, f"no graph with req {req!r:.60} is kept and at rest")
        return self._kept[req]

    def release(self, upload: Any) -> None:
        if any(handle.upload is self._own(upload) for handle in self.running.values()):
            raise BadCall(f"this {upload.kind} is running. Wait for it, or cancel it.")
        self.uploads.remove(self._own(upload))
        self._kept = {req: kept for req, kept in self._kept.items() if kept is not upload}

    def hear(self, progress: list[Progress], endings: dict[int, Ending], missed: dict[int, Missed]) -> None:
        for number, kind, value, reason, place, why in progress:
            handle = self.running[number]
            if reason is not None:
                handle._fail(reason, str(why.error(None)) if isinstance(why, Missed) else why, place)
                self._note_failure(handle)
            elif kind == "end":
                registers = endings[number].registers
                first_two = (registers[0] & _LOW_24_BITS, registers[1]) if handle.kind == "graph" else None
                handle.end = EngineEvent(kind, value, first_two)
                handle.events.append(handle.end)
            else:
                handle.events.append(EngineEvent(kind, value))
        for number, ending in endings.items():
            self.running.pop(number)._ending = ending
        for number, timeout in missed.items():
            self._failures.setdefault(number, timeout.error(None))

    def number_if_running(self, handle: Any) -> int | None:
        if not isinstance(handle, EngineHandle) or not (handle.end or handle in self.running.values()):
            raise BadCall(f"{handle!r:.60} is not a handle that this run's start() gave.")
        return None if handle.end else handle._number

    def tell(self, handle: EngineHandle) -> EngineError | None:
        """Its error, of which the script then counts as told."""
        if handle._error:
            self._told.add(handle._number)
        return handle._error

    def hostfed_result(self, handle: EngineHandle) -> HostfedResult:
        self.tell(handle)
        return handle._as_hostfed()

    def untold_failure(self) -> KomorebiError | None:
        return next((error for number, error in self._failures.items() if number not in self._told), None)

    def _note_failure(self, handle: EngineHandle) -> None:
        if handle._error and handle._error.reason != Reason.CANCELLED:
            self._failures[handle._number] = handle._error

    def _own(self, upload: Any) -> Upload:
        if not isinstance(upload, Upload) or upload not in self.uploads:
            raise BadCall(f"{upload!r:.60} is not an upload of this run, or has been released. Use run.upload(graph).")
        return upload

    def _require_room(self, upload: Upload) -> None:
        running = [handle for handle in self.running.values() if not handle._is_hostfed]
        if any(handle.req == upload.req for handle in running) or self._kept.get(upload.req, upload) is not upload:
            raise BadCall(f"a graph or stream with req {upload.req} is running or kept. Give this one another req.")
        most, reason = _MOST_RUNNING[upload.kind]
        if sum(handle.kind == upload.kind for handle in running) == most:
            raise EngineRejected(None, reason, f"{most} {upload.kind}s are running, which is the most")
