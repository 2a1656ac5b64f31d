"""Works back from the stores to the cells of each temp that are needed, and decides where each one lives.

- A load stays in its field.
- A result that is only stored is computed straight into each target.
- A result that an apply reads lives in the field that it is stored to, if that takes every needed cell.
- Any other temp gets a scratch field of its own name.

`schedule` then finds an order in which no store destroys cells that are still to be read.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mpiwse.common.box import Box, hull
from mpiwse.common.errors import InputError
from mpiwse.stencil import expr
from mpiwse.stencil.expr import Access, Expr
from mpiwse.stencil.frontends.mlir.axes import Array, Layout
from mpiwse.stencil.frontends.mlir.constants import FALSE, TRUE, both, choose
from mpiwse.stencil.frontends.mlir.dataflow import (
    Budget,
    Buffer,
    Combined,
    Computed,
    Dataflow,
    Loaded,
    Moment,
    Phase,
    Temp,
)
from mpiwse.stencil.ir import MAX_STATEMENTS, Assign, Field, too_many_statements


class Task(NamedTuple):
    """A statement that still reads temps, and the moment at which the file would run it."""

    statement: Assign
    moment: Moment


class View(NamedTuple):
    """A temp that is read from a buffer. It has the values that the buffer holds at `moment`."""

    buffer: str
    moment: Moment


@dataclass
class Demand:
    tasks: list[Task] = field(default_factory=list)
    views: dict[str, View] = field(default_factory=dict)
    # The scratch field of each temp that has one. A view's is used only if its buffer is overwritten.
    scratch: dict[str, Field] = field(default_factory=dict)


@dataclass(frozen=True)
class _Write:
    """Cells of a temp that must go somewhere: to a buffer, or to the scratch of a combined temp."""

    target: Array
    box: Box
    guard: Expr
    origin: str
    moment: Moment


def infer_demand(flow: Dataflow, layout: Layout) -> Demand:
    return _Inference(flow, layout).run()


class _Inference:
    def __init__(self, flow: Dataflow, layout: Layout) -> None:
        self.flow, self.layout = flow, layout
        self.demand, self.operations, self.pieces = Demand(), Budget(), Budget()
        self.rotating = {buffer for rotation in flow.rotations for buffer in rotation}
        # What its uses ask of each temp: cells to write somewhere, and cells to read until some phase.
        self.writes: dict[Temp, list[_Write]] = defaultdict(list)
        self.needed: dict[Temp, Box] = {}
        self.last_phase: dict[Temp, Phase] = defaultdict(lambda: Phase.BEFORE_LOOP)
        # What happens to each buffer.
        self.stores: dict[Buffer, list[_Write]] = defaultdict(list)
        self.uses: dict[Buffer, list[Moment]] = defaultdict(list)

    def run(self) -> Demand:
        for store in self.flow.stores:
            box = self.layout.box(store.buffer, store.bounds or store.buffer.bounds)
            self._check_inside(store.buffer, box, "writes", store.origin)
            write = _Write(store.buffer, box, store.guard, store.origin, store.moment)
            self.writes[store.temp].append(write)
            self.stores[store.buffer].append(write)
            self.uses[store.buffer].append(store.moment)
        live = [temp for temp in self.flow.temps.values() if temp in self.layout.axes]
        for temp in live:
            if isinstance(temp, Loaded):
                self.uses[temp.buffer].append(temp.moment)
        for moments in self.uses.values():
            moments.sort()

        # Every use of a temp comes after it, so going backwards meets them all first.
        for temp in reversed(live):
            if isinstance(temp, Combined):
                self._split(temp)
            elif isinstance(temp, Computed):
                self._compute(temp)
            elif isinstance(temp, Loaded):
                self._copy_out(temp, self.writes[temp])
                self._view(temp, temp.buffer, temp.moment)
        self.demand.tasks.sort(key=lambda task: task.moment)
        return self.demand

    def _split(self, temp: Combined) -> None:
        """Hands each write on to the sides."""
        writes, axis = self.writes[temp], self.layout.axes[temp][temp.dim]
        if temp in self.needed:
            writes.append(self._scratch_write(temp, self.needed[temp]))
        self.pieces.spend(len(writes), temp.origin)
        for write in writes:
            lo, hi = write.box.spans[axis]
            for side, span in (
                (temp.lower, (lo, min(hi, temp.index))),
                (temp.upper, (max(lo, temp.index), hi)),
            ):
                piece = write.box.with_span(axis, *span)
                if piece.empty:
                    continue
                if side is not None:
                    self.writes[side].append(replace(write, box=piece))
                elif isinstance(write.target, Temp):
                    cells = self.layout.describe(temp, piece)
                    raise InputError(f"{temp.origin}: {temp.name} is read over {cells}, where it has no value.")

    def _compute(self, temp: Computed) -> None:
        writes = self.writes[temp]
        only_stored = temp not in self.needed and all(w.moment.phase == temp.moment.phase for w in writes)
        if temp.is_set is not TRUE and not (only_stored and all(isinstance(w.target, Buffer) for w in writes)):
            raise InputError(
                f"{temp.origin}: an empty stencil.store_result leaves cells of {temp.name} without a value, "
                "so it cannot be read by another apply, or be kept for the time loop or beyond."
            )
        value, is_set = self.layout.placed(temp, temp.value), self.layout.placed(temp, temp.is_set)
        if only_stored:
            for write in writes:
                self._add_task(replace(write, guard=both(write.guard, is_set), origin=temp.origin), value, temp)
            return

        box = hull([*(write.box for write in writes), *([self.needed[temp]] if temp in self.needed else [])])
        home = next((write for write in writes if self._can_be_home(temp, write, box)), None)
        self._copy_out(temp, [write for write in writes if write is not home])
        if home is None:
            self._add_task(self._scratch_write(temp, box), value, temp)
        else:
            assert isinstance(home.target, Buffer)
            self._add_task(replace(home, origin=temp.origin, moment=temp.moment), value, temp)
            self._view(temp, home.target, home.moment)

    def _can_be_home(self, temp: Computed, write: _Write, box: Box) -> bool:
        """Whether the store takes every cell, and nothing would notice it moving up to the apply."""
        if not isinstance(write.target, Buffer) or write.box != box or write.guard is not TRUE:
            return False
        uses = self.uses[write.target]
        return write.moment.phase == temp.moment.phase and uses[bisect_right(uses, temp.moment)] == write.moment

    def _copy_out(self, temp: Temp, writes: list[_Write]) -> None:
        for write in writes:
            self._add_task(write, self._centre(temp, temp.name), temp)

    def _view(self, temp: Temp, buffer: Buffer, last_store: Moment) -> None:
        """Reads the temp from a buffer, in which the stores up to `last_store` have put it."""
        if temp not in self.needed:
            return
        box, view = self.needed[temp], View(buffer.name, temp.moment)
        write = self._scratch_write(temp, box)
        outlives_phase = self.last_phase[temp] > temp.moment.phase
        if outlives_phase and (buffer in self.rotating or self._is_overwritten(buffer, box, last_store)):
            # The schedule sees one phase at a time, so this copy cannot be left to it.
            original = temp.name + "'"
            self.demand.views[original] = view
            self.demand.scratch[original] = replace(self.demand.scratch[temp.name], name=original)
            self._append(write, self._centre(temp, original))
        else:
            self.demand.views[temp.name] = view

    def _is_overwritten(self, buffer: Buffer, box: Box, since: Moment) -> bool:
        """Before the end of the loop, that is."""
        return any(
            store.moment > since and store.moment.phase != Phase.AFTER_LOOP and store.box.overlaps(box)
            for store in self.stores[buffer]
        )

    def _scratch_write(self, temp: Temp, box: Box) -> _Write:
        self.demand.scratch[temp.name] = Field(temp.name, temp.dtype, box, self.layout.axes[temp], scratch=True)
        return _Write(temp, box, TRUE, temp.origin, temp.moment)

    def _add_task(self, write: _Write, value: Expr, of: Temp) -> None:
        """Adds the statement, and asks the temps that it reads for their cells."""
        if write.guard is FALSE:
            return
        origins: dict[Access, str] = of.access_origins if isinstance(of, Computed) else {}
        for access in self.operations.accesses(write.origin, value, write.guard):
            temp, cells = self.flow.temps[access.field], access.image(write.box)
            if isinstance(temp, Loaded):
                self._check_inside(temp.buffer, cells, "reads", origins.get(access, write.origin))
            self.needed[temp] = hull([cells, self.needed.get(temp, cells)])
            self.last_phase[temp] = max(self.last_phase[temp], write.moment.phase)
        self._append(write, choose(write.guard, value, self._centre(write.target, write.target.name)))

    def _append(self, write: _Write, value: Expr) -> None:
        if len(self.demand.tasks) == MAX_STATEMENTS:
            raise too_many_statements(write.origin)
        self.demand.tasks.append(Task(Assign(write.target.name, write.box, value, write.origin), write.moment))

    def _centre(self, array: Array, name: str) -> Expr:
        axes = self.layout.axes[array]
        return expr.read(name, expr.centre(axes), array.dtype)

    def _check_inside(self, buffer: Buffer, cells: Box, verb: str, origin: str) -> None:
        box = self.layout.box(buffer, buffer.bounds)
        if not box.contains(cells):
            raise InputError(
                f"{origin}: this {verb} %{buffer.name} over {self.layout.describe(buffer, cells)}, "
                f"outside its bounds {self.layout.describe(buffer, box)}."
            )
