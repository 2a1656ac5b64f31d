"""On rank 0: hands each command to the ranks that hold its cores, and says when it will complete.

A kernel runs whole as soon as its command is issued. Each core takes its commands in that order too, so only commands
that race for a page can tell, and `watch.py` reports those.
"""

from itertools import dropwhile, takewhile
from typing import Any, NamedTuple

import numpy as np

from mpiwse.commands.cpp_loader import LoadedCpp
from mpiwse.commands.device.grid import Grid
from mpiwse.commands.device.nops import Nops
from mpiwse.commands.device.tasks import DETAILS, REPORT, Task
from mpiwse.commands.device.watch import Found, Moment, Span, earliest
from mpiwse.commands.formats import Array
from mpiwse.commands.loader import Command
from mpiwse.commands.records import states_from_json


class Outcome(NamedTuple):
    """Times are cycles. For a command that misses its deadline, `completed` is the deadline."""

    first_taken: int
    last_taken: int
    last_finished: int
    completed: int
    result: int
    span: Span | None
    # If it misses its deadline: the cores that do not report, and what more is known.
    silent: tuple[Array, list[str]] | None

    @staticmethod
    def from_json(fields: list[Any]) -> "Outcome":
        *numbers, span, silent = fields
        return Outcome._make((*numbers, span and Span(*span), silent and (states_from_json(silent[0]), silent[1])))


class Crash(Exception):
    """A kernel's exception, on the first run of ranks that had the same one, or the first core's fault."""

    def __init__(self, label: str, cores: range, rank: int | None, trace: str) -> None:
        super().__init__(label, cores, rank, trace)
        self.label, self.cores, self.rank, self.trace = label, cores, rank, trace


class Issuer:
    def __init__(self, grid: Grid) -> None:
        self._grid, self._mail, self._tiles = grid, grid.mail, grid.tile.memory.tiles
        self._costs, self._loaded = grid.tile.costs, grid.tile.loaded
        self.nops = Nops(self._costs, self._loaded.cores)
        self.dram_free = self.epoch = 0
        # The hazards that the host has yet to hear of.
        self.found: Found = {}

    def execute(
        self, command: Command, ticket: tuple[int, int], label: str, issued: int, deadline: int, flying: list[Span]
    ) -> Outcome:
        """`flying` has the other commands in flight."""
        assert command.first is not None
        loaded, is_kernel = self._loaded, self._loaded.has_kernel(command.handler)
        counters = 0
        if loaded.has_lanes and loaded.dynamic and loaded.is_dynamic(command.handler):
            counters = loaded.dynamic.counters
        group = range(command.first, command.first + command.cores - counters)
        if not is_kernel and (times := self.nops.run(group, issued, deadline)):
            return Outcome(*times, 0, None, None)

        moment = Moment(Span(self.epoch + 1, self.epoch + 1, loaded.name_of(command.handler), label), flying)
        move = self._tiles.move_for(group) if is_kernel and loaded.has_lanes else None
        task = Task(
            command, ticket, group, issued, deadline, self.dram_free, moment, move, self.nops.take_credits(group)
        )
        if first := self._tiles.homes(group.start):
            self._mail.assign(first, task)
        else:
            self._grid.perform(task)
        tiles = self._tiles.after(move)
        report, epoch = self._mail.receive(tiles.homes(group.start), REPORT)
        self._mail.flush()

        self.nops.hear(group, report.first_free, report.last_free)
        self.found, span = earliest(self.found, report.found), None
        if is_kernel:
            self.epoch, span = epoch, Span(moment.span.first, epoch, *moment.span[2:])
        if report.has_failed:
            raise self._crash(label, tiles.holders(group))
        done, self.dram_free = task.completion(report, self._costs)
        if done <= deadline:
            return Outcome(report.first_taken, report.last_taken, report.last_finished, done, report.result, span, None)
        records, notes = zip(*self._details(tiles.holders(group)), strict=True)
        silent = np.concatenate(records), sorted({note for some in notes for note in some})
        loaded.locate(silent[0])
        return Outcome._make((*(min(time, deadline) for time in report[:3]), deadline, report.result, span, silent))

    def _details(self, ranks: range) -> list[Any]:
        return [self._mail.receive(rank, DETAILS) for rank in ranks]

    def _crash(self, label: str, ranks: range) -> Crash:
        failures = list(dropwhile(lambda failure: failure[1] is None, self._details(ranks)))
        first, (text, core, role, calls) = failures[0]
        if isinstance(self._loaded, LoadedCpp) and core is not None:
            line = self._loaded.place_of(role, calls)
            text = f"In the {role} kernel{line and f', at {line}'}: {text}."
            return Crash(label, range(core, core + 1), None, text)
        *_, (last, _) = takewhile(lambda failure: failure[1] and failure[1].text == text, failures)
        return Crash(label, range(first.start, last.stop), ranks[-len(failures)], text)
