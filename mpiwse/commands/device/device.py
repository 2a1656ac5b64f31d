"""One rank's part of a session. The host link has every rank carry out each call."""

import pickle
import sys
from typing import Any, NamedTuple

import numpy as np

from mpiwse.commands.costs import Costs
from mpiwse.commands.device.dispatcher import Dispatcher, News
from mpiwse.commands.device.grid import STATE_TABLE, Crash, Grid
from mpiwse.commands.device.memory import Memory
from mpiwse.commands.engines.executors import executor_for
from mpiwse.commands.engines.images import Image
from mpiwse.commands.errors import ProgramError
from mpiwse.commands.formats import Array, Paging
from mpiwse.commands.loader import Command, Loaded
from mpiwse.commands.records import Hazard, Missed, Traced
from mpiwse.fabric.host import Demand, require_memory
from mpiwse.fabric.scatter import share_bytes
from mpiwse.fabric.world import World
from mpiwse.machine.card import Card

_SMALL_BYTES = 2**26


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


class Reply(NamedTuple):
    news: News
    # With a key that is the same for hazards that are alike.
    hazards: list[tuple[tuple[str, ...], Hazard]]
    is_in_time: bool
    is_idle: bool
    now: int
    sequence: int
    failure: Crash | tuple[int | None, Missed] | None


class Summary(NamedTuple):
    first_issued: int | None
    last_acknowledged: int
    timeouts: int
    trace: list[Traced]


class Device:
    def __init__(self, world: World, card: Card) -> None:
        self._world, self._costs, self._memory = world, Costs(card), Memory(world, card)
        self._grid: Grid
        self._dispatcher: Dispatcher

    def make(self, address: int, name: str, paging: Paging) -> None:
        shares = self._memory.shares(paging)
        if paging.pages * paging.page_bytes > _SMALL_BYTES:
            demands = self._world.gather_all(Demand.here(len(shares[self._world.rank]) * paging.page_bytes))
            with self._world.together():
                require_memory(demands, f"tensor {name!r}")
        self._memory.add(address, f"tensor {name!r}", paging)

    def free(self, address: int) -> None:
        del self._memory.tensors[address]

    def put(self, key: int | str, first: int, count: int, pages: Array | None = None) -> None:
        self._memory.table(key).scatter(first, count, pages)

    def get(self, key: int | str, first: int, count: int, pages: Array | None = None) -> None:
        if key == STATE_TABLE:
            self._grid.timeline.settle()
        self._memory.table(key).gather(first, count, pages)

    def load(
        self, path: list[str], now: int, sequence: int, shapes: dict[str, tuple[int, int]], packed: bytes = b""
    ) -> None:
        """`path` is the script's, from which a kernel's helpers may have to be imported."""
        packed = share_bytes(self._world, packed)
        sys.path += [folder for folder in path if folder not in sys.path]
        with self._world.together():
            try:
                loaded: Loaded = pickle.loads(packed)
            except Exception as error:
                raise ProgramError(f"rank {self._world.rank} cannot load the kernels: {error!r}.") from None
        self._memory.of_run, self._memory.run_shapes = {}, dict(shapes)
        self._grid = Grid(self._memory, self._costs, loaded)
        self._dispatcher = Dispatcher(self._grid, self._costs, loaded, now, sequence)

    def run_tables(self) -> dict[str, tuple[int, int]]:
        """Those that any rank has used."""
        names = {name for names in self._world.gather_all(list(self._memory.of_run)) for name in names}
        return {name: self._memory.run_shapes[name] for name in sorted(names)}

    def advance(self, orders: Orders) -> Reply:
        dispatcher, failure = self._dispatcher, None
        for handle, command in enumerate(orders.commands, orders.first_handle):
            dispatcher.submit(handle, command)
        if orders.start:
            dispatcher.engines[orders.start.engine] = executor_for(*orders.start, dispatcher)
        for engine in orders.cancel:
            dispatcher.engines[engine].cancel()
        is_in_time = False
        try:
            is_in_time = dispatcher.run(
                dispatcher.now + self._costs.of_seconds(orders.seconds), _Goal(orders, dispatcher)
            )
            # The machine goes on while the news travels to the host, and its next orders travel back.
            dispatcher.run(dispatcher.now + self._costs.host, lambda: False)
        except Crash as crash:
            failure = crash.with_traceback(None)
        news, dispatcher.news = dispatcher.news, News()
        times = dispatcher.now, dispatcher.sequence
        return Reply(news, self._hazards(), is_in_time, dispatcher.is_idle(), *times, failure or dispatcher.fatal)

    def busy(self, first: int, count: int) -> Array:
        """For each of these cores, whether it has a command to finish."""
        mine, room = self._memory.tiles.of(self._world.rank), self._memory.tiles.room(self._world.rank)
        here = slice(*(min(max(core, mine.start), mine.stop) - room.start for core in (first, first + count)))
        parts = self._world.gather_first(self._grid.timeline.busy(here, self._dispatcher.now))
        return np.concatenate([np.zeros(0, bool), *parts])

    def summary(self) -> Summary:
        dispatcher = self._dispatcher
        return Summary(
            dispatcher.first_issued, dispatcher.last_acknowledged, dispatcher.timeouts, list(dispatcher.trace)
        )

    def unload(self) -> None:
        self._memory.of_run, self._memory.run_shapes = {}, {}
        del self._grid, self._dispatcher

    def _hazards(self) -> list[tuple[tuple[str, ...], Hazard]]:
        found: list[Any] = [
            item for part in self._world.gather_first(self._grid.watch.take_found()) for item in part.items()
        ]
        return [(key, hazard) for key, (_, hazard) in sorted(found, key=lambda item: item[1])]


class _Goal:
    def __init__(self, orders: Orders, dispatcher: Dispatcher) -> None:
        self._orders, self._dispatcher, self._needed, self._seen = orders, dispatcher, orders.needed, 0

    def __call__(self) -> bool:
        orders, events = self._orders, self._dispatcher.news.events
        while self._seen < len(events):
            if (event := events[self._seen]).handle in orders.handles:
                self._needed = self._needed - 1 if event.kind == "done" or orders.is_patient else 0
            self._seen += 1
        if orders.until_idle:
            return self._dispatcher.is_idle()
        return self._needed <= 0 and orders.engine not in self._dispatcher.engines
