"""One rank's cores in a run. It does its part of each command that has some of them, and hears of no other."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mpiwse.commands.costs import Costs
from mpiwse.commands.device.circle import Circle, branch_among
from mpiwse.commands.device.handover import hand_over
from mpiwse.commands.device.lanes import NEVER, Lanes, Tile
from mpiwse.commands.device.memory import Memory
from mpiwse.commands.device.nops import Credit
from mpiwse.commands.device.pages import buffer_table
from mpiwse.commands.device.server import PORT_BYTES, PORTS, PORTS_TABLE, Server
from mpiwse.commands.device.steps import Steps
from mpiwse.commands.device.tasks import DETAILS, REPORT, Failure, Report, Task
from mpiwse.commands.device.timeline import Even, Timeline
from mpiwse.commands.device.watch import Watch
from mpiwse.commands.formats import Array
from mpiwse.commands.loader import Loaded
from mpiwse.fabric.post import post_of

STATE_TABLE = "cores"
# Runs a command's kernel on one rank's lanes: it moves their clocks, and reaches other ranks only by `lanes.steps`.
# It gives the first lane's result word and any failure, and raises nothing that a program can cause.
RunKernel = Callable[[Lanes], tuple[int, Failure | None]]


class Grid:
    def __init__(self, memory: Memory, costs: Costs, loaded: Loaded, run_kernel: RunKernel) -> None:
        self._memory, self._costs, self._run_kernel, self._rank = memory, costs, run_kernel, memory.world.rank
        self._cores = memory.tiles.of(self._rank)
        self.watch = Watch()
        self.tile, self._server = Tile(memory, costs, loaded, self.watch), Server(memory, self.watch)
        self.mail = post_of(memory.world).open(self._server.answer, self.perform)
        memory.run_shapes |= {STATE_TABLE: (1, loaded.state_dtype.itemsize), PORTS_TABLE: (PORTS, PORT_BYTES)}
        memory.run_shapes |= {buffer_table(b.index): (b.pages, b.page_bytes) for b in loaded.buffers.values()}
        self.state = memory.by_core(STATE_TABLE, loaded.state_dtype)[:, 0, 0]
        self.state["core"] = cores = np.arange(memory.room.start, memory.room.stop)
        # The dispatcher is taken to be beside core 0.
        self.timeline = Timeline(costs.between(0, cores), self.state["commands"])

    def credit(self, credits: list[Credit]) -> None:
        for cores, free_at, commands in credits:
            if mine := _common(cores, self._cores):
                self.timeline.credit(self._in_room(mine), free_at, commands)

    def busy(self, cores: range, now: int) -> Array:
        """For each of them that this rank holds, whether it has a command to finish."""
        return self.timeline.busy(self._in_room(_common(cores, self._cores)), now)

    def perform(self, task: Task) -> None:
        tiles, move = self._memory.tiles, task.move
        ranks = tiles.holders(task.group)
        if len(ranks) > 1:
            for child in branch_among(ranks, self._rank).children:
                self.mail.assign(child, task)
            self.mail.flush()
        self.credit(task.credits)
        held = _common(task.group, self._cores)
        if move:
            hand_over(move, self.mail, self._memory, self.timeline, self.watch)
            tiles = tiles.after(move)
            ranks, held = tiles.holders(task.group), _common(task.group, tiles.of(self._rank))
        steps = Steps(Circle(self.mail, tiles, ranks), self._server, self.watch, task.moment)
        # It may have lent the only one that it had.
        report = self._run(task, held, steps) if held else None
        if move:
            hand_over(move.back(), self.mail, self._memory, self.timeline, self.watch)
        if self._rank == ranks.start:
            self.mail.send(0, (report, steps.moment.epoch), REPORT)

    def _run(self, task: Task, held: range, steps: Steps) -> Report:
        here, costs, deadline = self._in_room(held), self._costs, task.deadline
        start = self.timeline.start(here, task.issued)
        if isinstance(start, Even):
            taken = start.time + start.nearest, start.time + start.farthest
            clock = partial(np.add, self.timeline.reach[here], start.time + costs.command)
        else:
            taken, clock = (int(start.min()), int(start.max())), partial(np.add, start, costs.command)
        lanes = Lanes(self.tile, steps, task, held, clock)
        if taken[1] > deadline:
            lanes.give_up(np.flatnonzero(lanes.clock - costs.command > deadline), "deadline", "next")
        result, failure = self._run_kernel(lanes) if self.tile.loaded.has_kernel(task.command.handler) else (0, None)
        moved = lanes.read_bytes, lanes.written_bytes
        report = steps.finish(Report(*taken, *self._finish(lanes, start), result, *moved, failure is not None, {}))
        if not task.ticket[0]:
            self.state["commands"][here] -= 1
        if report.has_failed:
            self.mail.send(0, (held, failure), DETAILS)
        elif (done := task.completion(report, costs)[0]) > deadline:
            self.mail.send(0, (self._silent(lanes, done > report.completed), lanes.notes), DETAILS)
        return report

    def _finish(self, lanes: Lanes, start: Even | Array) -> tuple[int, int, int, int]:
        """When the last of these cores finishes, when the dispatcher could know that, and when they are free."""
        reporting = self._costs.report if lanes.command.cores > 1 else 0
        if isinstance(start, Even) and not lanes.has_used_clock:
            finished = start.time + start.farthest + self._costs.command
            if (completed := finished + reporting + start.farthest) <= lanes.deadline:
                free = self.timeline.finish_evenly(start, self._costs.command + reporting)
                return finished, completed, free, free
        clock = lanes.clock
        if (finished := int(clock.max())) > lanes.deadline:
            lanes.expire("compute")
            lanes.undo_late_writes()
        clock += reporting
        completed = int((clock + self.timeline.reach[lanes.in_tile]).max())
        ends = clock if completed <= lanes.deadline else np.minimum(clock, lanes.deadline)
        return min(finished, NEVER), min(completed, NEVER), *self.timeline.finish(lanes.in_tile, ends)

    def _silent(self, lanes: Lanes, is_dram_late: bool) -> Array:
        """The records of the lanes that do not report in time."""
        late = lanes.clock + self.timeline.reach[lanes.in_tile] > lanes.deadline
        lanes.give_up(np.flatnonzero(late | is_dram_late), "deadline", "data" if is_dram_late else "complete")
        records = np.concatenate([np.zeros(0, self.state.dtype), *lanes.given_up])
        records = records[np.argsort(records["core"])]
        at = records["core"] - self._memory.room.start
        self.timeline.settle()
        self.state["commands"][at] -= 1
        records["commands"] = self.state["commands"][at]
        is_first = self.state["cause"][at] == 0
        self.state[at[is_first]] = records[is_first]
        return records

    def _in_room(self, cores: range) -> slice:
        first = cores.start - self._memory.room.start
        return slice(first, first + len(cores))


def _common(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))
