"""Turns a dataflow into a program, on a grid that starts at 0."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from mpiwse.common.box import Box, Triple, triple
from mpiwse.common.errors import InputError
from mpiwse.stencil import expr
from mpiwse.stencil.expr import Expr, Index
from mpiwse.stencil.frontends.mlir.allocations import Allocations
from mpiwse.stencil.frontends.mlir.axes import Layout, lay_out
from mpiwse.stencil.frontends.mlir.dataflow import Dataflow, Phase
from mpiwse.stencil.frontends.mlir.demand import infer_demand
from mpiwse.stencil.frontends.mlir.parameters import Scalar
from mpiwse.stencil.frontends.mlir.schedule import schedule
from mpiwse.stencil.ir import Assign, Field, StencilProgram


def assemble(flow: Dataflow, parameters: Mapping[str, Scalar]) -> StencilProgram:
    layout = lay_out(flow)
    demand = infer_demand(flow, layout)
    if not demand.tasks:
        raise InputError(f"{flow.origin}: @{flow.name} stores nothing to a field, so there is nothing to run.")
    phases = [schedule([task for task in demand.tasks if task.moment.phase == p], demand) for p in Phase]
    if not flow.has_loop:
        phases = [[], phases[Phase.BEFORE_LOOP], []]
    statements = [statement for phase in phases for statement in phase]

    fields = _buffer_fields(flow, layout, phases)
    fields |= {s.target: demand.scratch[s.target] for s in statements if s.target in demand.scratch}
    touched = [(s.target, s.box) for s in statements]
    touched += [(access.field, access.image(s.box)) for s in statements for access in s.accesses]
    used = {name for name, _ in touched}
    fields = {name: field for name, field in fields.items() if name in used or not field.scratch}

    grid = _hull((field, field.box) for field in fields.values())
    moved = {name: replace(field, box=_from(grid.lo, field, field.box)) for name, field in fields.items()}
    setup, step, finish = (tuple(_moved(s, fields[s.target], grid.lo) for s in phase) for phase in phases)
    return StencilProgram(
        name=flow.name,
        grid=grid.shape,
        fields=moved,
        step=step,
        steps=flow.steps,
        active=_hull((fields[name], _from(grid.lo, fields[name], box)) for name, box in touched),
        rotations=tuple(tuple(b.name for b in rotation) for rotation in flow.rotations if rotation[0].bounds),
        names_follow_buffers=True,
        setup=setup,
        finish=finish,
        parameters=parameters,
    )


def _buffer_fields(flow: Dataflow, layout: Layout, phases: Sequence[Sequence[Assign]]) -> dict[str, Field]:
    allocations, fields = Allocations(flow, layout, phases), {}
    for buffer in flow.buffers:
        if buffer.bounds is None:
            continue
        field = Field(buffer.name, buffer.dtype, layout.box(buffer, buffer.bounds), layout.axes[buffer])
        if buffer.allocated:
            allocations.check_written_before_read(buffer)
            field = replace(field, scratch=True) if allocations.is_scratch(buffer) else replace(field, initial=0)
        fields[buffer.name] = field
    return fields


def _hull(boxes: Iterable[tuple[Field, Box]]) -> Box:
    """The hull of boxes of fields. Along an axis that its field lacks, a box does not count."""
    ends: list[list[int]] = [[], [], []]
    for field, box in boxes:
        for axis in field.axes:
            ends[axis] += box.spans[axis]
    return Box.of_spans((min(along, default=0), max(along, default=1)) for along in ends)


def _from(corner: Triple, field: Field, box: Box) -> Box:
    """A box of the field, measured from the corner of the grid."""
    shift = triple(corner[axis] if axis in field.axes else 0 for axis in range(3))
    return Box.of_spans((lo - by, hi - by) for (lo, hi), by in zip(box.spans, shift, strict=True))


def _moved(statement: Assign, target: Field, corner: Triple) -> Assign:
    def in_file_coordinates(node: Expr) -> Expr:
        if node.op != "position":
            return node
        axis, index = node.detail
        return expr.position(axis, index.after(Index(1, corner[axis])))

    value = expr.rewrite(statement.value, in_file_coordinates)
    return replace(statement, box=_from(corner, target, statement.box), value=value)
