"""Walks a block and gives each value its meaning: what the body of a function and of an apply share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from xdsl.ir import Block, Operation, SSAValue

from mpiwse.stencil import expr
from mpiwse.stencil.expr import Expr
from mpiwse.stencil.frontends.mlir.constants import FALSE, TRUE, both, choose, known
from mpiwse.stencil.frontends.mlir.datatypes import scalar_dtype
from mpiwse.stencil.frontends.mlir.parser import Function, name_of
from mpiwse.stencil.frontends.mlir.refusal import Refusal, located, shortened
from mpiwse.stencil.frontends.mlir.scalars import SCALAR_OPERATIONS, scalar_result

T = TypeVar("T")

TERMINATORS = ("func.return", "scf.yield", "stencil.return")


@dataclass(frozen=True)
class Missing:
    """A scalar that has no value here, or anything computed from one. It is refused only where it is needed."""

    # Completes "it comes from ...".
    source: str


TIME = Missing("a timer. Timers are ignored, so it has no value.")


@dataclass(frozen=True)
class CellResult:
    """A `!stencil.result`: a value for the cell, or nothing."""

    value: Expr
    is_set: Expr


class Evaluator:
    # Where the operations that this evaluator does not know are out of place.
    place: str

    def __init__(self, function: Function, values: dict[SSAValue, object]) -> None:
        self.function = function
        self.values = values
        # When the block being read runs.
        self.guard = TRUE

    def execute(self, op: Operation) -> Sequence[object]:
        """The meanings of the results of an operation that only the subclass knows."""
        raise Refusal(f"{name_of(op)} is not supported {self.place}.")

    def run(self, block: Block, terminator: str) -> Operation:
        """Reads a block up to its terminator, and returns that."""
        last = block.last_op
        if last is None or last.name != terminator:
            raise Refusal(f"the body must end with {terminator}.")
        for op in block.ops:
            if op is not last:
                with located(self.function.origins[op]):
                    self.values.update(zip(op.results, self._results(op), strict=True))
        return last

    def meaning(self, value: SSAValue, kind: type[T], wanted: str) -> T:
        meaning = self.values.get(value)
        if isinstance(meaning, Missing):
            raise Refusal(f"{self.name(value)} comes from {meaning.source}")
        if not isinstance(meaning, kind):
            raise Refusal(f"{self.name(value)}, of type {shortened(value.type)}, must be {wanted}.")
        return meaning

    def scalar(self, value: SSAValue) -> Expr:
        scalar_dtype(value.type)
        return self.meaning(value, Expr, "a scalar")

    def name(self, value: SSAValue) -> str:
        return "%" + self.function.names.get(value, "unnamed")

    def _results(self, op: Operation) -> Sequence[object]:
        if op.name == "scf.if":
            return self._branch(op)
        if op.name not in SCALAR_OPERATIONS:
            return self.execute(op)
        if missing := _missing([self.values.get(operand) for operand in op.operands]):
            return [missing]
        return [scalar_result(op, [self.scalar(operand) for operand in op.operands])]

    def _branch(self, op: Operation) -> Sequence[object]:
        condition = self.scalar(op.operands[0])
        decided = known(condition)
        if decided is not None:
            return self._side(op, 0 if decided else 1, TRUE)
        sides = self._side(op, 0, condition), self._side(op, 1, expr.apply("not", condition))
        return [_merged(condition, if_true, if_false) for if_true, if_false in zip(*sides, strict=True)]

    def _side(self, op: Operation, side: int, condition: Expr) -> list[object]:
        yielded: Sequence[SSAValue] = ()
        if block := op.regions[side].first_block:
            if block.args:
                raise Refusal("the sides of scf.if take no arguments.")
            outer, self.guard = self.guard, both(self.guard, condition)
            yielded = self.run(block, "scf.yield").operands
            self.guard = outer
        if [value.type for value in yielded] != list(op.result_types):
            raise Refusal("each side of scf.if must yield values of its result types.")
        return [self.values.get(value) for value in yielded]


def merged_results(condition: Expr, if_true: CellResult, if_false: CellResult) -> CellResult:
    is_set = choose(condition, if_true.is_set, if_false.is_set)
    if FALSE in (if_true.is_set, if_false.is_set):
        return CellResult(if_false.value if if_true.is_set is FALSE else if_true.value, is_set)
    return CellResult(choose(condition, if_true.value, if_false.value), is_set)


def _missing(meanings: Sequence[object]) -> Missing | None:
    """A time comes first, since no --set would mend that."""
    found = [each for each in meanings if isinstance(each, Missing)]
    return TIME if TIME in found else next(iter(found), None)


def _merged(condition: Expr, if_true: object, if_false: object) -> object:
    if missing := _missing([if_true, if_false]):
        return missing
    if isinstance(if_true, Expr) and isinstance(if_false, Expr):
        return choose(condition, if_true, if_false)
    if isinstance(if_true, CellResult) and isinstance(if_false, CellResult):
        return merged_results(condition, if_true, if_false)
    if if_true is not if_false:
        raise Refusal("scf.if can choose between fields or temps only by a condition that never changes.")
    return if_true
