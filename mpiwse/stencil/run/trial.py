"""Times a few passes of one rank's tile on this computer, with its messages noted in place of being sent."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from math import prod
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from mpiwse.fabric.host import Supply
from mpiwse.fabric.messages import Message, Tag
from mpiwse.fabric.tiling import Pair, Tiling
from mpiwse.fabric.world import Op, Pending, World
from mpiwse.stencil.engines import EngineEntry
from mpiwse.stencil.engines.arrangement import Arrangement, arrange
from mpiwse.stencil.engines.execution import Execution
from mpiwse.stencil.initial import fill_default
from mpiwse.stencil.plan.plan import Loop, Operation, Plan

# Several times the cache that a core has, so any larger tile runs at much the same rate.
MOST_BYTES = 256 * 2**20
# Of an inner loop: two of the deepest passes.
_MOST_TURNS = 24
# These also compute and send what never changes, and fill the cache.
_COLD_PASSES = 2
# The others go on until there are enough of both, or the most of either.
_ENOUGH_PASSES, _ENOUGH_SECONDS = 3, 0.25
_MOST_PASSES, _MOST_SECONDS = 200, 2

# A "link" takes over a reduction from the tile before this one.
Kind = Literal["start", "wait", "link", "other"]


class Exchange(NamedTuple):
    """Each message as the other tile's offset, and its bytes."""

    sends: tuple[tuple[Pair, float], ...] = ()
    receives: tuple[tuple[Pair, float], ...] = ()


class Call(NamedTuple):
    """A call of MPI, and the CPU time since the one before it. One exchange is under way at a time."""

    after_seconds: float
    kind: Kind
    exchange: Exchange = Exchange()


class Pass(NamedTuple):
    steps: int
    calls: list[Call]
    # The share of its time that went into packing and unpacking.
    packing: float

    @property
    def seconds(self) -> float:
        return sum(call.after_seconds for call in self.calls)


def small_enough(
    lowered: Plan, tiling: Tiling, arranged: Arrangement, supply: Supply, engine: EngineEntry
) -> tuple[Tiling, Arrangement]:
    """The run's own, unless a tile holds too much: then its sides are halved."""
    most = MOST_BYTES if supply.memory_bytes > 2 * MOST_BYTES else MOST_BYTES // 8
    while (held := sum(layout.most_bytes for layout in arranged.layouts.values())) > most and _area(tiling) > 1:
        wanted = max(_area(tiling) * most // held, 1)
        while _area(tiling) > wanted:
            (x, y), (width, height) = tiling.tiles, tiling.extent
            halved = (min(2 * x, width), y) if tiling.widest(0) >= tiling.widest(1) else (x, min(2 * y, height))
            tiling = Tiling(tiling.extent, halved)
        arranged = arrange(lowered, tiling, supply, fuses=engine.fuses)
    return tiling, arranged


def _area(tiling: Tiling) -> int:
    return prod(map(tiling.widest, (0, 1)))


def with_short_loops(arranged: Arrangement) -> Arrangement:
    """A loop that ends on a condition takes one turn."""

    def shortened(op: Operation) -> Operation:
        if not isinstance(op, Loop):
            return op
        count = min(op.count, 1 if op.while_flag else _MOST_TURNS)
        return replace(op, body=tuple(map(shortened, op.body)), count=count, while_flag=None)

    return arranged._replace(plan=replace(arranged.plan, step=tuple(map(shortened, arranged.plan.step))))


def time_a_pass(tiling: Tiling, place: Pair, arranged: Arrangement, engine: EngineEntry) -> Pass:
    """The median pass of the real kernels, on noise. It is timed by the CPU, since a login node has other work."""
    plan, blocking, layouts = arranged
    recorder = _Recorder(tiling, place)
    with closing(Execution(plan, recorder, layouts, blocking, engine.load()(plan, layouts, blocking))) as execution:
        for name, array in execution.named_arrays().items():
            fill_default(array, name)
        # The series of points have no rows beyond the program's own steps.
        steps = min(blocking.steps, plan.program.steps)
        stop = plan.program.steps // steps * steps
        execution.plan_ahead(stop)
        passes: list[Pass] = []
        while not _are_enough(passes):
            if execution.step == stop:
                execution.start_at(0)
            execution.exchange_seconds, began = 0.0, time.perf_counter()
            recorder.begin()
            execution.advance(stop)
            recorder.note("other")
            passes.append(Pass(steps, recorder.calls, execution.exchange_seconds / (time.perf_counter() - began)))
    warm = sorted(passes[_COLD_PASSES:] or passes[-1:], key=lambda each: each.seconds)
    return warm[len(warm) // 2]._replace(packing=sorted(each.packing for each in warm)[len(warm) // 2])


def _are_enough(passes: Sequence[Pass]) -> bool:
    seconds = [each.seconds for each in passes]
    if len(passes) >= _MOST_PASSES or sum(seconds) >= _MOST_SECONDS:
        return True
    return len(warm := seconds[_COLD_PASSES:]) >= _ENOUGH_PASSES and sum(warm) >= _ENOUGH_SECONDS


class _Recorder(World):
    """One rank of many, whose messages go nowhere."""

    def __init__(self, tiling: Tiling, place: Pair) -> None:
        super().__init__()
        self.rank, self.size, self._tiling, self._place = tiling.rank_at(place), tiling.count, tiling, place
        self.begin()

    def begin(self) -> None:
        self.calls: list[Call] = []
        self._since = time.thread_time()

    def note(self, kind: Kind, *messages: Sequence[Message]) -> None:
        seconds = time.thread_time() - self._since
        self.calls.append(Call(seconds, kind, Exchange(*map(self._described, messages))))
        self._since = time.thread_time()

    def _described(self, messages: Sequence[Message]) -> tuple[tuple[Pair, float], ...]:
        places = filter(None, (self._tiling.place_of(rank) for rank, _ in messages))
        offsets = ((x - self._place[0], y - self._place[1]) for x, y in places)
        return tuple(zip(offsets, (data.nbytes for _, data in messages), strict=True))

    def start_exchange(self, sends: Sequence[Message], receives: Sequence[Message], tag: Tag = Tag.EXCHANGE) -> Pending:
        if tag == Tag.FOLD:
            self.note("link" if receives else "other")
        elif sends or receives:
            self.note("start", sends, receives)
            return _Noted(self)
        return Pending(self)

    def start_reduce(self, row: NDArray[Any], op: Op) -> Pending:
        self.note("other")
        return Pending(self)

    def broadcast(self, data: NDArray[Any], root: int = 0) -> None:
        self.note("other")


class _Noted(Pending):
    def __init__(self, recorder: _Recorder) -> None:
        super().__init__(recorder)
        self._recorder = recorder

    def wait(self, nap: object = None) -> None:
        self._recorder.note("wait")
