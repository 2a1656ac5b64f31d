"""When the devices of a host script are saved, and how they come back. Every rank has a keeper."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from functools import cache
from math import inf
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from mpiwse.common import stopping
from mpiwse.common.errors import Error, InputError
from mpiwse.common.version import __version__
from mpiwse.csl.device.snapshot import listed
from mpiwse.fabric.memory import TileArray
from mpiwse.fabric.world import World
from mpiwse.store import journal
from mpiwse.store.checkpoint import CSL_FORMAT, Checkpoint
from mpiwse.store.folder import CheckpointFolder, refusal_to_restart
from mpiwse.store.hdf5 import reason
from mpiwse.store.pieces import SpreadArray

# Between looks at a file, which may lie on a shared file system.
_REQUEST_SECONDS = 0.2


class Schedule(NamedTuple):
    folder: Path
    resume: bool = False
    every_seconds: float = inf
    # When to save and stop, by `time.time`; and a file that asks for it by appearing.
    stop_time: float = inf
    request: Path | None = None


class Wish(IntEnum):
    """Of one rank. The greatest is granted."""

    GO_ON = 0
    SAVE = 1
    OUT_OF_TIME = 2
    SIGNALLED = 3


class Halt(Error):
    """The script must end here, and must not catch it: it is saved, or it cannot be saved or resumed."""

    status = InputError.status
    on_all_ranks = True


class Saved(Halt):
    status = stopping.STOPPED_STATUS


class Kept(Protocol):
    """One rank's part of a device."""

    def snapshot(self) -> tuple[dict[str, SpreadArray], dict[str, Any]]: ...

    def restore(self, checkpoint: Checkpoint, prefix: str, state: dict[str, Any]) -> None: ...

    def counters(self) -> dict[str, Any]: ...


def text_table(world: World, values: list[Any]) -> SpreadArray:
    """A line of JSON for each value of each rank."""
    text = np.frombuffer("".join(f"{json.dumps(value)}\n" for value in values).encode(), np.uint8)
    return listed(world, np.uint8, len(text), [text])


