"""Runs one command on the cores, and says when it will complete.

A kernel runs whole as soon as its command is issued. Each core takes its commands in that order too, so only commands
that race for a page can tell, and `watch.py` reports those.
"""

import traceback
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpiwse.commands.costs import Costs
from mpiwse.commands.device import pages
from mpiwse.commands.device.cores import Cores
from mpiwse.commands.device.handover import hand_over
from mpiwse.commands.device.lanes import NEVER, Lanes, Tile, lane_shape
from mpiwse.commands.device.memory import Memory
from mpiwse.commands.device.steps import Abandoned, Steps
from mpiwse.commands.device.timeline import Even, Timeline
from mpiwse.commands.device.watch import Span, Watch
from mpiwse.commands.errors import BadCall
from mpiwse.commands.formats import Array
from mpiwse.commands.loader import Command, Loaded
from mpiwse.commands.records import CORE_STATE, states_from_json
from mpiwse.commands.words import MASK

STATE_TABLE = "cores"
_PACKAGE = str(Path(__file__).parents[1])


class Outcome(NamedTuple):
    """Times are cycles. For a command that misses its deadline, `completed` is the deadline."""

    first_taken: int
    last_taken: int
    last_finished: int
    completed: int
    result: int
    span: Span | None
    # If it misses its deadline: the cores that do not report, and what more is known. Only rank 0 has them all.
    silent: tuple[Array, list[str]] | None

    @staticmethod
    def from_json(fields: list[Any]) -> "Outcome":
        *numbers, span, silent = fields
        return Outcome._make((*numbers, span and Span(*span), silent and (states_from_json(silent[0]), silent[1])))


class Crash(Exception):
    """A kernel's exception, on every rank."""

    def __init__(self, label: str, cores: range, ranks: list[int], trace: str) -> None:
        super().__init__(label, cores, ranks, trace)
        self.label, self.cores, self.ranks, self.trace = label, cores, ranks, trace


