"""From a program to its plan."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from mpiwse.stencil import expr
from mpiwse.stencil.expr import Access, Expr, Index
from mpiwse.stencil.ir import Assign, Field, Inject, Reduce, Sample, StencilProgram, rotation_of
from mpiwse.stencil.plan import levels
from mpiwse.stencil.plan.plan import AtPoints, Fold, Operation, Plan, Stage, Transfer
from mpiwse.stencil.plan.simplify import simplify

# A face that reads from farther away than this, and than its own thickness, is fetched rather than given a halo.
_NEAR = 4


def lower(program: StencilProgram) -> Plan:
    return _Lowering(program).plan()


class _Lowering:
    def __init__(self, program: StencilProgram) -> None:
        self.program = program
        self.fields = dict(program.fields)

    def plan(self) -> Plan:
        program = self.program
        step = levels.trim_carries(self._tidied(program.step), program.rotations)
        rotations = []
        for rotation in program.rotations:
            carried = any(s.carry and s.target == rotation[-1] for s in program.step)
            if carried and levels.can_overwrite_oldest(step, rotation, self.fields):
                step = levels.renamed(step, rotation[-1], rotation[0])
                del self.fields[rotation[-1]]
                rotation = rotation[:-1]
            if len(rotation) > 1:
                rotations.append(rotation)

        step_operations: list[Operation] = []
        for statement in self._tidied(step):
            rotation = rotation_of(statement.target, rotations)
            if statement.carry and not any(map(statement.box.overlaps, levels.changing_cells(step, rotation))):
                settling = Stage(statement.target, statement.box, statement.value, statement.origin, len(rotation))
                step_operations.append(settling)
            else:
                step_operations += self._operations([statement])
        setup = tuple(self._operations(self._tidied(program.setup)))
        finish = tuple(self._operations(self._tidied(program.finish)))
        return Plan(program, self.fields, tuple(rotations), setup, tuple(step_operations), finish)

    def _tidied(self, statements: Iterable[Assign]) -> list[Assign]:
        """With every index that can be an offset written as one, and with no statement that does nothing."""
        tidy = []
        for statement in statements:
            if type(statement) is not Assign:
                tidy.append(statement)
                continue
            target = self.fields[statement.target]
            value = expr.rewrite(statement.value, partial(self._as_offsets, statement))
            if not statement.box.empty and value is not expr.read(target.name, target.centre, target.dtype):
                tidy.append(replace(statement, value=value))
        return tidy

    def _as_offsets(self, statement: Assign, node: Expr) -> Expr:
        if node.op != "read":
            return node
        name, indices = node.detail
        shared = set(self.fields[name].axes) & set(self.fields[statement.target].axes)
        offsets = (
            Index(1, index.image(lo, hi)[0] - lo) if hi - lo == 1 and axis in shared else index
            for axis, (index, (lo, hi)) in enumerate(zip(indices, statement.box.spans, strict=True))
        )
        return expr.read(name, offsets, node.dtype)

    def _operations(self, statements: Iterable[Assign]) -> Iterator[Operation]:
        for statement in statements:
            target, box, origin = self.fields[statement.target], statement.box, statement.origin
            statement = replace(statement, value=simplify(statement.value))
            if isinstance(statement, Inject | Sample):
                yield AtPoints(target.name, box, statement.value, origin, statement=statement)
            elif isinstance(statement, Reduce):
                yield from self._reduction(statement)
            elif any(
                access.field == target.name and access.indices != target.centre and access.image(box).overlaps(box)
                for access in statement.accesses
            ):
                # It reads cells that it also writes, so the results wait elsewhere until all are computed.
                waiting = self._scratch("new", statement, target.dtype)
                yield from self._local(replace(statement, target=waiting.name))
                yield Stage(target.name, box, expr.read(waiting.name, waiting.centre, waiting.dtype), origin)
            else:
                yield from self._local(statement)

    def _reduction(self, statement: Reduce) -> Iterator[Operation]:
        box, value, origin = statement.box, statement.value, statement.origin
        axes = tuple(axis for axis in range(3) if self.program.grid[axis] > 1)
        source = self.fields[value.detail.field] if value.op == "read" else None
        if not (source and set(source.axes) >= set(axes) and value.detail.indices == source.centre):
            source = self._scratch("terms", statement, value.dtype, axes)
            yield from self._operations(self._tidied([Assign(source.name, box, value, origin)]))
        yield Fold(statement.target, box, source.name, statement.op, statement.axes, origin)

    def _local(self, statement: Assign) -> Iterator[Operation]:
        """The statement, after transfers that bring its far reads to the PEs that need them."""
        box, value, origin = statement.box, statement.value, statement.origin
        if value.op == "read" and self._is_far(value.detail, statement):
            yield Transfer(statement.target, box, value.detail, origin)
            return
        fetched = {}
        for node in expr.walk(value):
            if node.op == "read" and self._is_far(node.detail, statement):
                landing = self._scratch("far", statement, node.dtype)
                fetched[node] = expr.read(landing.name, landing.centre, node.dtype)
                yield Transfer(landing.name, box, node.detail, origin)
        yield Stage(statement.target, box, expr.rewrite(value, lambda node: fetched.get(node, node)), origin)

    def _is_far(self, access: Access, statement: Assign) -> bool:
        source, target = self.fields[access.field], self.fields[statement.target]
        return any(
            scale != 1 or axis not in target.axes or abs(offset) > max(_NEAR, statement.box.shape[axis])
            for axis, (scale, offset) in enumerate(access.indices[:2])
            if axis in source.axes
        )

    def _scratch(
        self, purpose: str, statement: Assign, dtype: expr.DType, axes: tuple[int, ...] | None = None
    ) -> Field:
        name = f"({purpose} {len(self.fields)})"
        while name in self.fields:
            name += "'"
        axes = self.fields[statement.target].axes if axes is None else axes
        self.fields[name] = Field(name, dtype, statement.box, axes, scratch=True)
        return self.fields[name]