@cache
def lowering() -> str:
    """A digest of all that gives the saved registers and program counters their meaning, or decides cycles."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for pattern in ("*.py", "syntax/*.*", "compiler/**/*.py", "library/**/*.csl", "core/*.py", "device/*.py"):
        for path in sorted(package.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()


@contextmanager
def _halting() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if error.on_all_ranks:
            raise Halt(str(error)) from None
        raise


class Keeper:
    """Its methods are collective, but for `wish` and `is_signalled`. Devices are numbered from 1."""

    # That of this process, from when it is made until it is closed.
    current: ClassVar["Keeper | None"] = None

    def __init__(self, world: World, schedule: Schedule) -> None:
        self._world, self._schedule, self._stack = world, schedule, ExitStack()
        self.parts: dict[int, Kept] = {}
        # The checkpoint that is yet to be restored, and what was found on the way to it.
        self.pending: Checkpoint | None = None
        self.notices: list[str] = []
        # Rank 0 alone keeps these up: the script's calls, the one under way, and what each device is.
        self.journal: journal.Journal | None = None
        self.call: dict[str, Any] = {}
        self.loads: dict[str, dict[str, Any]] = {}
        # By device: its counters, as of the last save or of its closing.
        self.figures: dict[str, dict[str, Any]] = {}
        self._saves, self.legs, self._has_moved = 0, 1, True
        self._save_time, self._look_time = time.monotonic() + schedule.every_seconds, 0.0
        with ExitStack() as stack, _halting():
            self._folder = stack.enter_context(CheckpointFolder(world, schedule.folder, CSL_FORMAT))
            self._find_start()
            self._stack = stack.pop_all()
        Keeper.current = self

    def _find_start(self) -> None:
        folder, sign = self._schedule.folder, self._folder.earlier_work()
        with self._world.together():
            if sign and not self._schedule.resume:
                raise refusal_to_restart(folder, sign)
        if sign:
            self.pending = self._folder.restore_newest(self._accept, self.notices.append)
            self._saves, self.legs = self.pending.step, self.pending.counters["legs"] + 1
            self.figures = dict(self.pending.result["figures"])
        with self._world.together():
            if self._world.rank == 0:
                try:
                    self.journal = journal.Journal(folder, self.pending.counters["journal"] if self.pending else [])
                except OSError as error:
                    raise InputError(f"--checkpoint {folder}: cannot be read: {reason(error)}.") from None

    def _accept(self, checkpoint: Checkpoint) -> dict[str, TileArray]:
        """It is checked whole now, since the script cannot go back once it has been answered from the journal."""
        if checkpoint.problem["lowering"] != lowering():
            raise InputError(
                f"{checkpoint.folder}: was saved by {checkpoint.creator}, which lowers or runs CSL otherwise than this "
                f"build of {__version__}. Resume it with the one that saved it. mpiwse inspect still reads it."
            )
        checkpoint.require_whole(self._world.rank, self._world.size)
        if self._world.rank == 0:
            journal.require_whole(self._schedule.folder, checkpoint.counters["journal"])
        return {}

    def adopt(self, number: int, part: Kept, size: int) -> None:
        """`size` is about what it adds to a checkpoint."""
        if not self.pending:
            with _halting():
                self._folder.require_room(size)
        self.parts[number] = part

    def drop(self, number: int) -> None:
        part = self.parts.pop(number, None)
        if part and not self.pending:
            self.figures[str(number)] = part.counters()

    def close(self) -> None:
        Keeper.current = None
        self.parts.clear()
        if self.journal:
            self.journal.close()
        self._stack.close()

    def is_signalled(self) -> bool:
        request = self._schedule.request
        if request and self._world.rank == 0 and time.monotonic() >= self._look_time:
            if request.exists():
                return True
            self._look_time = time.monotonic() + _REQUEST_SECONDS
        return stopping.received() is not None

    def wish(self) -> Wish:
        """Between two rounds. A leg always gets somewhere, however little time it has."""
        if not self._has_moved:
            self._has_moved = True
            return Wish.GO_ON
        if self.is_signalled():
            return Wish.SIGNALLED
        if self._world.rank == 0 and time.time() >= self._schedule.stop_time:
            return Wish.OUT_OF_TIME
        return Wish.SAVE if self._world.rank == 0 and time.monotonic() >= self._save_time else Wish.GO_ON

    def grant(self, wish: int) -> None:
        saved = self._save()
        if wish > Wish.SAVE:
            cause = "--max-time" if wish == Wish.OUT_OF_TIME else "a signal"
            raise Saved(f"stopped by {cause}, and saved in {saved}. To go on, run the same command with --resume.")

    def _save(self) -> Path:
        world, states = self._world, {}
        tables: dict[str, SpreadArray] = {}
        for number, part in self.parts.items():
            own, states[str(number)] = part.snapshot()
            tables |= {f"loads/{number}/{name}": table for name, table in own.items()}
            self.figures[str(number)] = part.counters()
        record = {
            "step": self._saves + 1,
            "problem": {"lowering": lowering(), "loads": self.loads},
            "counters": {"legs": self.legs, "journal": self.journal and self.journal.volumes},
            "result": {"call": self.call, "states": states, "figures": self.figures, "ranks": world.size},
        }
        sync: Callable[[], None] | None = self.journal.sync if self.journal else None
        with _halting():
            saved = self._folder.save(tables, record, sync)
        if self.journal:
            self.journal.tidy()
        self._saves, self._save_time = self._saves + 1, time.monotonic() + self._schedule.every_seconds
        return saved

    def restore(self) -> None:
        """Once the script has come to the saved point again."""
        checkpoint, self.pending, self._has_moved = self.pending, None, False
        assert checkpoint
        states = checkpoint.result["states"]
        self.parts = {number: part for number, part in self.parts.items() if str(number) in states}
        with _halting(), self._world.together():
            for number, part in self.parts.items():
                part.restore(checkpoint, f"loads/{number}/", states[str(number)])
        self._save_time = time.monotonic() + self._schedule.every_seconds