class Grid:
    def __init__(self, memory: Memory, costs: Costs, loaded: Loaded) -> None:
        self._world, self._costs, self._loaded = memory.world, costs, loaded
        self.watch = Watch()
        self._steps = Steps(memory.world, memory.tiles, self.watch, partial(pages.serve, memory, self.watch))
        self._tile = Tile(memory, costs, loaded, self.watch, self._steps)
        memory.run_shapes |= {STATE_TABLE: (1, CORE_STATE.itemsize), pages.PORTS_TABLE: (pages.PORTS, pages.PORT_BYTES)}
        memory.run_shapes |= {pages.buffer_table(b.index): (b.pages, b.page_bytes) for b in loaded.buffers.values()}
        self.state = memory.by_core(STATE_TABLE, CORE_STATE)[:, 0, 0]
        self.state["core"] = cores = np.arange(self._tile.room.start, self._tile.room.stop)
        # The dispatcher is taken to be beside core 0.
        self.timeline = Timeline(costs.between(0, cores), self.state["commands"])
        self.dram_free = 0

    def execute(self, command: Command, label: str, issued: int, deadline: int, flying: list[Span]) -> Outcome:
        """Collective. `flying` has the other commands in flight."""
        assert command.first is not None
        loaded, costs, memory = self._loaded, self._costs, self._tile.memory
        counters = loaded.dynamic.counters if loaded.dynamic and loaded.is_dynamic(command.handler) else 0
        group = range(command.first, command.first + command.cores - counters)
        if command.handler and (move := memory.tiles.make_uneven(group)):
            hand_over(move, memory, self.timeline, self.watch)
        mine = memory.tiles.of(self._world.rank)
        held = range(max(group.start, mine.start), min(group.stop, mine.stop))
        self._steps.holders = memory.tiles.holders(group.start, len(group))
        if command.handler:
            self.watch.begin(loaded.name_of(command.handler), label, flying)

        lanes, summary, failure = None, [0], None
        if held:
            here = slice(held.start - self._tile.room.start, held.stop - self._tile.room.start)
            start = self.timeline.start(here, issued)
            if isinstance(start, Even):
                taken = start.time + start.nearest, start.time + start.farthest
                clock = partial(np.add, self.timeline.reach[here], start.time + costs.command)
            else:
                taken, clock = (int(start.min()), int(start.max())), partial(np.add, start, costs.command)
            lanes = Lanes(self._tile, command, group, held, clock, deadline)
            if taken[1] > deadline:
                lanes.give_up(np.flatnonzero(lanes.clock - costs.command > deadline), "deadline", "next")
            result, failure = self._run_kernel(lanes) if command.handler else (0, None)
            summary = [*taken, *self._report(lanes, start), result, lanes.read_bytes, lanes.written_bytes]
        has_failed, summaries = self._steps.finish(failure is not None, summary)
        if has_failed:
            raise self._crash(label, held, failure)

        first, last, finished, completed, results, read, written, *_ = zip(*summaries, strict=True)
        done = max(completed)
        if any(read) or any(written):
            done = max(done, self._share_dram(issued, min(first), deadline, sum(read), sum(written)))
        span = self.watch.span() if command.handler else None
        silent = self._silent(lanes, done > max(completed)) if done > deadline else None
        times = min(first), max(last), max(finished)
        if silent:
            times, done = (min(times[0], deadline), min(times[1], deadline), min(times[2], deadline)), deadline
        return Outcome(*times, done, results[0], span, silent)

    def _run_kernel(self, lanes: Lanes) -> tuple[int, str | None]:
        """The leader's word, and the traceback of a failure."""
        kernel, words = self._loaded.kernels[lanes.command.handler], lanes.command.args
        try:
            cores = Cores(lanes)
            returned = kernel.function(cores, *words[: kernel.most_words], *[0] * (kernel.least_words - len(words)))
            cores._finish()
            return _result_word(lanes, returned) if lanes.command.result else 0, None
        except Abandoned:
            return 0, None
        except (Exception, SystemExit) as error:
            return 0, _kernel_traceback(error)

    def _report(self, lanes: Lanes, start: Even | Array) -> tuple[int, int]:
        """When the last of these cores finishes, and when the dispatcher could know that."""
        reporting = self._costs.report if lanes.command.cores > 1 else 0
        if isinstance(start, Even) and not lanes.has_used_clock:
            finished = start.time + start.farthest + self._costs.command
            if (completed := finished + reporting + start.farthest) <= lanes.deadline:
                self.timeline.finish_evenly(start, self._costs.command + reporting)
                return finished, completed
        clock = lanes.clock
        if (finished := int(clock.max())) > lanes.deadline:
            lanes.expire("compute")
            lanes.undo_late_writes()
        clock += reporting
        completed = int((clock + self.timeline.reach[lanes.in_tile]).max())
        self.timeline.finish(lanes.in_tile, clock if completed <= lanes.deadline else np.minimum(clock, lanes.deadline))
        return min(finished, NEVER), min(completed, NEVER)

    def _share_dram(self, issued: int, taken: int, deadline: int, read: int, written: int) -> int:
        """When DRAM, which serves the commands in the order of their issue, is done with this one."""
        busy = self._costs.of_all_dram(read, written)
        done = max(self.dram_free, issued) + busy
        self.dram_free = min(done, deadline)
        return max(done, taken + busy)

    def _silent(self, lanes: Lanes | None, is_dram_late: bool) -> tuple[Array, list[str]]:
        records = np.zeros(0, CORE_STATE)
        if lanes is not None:
            late = lanes.clock + self.timeline.reach[lanes.in_tile] > lanes.deadline
            lanes.give_up(np.flatnonzero(late | is_dram_late), "deadline", "data" if is_dram_late else "complete")
            records = np.concatenate([records, *lanes.given_up])
            records = records[np.argsort(records["core"])]
            at = records["core"] - self._tile.room.start
            self.timeline.settle()
            self.state["commands"][at] -= 1
            records["commands"] = self.state["commands"][at]
            is_first = self.state["cause"][at] == 0
            self.state[at[is_first]] = records[is_first]
        parts = self._world.gather_first((records, lanes.notes if lanes is not None else []))
        notes = sorted({note for _, notes in parts for note in notes})
        return np.concatenate([records[:0], *(part for part, _ in parts)]), notes

    def _crash(self, label: str, held: range, failure: str | None) -> Crash:
        everyone = self._world.gather_all((held, failure))
        ranks = [rank for rank, (_, trace) in enumerate(everyone) if trace is not None]
        trace, last = everyone[ranks[0]][1], ranks[0]
        assert trace is not None
        while last + 1 in ranks and everyone[last + 1][1] == trace:
            last += 1
        return Crash(label, range(everyone[ranks[0]][0].start, everyone[last][0].stop), ranks, trace)


def _result_word(lanes: Lanes, returned: Any) -> int:
    if returned is None:
        return 0
    if isinstance(returned, int):
        return returned & MASK
    values = lanes.each(returned, "what a kernel returns")
    if values.dtype.kind not in "biu" or values[0].size != 1:
        raise BadCall(
            f"a result word is a whole number for each lane, and the kernel returns {values.dtype} of shape "
            f"{lane_shape(values)}. For the bits of float32, use .view('u4')."
        )
    return int(values[0].item()) & MASK


def _kernel_traceback(error: BaseException) -> str:
    """Our own frames stay only below the kernel's, and only in a failure that we did not mean."""
    report = traceback.TracebackException.from_exception(error)
    frames = report.stack[1:]
    while isinstance(error, BadCall) and frames and frames[-1].filename.startswith(_PACKAGE):
        frames.pop()
    report.stack = traceback.StackSummary.from_list(frames)
    return "".join(report.format()).replace(f"{BadCall.__module__}.{BadCall.__name__}:", "ValueError:")
