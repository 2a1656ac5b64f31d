"""One rank's part of a session. The host link has every rank carry out each call but a wait, which is rank 0's."""

import pickle
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mpiwse.commands.costs import Costs
from mpiwse.commands.cpp_loader import EXIT, START, LoadedCpp
from mpiwse.commands.device import snapshot
from mpiwse.commands.device.cpp_kernels import CppKernels
from mpiwse.commands.device.dispatcher import Dispatcher
from mpiwse.commands.device.grid import STATE_TABLE, Grid
from mpiwse.commands.device.issuer import Crash, Issuer
from mpiwse.commands.device.kernels import run_python_kernel
from mpiwse.commands.device.memory import Memory
from mpiwse.commands.device.orders import Orders, Reply, Summary, Trap
from mpiwse.commands.device.watch import in_order
from mpiwse.commands.engines.executors import executor_for
from mpiwse.commands.errors import ProgramError
from mpiwse.commands.fingerprint import fingerprint
from mpiwse.commands.formats import Array, Paging
from mpiwse.commands.loader import Loaded
from mpiwse.fabric.host import require_memory_on
from mpiwse.fabric.world import World
from mpiwse.machine.card import Card
from mpiwse.runtime.checkpoints import Halt, Saves
from mpiwse.store.checkpoint import Checkpoint
from mpiwse.store.pieces import Arrays

_SMALL_BYTES = 2**26
# Rank 0 looks whether to save after each command, and otherwise after so many of the dispatcher's passes.
_QUIET_PASSES = 256
# In a wait, it asks the others this often, since a signal may have reached only some of them.
_ASKING_SECONDS = 0.25

# Calls a method of the device on every rank.
Everywhere = Callable[..., Any]


