"""Orders the statements of one phase so that each temp is read before its cells are overwritten.

The file's order is kept where it can be. A store waits for the readers of the values that it destroys. If
they wait for it in turn, as when two fields are swapped, those values are first copied to scratch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpiwse.common.box import Box, hull
from mpiwse.stencil import expr
from mpiwse.stencil.expr import Expr
from mpiwse.stencil.frontends.mlir.demand import Demand, Task
from mpiwse.stencil.ir import Assign


@dataclass(eq=False)
class _Claim:
    """Cells of a view that one task has yet to read, and the stores that must wait until it has."""

    view: str
    cells: Box
    delays: list[int]


def schedule(tasks: Sequence[Task], demand: Demand) -> list[Assign]:
    """`tasks` are in the file's order. A view that has to be copied is taken out of `demand.views`."""
    return _Scheduler(tasks, demand).run()


class _Scheduler:
    def __init__(self, tasks: Sequence[Task], demand: Demand) -> None:
        self.tasks, self.demand = tasks, demand
        self.statements: list[Assign] = []
        # By the number of a task: the tasks and claims that it waits for, and its own claims.
        self.waits_for: list[set[int | _Claim]] = [set() for _ in tasks]
        self.claims: list[list[_Claim]] = [[] for _ in tasks]
        self.open_claims: dict[str, dict[_Claim, None]] = defaultdict(dict)

        self.writers: dict[str, list[int]] = defaultdict(list)
        for number, task in enumerate(tasks):
            self.writers[task.statement.target].append(number)
        self.written = {
            name: np.array([tasks[number].statement.box for number in numbers])
            for name, numbers in self.writers.items()
        }
        for number, task in enumerate(tasks):
            self._add_dependences(number, task.statement)

    def run(self) -> list[Assign]:
        pending = list(range(len(self.tasks)))
        while pending:
            number = next((number for number in pending if not self.waits_for[number]), None)
            if number is None:
                # The first task comes after none that is pending, so only claims can hold it up.
                views = {claim.view for claim in self.waits_for[pending[0]] if isinstance(claim, _Claim)}
                self._save(min(views), self.tasks[pending[0]].statement.origin)
                continue
            pending.remove(number)
            self._emit(self.tasks[number].statement)
            for claim in self.claims[number]:
                self._release(claim)
            for other in pending:
                self.waits_for[other].discard(number)
        return self.statements

    def _add_dependences(self, number: int, statement: Assign) -> None:
        waits_for = self.waits_for[number]
        waits_for.update(other for other in self._writers_of(statement.target, statement.box) if other < number)
        images: dict[str, list[Box]] = defaultdict(list)
        for access in statement.accesses:
            # A task reads its target, rather than a temp, only to keep the cells that it does not set.
            if access.field != statement.target:
                images[access.field].append(access.image(statement.box))
        for name, boxes in images.items():
            view = self.demand.views.get(name)
            if view is None:
                waits_for.update(self.writers.get(name, ()))
                continue
            claim = _Claim(name, hull(boxes), [])
            for other in self._writers_of(view.buffer, claim.cells):
                if self.tasks[other].moment <= view.moment:
                    waits_for.add(other)
                elif other != number:
                    claim.delays.append(other)
                    self.waits_for[other].add(claim)
            self.claims[number].append(claim)
            self.open_claims[name][claim] = None

    def _writers_of(self, name: str, cells: Box) -> list[int]:
        if name not in self.written:
            return []
        boxes = self.written[name]
        overlaps = ((boxes[:, 0] < cells.hi) & (boxes[:, 1] > cells.lo)).all(axis=1)
        return [self.writers[name][place] for place in np.flatnonzero(overlaps).tolist()]

    def _release(self, claim: _Claim) -> None:
        self.open_claims[claim.view].pop(claim, None)
        for number in claim.delays:
            self.waits_for[number].discard(claim)

    def _save(self, view: str, origin: str) -> None:
        claims = list(self.open_claims[view])
        scratch = replace(self.demand.scratch[view], box=hull(claim.cells for claim in claims))
        self.demand.scratch[view] = scratch
        self._emit(Assign(view, scratch.box, expr.read(view, scratch.centre, scratch.dtype), origin))
        del self.demand.views[view]
        for claim in claims:
            self._release(claim)

    def _emit(self, statement: Assign) -> None:
        def from_buffer(node: Expr) -> Expr:
            view = self.demand.views.get(node.detail.field) if node.op == "read" else None
            return expr.read(view.buffer, node.detail.indices, node.dtype) if view else node

        self.statements.append(replace(statement, value=expr.rewrite(statement.value, from_buffer)))
