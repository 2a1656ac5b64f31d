"""Reads the body of a `stencil.apply`: the value of one cell."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from xdsl.dialects import stencil
from xdsl.ir import Operation, SSAValue

from mpiwse.common.box import triple
from mpiwse.stencil import expr
from mpiwse.stencil.expr import ABSENT, INT64, Access, Expr, Index
from mpiwse.stencil.frontends.mlir.constants import FALSE, TRUE, both
from mpiwse.stencil.frontends.mlir.dataflow import Budget, Temp
from mpiwse.stencil.frontends.mlir.datatypes import bounds_of, coordinates, scalar_dtype
from mpiwse.stencil.frontends.mlir.evaluator import CellResult, Evaluator, merged_results
from mpiwse.stencil.frontends.mlir.parser import Function
from mpiwse.stencil.frontends.mlir.refusal import Refusal, located

CELL_OPERATIONS = ("stencil.access", "stencil.index", "stencil.store_result")

Place = tuple[int, ...]


class CellReader(Evaluator):
    place = "inside stencil.apply"

    def __init__(self, function: Function, apply: stencil.ApplyOp, inputs: Sequence[object]) -> None:
        arguments = apply.region.block.args
        if len(arguments) != len(inputs):
            raise Refusal("the body of stencil.apply must have one argument for each input.")
        super().__init__(function, dict(zip(arguments, inputs, strict=True)))
        self.apply = apply
        self.rank = apply.get_rank()
        self.access_origins: dict[Access, str] = {}

    def results(self, budget: Budget) -> list[CellResult]:
        last = self.run(self.apply.region.block, "stencil.return")
        assert isinstance(last, stencil.ReturnOp)
        origin = self.function.origins[last]
        with located(origin):
            returned = [self._as_result(value) for value in last.operands]
            if last.unroll is None:
                return returned
            for result in returned:
                budget.accesses(origin, result.value, result.is_set)
            return self._rolled(returned, tuple(last.unroll))

    def execute(self, op: Operation) -> Sequence[object]:
        if isinstance(op, stencil.AccessOp):
            return [self._access(op)]
        if isinstance(op, stencil.IndexOp):
            dim, offset = op.dim.value.data, coordinates(op.offset)
            if not 0 <= dim < min(self.rank, len(offset)):
                raise Refusal(f"there is no axis {dim} here.")
            return [expr.position(dim, Index(1, offset[dim]))]
        if isinstance(op, stencil.StoreResultOp):
            if op.arg is not None:
                return [CellResult(self.scalar(op.arg), TRUE)]
            assert isinstance(op.res.type, stencil.ResultType)
            return [CellResult(expr.const(0, scalar_dtype(op.res.type.elem)), FALSE)]
        return super().execute(op)

    def _access(self, op: stencil.AccessOp) -> Expr:
        temp = self.meaning(op.temp, Temp, "an input of stencil.apply that comes from a field")
        dims = tuple(op.offset_mapping or range(self.rank))
        if not len(dims) == len(op.offset) == temp.rank:
            raise Refusal(
                f"this access needs an offset for each axis of its temp, which has {temp.rank}, and a _ for "
                f"each other axis of the result, which has {self.rank}."
            )
        if list(dims) != [dim for dim in range(self.rank) if dim in dims]:
            raise Refusal(f"the axes {list(dims)} of this access must rise from 0 to at most {self.rank - 1}.")
        offsets = dict(zip(dims, coordinates(op.offset), strict=True))
        indices = (Index(1, offsets[dim]) if dim in offsets else ABSENT for dim in range(3))
        node = expr.read(temp.name, indices, temp.dtype)
        self.access_origins.setdefault(node.detail, self.function.origins[op])
        return node

    def _as_result(self, value: SSAValue) -> CellResult:
        if isinstance(value.type, stencil.ResultType):
            return self.meaning(value, CellResult, "made by stencil.store_result")
        return CellResult(self.scalar(value), TRUE)

    def _rolled(self, returned: Sequence[CellResult], factors: tuple[int, ...]) -> list[CellResult]:
        """An unrolled return has a block of cells for each result in turn, with the last axis fastest."""
        if len(factors) != self.rank or min(factors) < 1:
            raise Refusal("unroll needs a positive factor for each axis.")
        places = list(product(*map(range, factors)))
        size, count = len(places), len(returned) // len(places)
        blocks = [_from_own_cells(returned[at * size : (at + 1) * size], places) for at in range(count)]
        # The usual case, as left by an unrolling pass: every cell computes the same thing.
        if all(len(set(block)) == 1 for block in blocks):
            return [block[0] for block in blocks]
        if all(len(set(_from_own_cells(returned[at::count], places))) == 1 for at in range(count)):
            raise Refusal(
                "these values seem to be listed cell by cell, as xDSL's stencil-unroll leaves them, but the "
                "dialect takes them result by result. Run the file as it was before unrolling."
            )
        return [self._by_place(block, places, factors) for block in blocks]

    def _by_place(self, block: Sequence[CellResult], places: Sequence[Place], factors: Place) -> CellResult:
        if len(set(block)) == 1:
            return block[0]
        bounds = bounds_of(self.apply.bounds or self.apply.res[0].type)
        if bounds is None:
            raise Refusal("the cells of an unrolled block differ, so stencil.apply must declare its bounds.")
        rolled = block[0]
        for place, result in zip(places[1:], block[1:], strict=True):
            is_here = TRUE
            for dim, factor in enumerate(factors):
                if factor > 1:
                    from_start = expr.position(dim, Index(1, -bounds[dim][0]))
                    within = expr.apply("mod", from_start, expr.const(factor, INT64))
                    is_here = both(is_here, expr.apply("eq", within, expr.const(place[dim], INT64)))
            rolled = merged_results(is_here, result, rolled)
        return rolled


def _from_own_cells(block: Sequence[CellResult], places: Sequence[Place]) -> list[CellResult]:
    """Makes each result relative to the cell that it is for, rather than to the corner of the block."""
    own = []
    for place, result in zip(places, block, strict=True):
        back = triple(Index(1, -offset) for offset in (*place, 0, 0)[:3])
        own.append(CellResult(expr.reindex(result.value, back), expr.reindex(result.is_set, back)))
    return own