class Device:
    """With checkpoints, it saves as a call begins, or between two of the dispatcher's passes."""

    def __init__(self, world: World, saves: Saves, card: Card) -> None:
        self._world, self._saves, self._costs, self._memory = world, saves, Costs(card), Memory(world, card)
        self._program: Loaded
        self._grid: Grid
        # Only on rank 0.
        self._dispatcher: Dispatcher | None = None
        self._cpp: CppKernels | None = None
        self._is_loaded = self._has_started = False
        # In a wait: the cycle at which its stage ends, and whether that is the second, the round trip to the host.
        self._stage: tuple[int, bool] | None = None
        # The run's measured seconds up to `_since`, which only rank 0 knows.
        self._seconds = self._since = 0.0
        # With checkpoints: the program's digest, and the sequence numbers at the load and at which to check it next.
        self._digest: str | None = None
        self._first_sequence = self._next_check = 0
        self._asked_sequence = self._quiet_passes = 0
        self._next_asking = 0.0

    def obey(self, method: str, *arguments: Any, **only_here: Any) -> Any:
        """A call that is journalled."""
        if self._saves.saved_state is None:
            self.save(self.due())
        else:
            self.resume()
        return getattr(self, method)(*arguments, **only_here)

    def due(self) -> int:
        return self._saves.due()

    def save(self, due: int) -> None:
        if due:
            if self._stage:
                self._seconds += time.perf_counter() - self._since
            self._saves.save(due)
            self._since = time.perf_counter()

    def resume(self) -> None:
        self._saves.restore()
        self._since = time.perf_counter()

    def make(self, address: int, name: str, paging: Paging) -> None:
        self._require_memory([paging], f"tensor {name!r}")
        if self._saves.are_kept:
            pagings = [paging, *(tensor.paging for tensor in self._memory.tensors.values())]
            if (size := sum(each.pages * each.page_bytes for each in pagings)) > _SMALL_BYTES:
                self._saves.require_room(size)
        self._memory.add(address, f"tensor {name!r}", paging)
        if self._cpp:
            self._cpp.store(address)

    def free(self, address: int) -> None:
        del self._memory.tensors[address]
        if self._cpp:
            self._cpp.store(address)

    def put(self, key: int | str, first: int, count: int, pages: Array | None = None) -> None:
        if self._cpp:
            self._cpp.fetch(key, slice(first, first + count))
        self._memory.table(key).scatter(first, count, pages)
        if self._cpp:
            self._cpp.store(key, slice(first, first + count))

    def get(self, key: int | str, first: int, count: int, pages: Array | None = None) -> None:
        if key == STATE_TABLE:
            self._settle()
        if self._cpp:
            self._cpp.fetch(key, slice(first, first + count))
        self._memory.table(key).gather(first, count, pages)

    def take_program(self, path: list[str], argv: list[str], packed: bytes = b"") -> tuple[str | None, bool]:
        """Gives its digest if there are checkpoints, and whether all ranks have the same.

        `path` and `argv` are the script's. A kernel's helpers may lie on the one, and read the other.
        """
        packed = self._world.from_first(packed)
        sys.path += [folder for folder in path if folder not in sys.path]
        sys.argv[:] = argv
        with self._world.together():
            try:
                self._program = pickle.loads(packed)
            except Exception as error:
                raise ProgramError(f"rank {self._world.rank} cannot load the kernels: {error!r}.") from None
            digest = fingerprint(self._program) if self._saves.are_kept or self._world.size > 1 else None
        self._digest = digest if self._saves.are_kept else None
        return self._digest, not self._world.any(digest != self._world.from_first(digest))

    def start(self, now: int, sequence: int, shapes: dict[str, tuple[int, int]]) -> None:
        """A run of the program that it was last given."""
        self._memory.of_run, self._memory.run_shapes = {}, dict(shapes)
        if isinstance(self._program, LoadedCpp):
            with self._world.together():
                self._cpp = CppKernels(self._memory, self._costs, self._program)
        self._grid = Grid(self._memory, self._costs, self._program, self._cpp.run if self._cpp else run_python_kernel)
        if self._world.rank == 0:
            self._dispatcher = Dispatcher(Issuer(self._grid), self._costs, self._program, now, sequence)
        self._is_loaded, self._has_started, self._seconds = True, False, 0.0
        self._first_sequence, self._next_check = sequence, sequence + 1

    def run_tables(self) -> dict[str, tuple[int, int]]:
        self._settle()
        return self._memory.used_tables()

    def advance(self, orders: Orders, everywhere: Everywhere, began: float) -> Reply:
        """On rank 0 alone. `began` is when the host made the call."""
        if self._saves.saved_state is not None:
            everywhere("resume")
        elif self._saves.are_kept:
            self._save_if_due(everywhere)
        dispatcher, trap = self._dispatcher, None
        assert dispatcher
        run = partial(self._run, dispatcher, everywhere)
        self._since = max(self._since, began)
        if not self._stage:
            _take(orders, dispatcher)
            self._stage = dispatcher.now + self._costs.of_seconds(orders.seconds), False
        try:
            if self._cpp and not self._has_started:
                self._has_started = True
                dispatcher.run_on_all(START, "start-up")
            if not self._stage[1]:
                run(self._stage[0], _Goal(orders, dispatcher))
                if self._cpp and orders.until_idle and dispatcher.is_idle() and not dispatcher.fatal:
                    dispatcher.run_on_all(EXIT, "exit")
                # The machine goes on while the news travels to the host, and its next orders travel back.
                self._stage = dispatcher.now + self._costs.host, True
            run(self._stage[0], _never)
        except Crash as crash:
            rank = crash.rank if self._world.size > 1 else None
            trap = Trap(crash.label, crash.cores[0], crash.cores[-1], rank, crash.trace)
        finally:
            self._stage = None
        news, hazards = (
            dispatcher.take_news(),
            [(key, hazard) for key, (_, hazard) in in_order(dispatcher.issuer.found)],
        )
        dispatcher.issuer.found = {}
        self._seconds += time.perf_counter() - self._since
        return Reply(news, hazards, dispatcher.is_idle(), dispatcher.now, dispatcher.sequence, trap, dispatcher.fatal)

    def busy(self, first: int, count: int) -> Array:
        """For each of these cores, whether it has a command to finish."""
        self._settle()
        now = self._world.largest(self._dispatcher.now if self._dispatcher else 0)
        parts = self._world.gather_first(self._grid.busy(range(first, first + count), now))
        return np.concatenate([np.zeros(0, bool), *parts])

    def summary(self) -> Summary | None:
        if not (dispatcher := self._dispatcher):
            return None
        times = dispatcher.first_issued, dispatcher.last_acknowledged
        return Summary(*times, dispatcher.timeouts, self._seconds, list(dispatcher.trace), dispatcher.max_busy)

    def unload(self) -> None:
        if self._saves.are_kept:
            self.require_unchanged_kernels()
        if self._cpp:
            self._cpp.close()
        self._memory.of_run, self._memory.run_shapes = {}, {}
        self._is_loaded, self._dispatcher, self._cpp = False, None, None
        self._grid.mail.close()
        del self._program, self._grid

    def snapshot(self) -> tuple[Arrays, dict[str, Any]]:
        arrays, tensors = snapshot.save_tensors(self._memory)
        if not self._is_loaded:
            return arrays, {"tensors": tensors, "run": None}
        self.require_unchanged_kernels()
        self._settle()
        more, run = snapshot.save_run(self._memory, self._grid, self._dispatcher)
        return arrays | more, {"tensors": tensors, "run": run | {"wait": self._stage, "seconds": self._seconds}}

    def restore(self, checkpoint: Checkpoint, prefix: str, state: dict[str, Any]) -> None:
        self._require_memory([Paging.from_json(entry) for entry in state["tensors"]], "The saved session")
        snapshot.restore_tensors(self._memory, checkpoint, prefix, state["tensors"])
        if run := state["run"]:
            self.start(0, 0, {name: tuple(shape) for name, shape in run["shapes"].items()})
            snapshot.restore_run(self._memory, self._grid, self._dispatcher, checkpoint, prefix, run)
            self._stage, self._seconds = run["wait"] and tuple(run["wait"]), run["seconds"]

    def counters(self) -> dict[str, Any]:
        """The journal has each run's."""
        return {}

    def require_unchanged_kernels(self) -> None:
        if self._world.any(fingerprint(self._program) != self._digest):
            raise Halt(
                f"--checkpoint cannot save program {self._program.name!r}: a value that its kernels use from outside "
                "has changed since the load, as a list, a counter or a random generator would. A checkpoint holds "
                "only the machine. Keep such a value in a tensor, or make it inside the kernel."
            )

    def _require_memory(self, pagings: list[Paging], what: str) -> None:
        if sum(paging.pages * paging.page_bytes for paging in pagings) > _SMALL_BYTES:
            own = sum(len(self._memory.share_of(paging, self._world.rank)) * paging.page_bytes for paging in pagings)
            require_memory_on(self._world, own, what)

    def _settle(self) -> None:
        """Collective. Brings each core's time and count of commands up to date."""
        nops = self._dispatcher.issuer.nops if self._dispatcher else None
        self._grid.credit(self._world.from_first(nops.take_credits(range(self._program.cores)) if nops else []))
        self._grid.timeline.settle()

    def _run(self, dispatcher: Dispatcher, everywhere: Everywhere, limit: int, is_done: Callable[[], bool]) -> None:
        def between_passes() -> bool:
            self._between_passes(dispatcher.sequence, everywhere)
            return is_done()

        dispatcher.run(limit, between_passes if self._digest else is_done)

    def _between_passes(self, sequence: int, everywhere: Everywhere) -> None:
        self._quiet_passes += 1
        if sequence != self._asked_sequence or self._quiet_passes >= _QUIET_PASSES:
            self._asked_sequence, self._quiet_passes = sequence, 0
            # Ever less often, so that the user hears of it long before the first save, and at little cost.
            if sequence >= self._next_check and self._saves.are_kept:
                self._next_check = sequence + 7 * (sequence - self._first_sequence)
                everywhere("require_unchanged_kernels")
            self._save_if_due(everywhere)

    def _save_if_due(self, everywhere: Everywhere) -> None:
        if self._world.size > 1 and time.monotonic() >= self._next_asking:
            due = everywhere("due")
            self._next_asking = time.monotonic() + _ASKING_SECONDS
        else:
            due = self._saves.due_here()
        if due:
            everywhere("save", due)


def _take(orders: Orders, dispatcher: Dispatcher) -> None:
    for handle, command in enumerate(orders.commands, orders.first_handle):
        dispatcher.submit(handle, command)
    if orders.start:
        dispatcher.engines[orders.start.engine] = executor_for(*orders.start, dispatcher)
    for engine in orders.cancel:
        dispatcher.engines[engine].cancel()


def _never() -> bool:
    return False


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
