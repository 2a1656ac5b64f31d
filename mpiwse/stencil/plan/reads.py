"""Finds the fields whose starting values matter, by following the cells that still hold them through a run."""

from collections.abc import Iterable, Iterator
from math import lcm
from typing import NamedTuple

from mpiwse.common.box import Box, without
from mpiwse.stencil import expr
from mpiwse.stencil.expr import Access, Expr
from mpiwse.stencil.ir import Assign, Inject, Reduce, StencilProgram, rotated
from mpiwse.stencil.plan.simplify import simplify


class Uses(NamedTuple):
    # Those with a starting value that some statement computes with.
    read: set[str]
    # Those with one that is still there at the end.
    kept: set[str]


def uses_of_starting_values(program: StencilProgram, names: Iterable[str]) -> Uses:
    flow = _Flow(program, names)
    flow.follow(program.setup)
    # After two full turns of the rotations, each further turn is like the last.
    turn = lcm(*map(len, program.rotations))
    for _ in range(min(program.steps, 2 * turn + program.steps % turn)):
        flow.follow(program.step)
        flow.untouched = rotated(flow.untouched, program.rotations, 1)
    flow.follow(program.finish)
    return Uses(flow.read, {first for field in program.named_fields for first, _ in flow.untouched[field.name]})


class _Flow:
    def __init__(self, program: StencilProgram, names: Iterable[str]) -> None:
        self._fields = program.fields
        # For each field: the cells that hold starting values, and whose those are.
        self.untouched: dict[str, list[tuple[str, Box]]] = {name: [] for name in program.fields}
        self.untouched |= {name: [(name, program.fields[name].box)] for name in names}
        self.read: set[str] = set()
        # Scalars of known value. A loop that may end early guards its statements by one, which is false at first.
        self._known: dict[str, Expr] = {}

    def follow(self, statements: Iterable[Assign]) -> None:
        for statement in statements:
            if any(self.untouched.values()):
                self._follow(statement)

    def _follow(self, statement: Assign) -> None:
        target, value = self._fields[statement.target], self._with_known_scalars(statement.value)
        self._known.pop(target.name, None)
        if not target.axes and value.op == "const" and type(statement) is Assign:
            self._known[target.name] = value
        if statement.carry and value.op == "read" and value.detail.indices == target.centre:
            carried = [(first, box & statement.box) for first, box in self.untouched[value.detail.field]]
            self._overwrite(statement)
            self.untouched[target.name] += [(first, box) for first, box in carried if not box.empty]
            return
        own = expr.read(target.name, target.centre, target.dtype)
        outcomes = list(_outcomes(value)) if not isinstance(statement, Reduce) else []
        if type(statement) is Assign or isinstance(statement, Reduce):
            accesses = [a for each in outcomes or [value] if each is not own for a in expr.accesses(each)]
        else:
            accesses = statement.accesses
        self._read(accesses, statement.box)
        if own not in outcomes and not isinstance(statement, Inject):
            self._overwrite(statement)

    def _with_known_scalars(self, value: Expr) -> Expr:
        def known(node: Expr) -> Expr:
            return self._known.get(node.detail.field, node) if node.op == "read" else node

        return simplify(expr.rewrite(value, known)) if self._known else value

    def _read(self, accesses: Iterable[Access], box: Box) -> None:
        for access in accesses:
            held = self.untouched[access.field]
            self.read.update(first for first, cells in held if cells.overlaps(access.image(box)))
        for name, held in self.untouched.items():
            self.untouched[name] = [(first, cells) for first, cells in held if first not in self.read]

    def _overwrite(self, statement: Assign) -> None:
        held = self.untouched[statement.target]
        self.untouched[statement.target] = [
            (n, rest) for n, box in held for rest in without([box], [statement.written])
        ]


def _outcomes(value: Expr) -> Iterator[Expr]:
    """The conditions of a choice, and what it chooses among. A cell that it leaves as it was has not been read."""
    waiting, seen = [value], {value}
    while waiting:
        node = waiting.pop()
        if node.op == "where":
            yield node.args[0]
            waiting += [each for each in node.args[1:] if each not in seen]
            seen.update(node.args[1:])
        else:
            yield node
