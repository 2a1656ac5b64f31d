"""What the host sends to the dispatcher, and what it gets back."""

from typing import Any, NamedTuple

from mpiwse.commands.device.dispatcher import Fatal, News
from mpiwse.commands.engines.images import Image
from mpiwse.commands.errors import KernelFailed
from mpiwse.commands.loader import Command
from mpiwse.commands.records import Hazard, Traced, traced_from_json


class Start(NamedTuple):
    engine: int
    image: Image
    registers: list[int]
    is_hostfed: bool


class Orders(NamedTuple):
    """What the host sends, and then what it waits for, for at most `seconds`."""

    first_handle: int
    commands: list[Command]
    seconds: float
    start: Start | None = None
    cancel: tuple[int, ...] = ()
    # Until `needed` of these commands have their events, or (unless patient) one of them has failed.
    handles: frozenset[int] = frozenset()
    needed: int = 0
    is_patient: bool = False
    engine: int | None = None
    until_idle: bool = False


class Trap(NamedTuple):
    """A kernel's exception, on the cores from `first` to `last`. `rank` is None if there is only one."""

    label: str
    first: int
    last: int
    rank: int | None
    traceback: str

    def error(self) -> KernelFailed:
        cores = f"cores {self.first} to {self.last}" if self.last > self.first else f"core {self.first}"
        rank = "" if self.rank is None else f" (MPI rank {self.rank})"
        text = f"kernel {self.label} failed on {cores}{rank}:"
        return KernelFailed(text, range(self.first, self.last + 1), self.traceback)


class Reply(NamedTuple):
    news: News
    # With a key that is the same for hazards that are alike.
    hazards: list[tuple[tuple[str, ...], Hazard]]
    is_idle: bool
    now: int
    sequence: int
    trap: Trap | None
    fatal: Fatal | None

    @staticmethod
    def from_json(fields: list[Any]) -> "Reply":
        news, hazards, is_idle, now, sequence, trap, fatal = fields
        hazards = [(tuple(key), Hazard(*hazard)) for key, hazard in hazards]
        trap, fatal = trap and Trap(*trap), fatal and Fatal.from_json(fatal)
        return Reply(News.from_json(news), hazards, is_idle, now, sequence, trap, fatal)


class Summary(NamedTuple):
    first_issued: int | None
    last_acknowledged: int
    timeouts: int
    # Measured, of all its waits.
    seconds: float
    trace: list[Traced]
    max_busy: int | None = None

    @staticmethod
    def from_json(fields: list[Any]) -> "Summary":
        summary = Summary(*fields)
        return summary._replace(trace=[traced_from_json(each) for each in fields[4]])
