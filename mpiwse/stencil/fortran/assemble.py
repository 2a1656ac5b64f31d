"""From the trace of a whole run to a program."""

from dataclasses import replace

from mpiwse.common.box import Box, hull, without
from mpiwse.common.errors import InputError
from mpiwse.stencil.expr import Expr
from mpiwse.stencil.fortran.memory import TEXT, Memory
from mpiwse.stencil.fortran.passes import (
    Components,
    arrays_of,
    live,
    require_known,
    with_copies,
    without_single_iterations,
)
from mpiwse.stencil.fortran.placing import Placement, merged
from mpiwse.stencil.fortran.rotations import Schedule, inherited, reads, touches, writes
from mpiwse.stencil.fortran.state import View
from mpiwse.stencil.fortran.terms import Array, Element, Unknown, found
from mpiwse.stencil.fortran.trace import Phase
from mpiwse.stencil.ir import LOCAL, MAX_STATEMENTS, Assign, Field, Program, too_many_statements


def assemble(memory: Memory, steps: int, swaps: list[tuple[Array, ...]]) -> Program:
    trace, entry = memory.trace, memory.entry
    arguments = _name_results(memory)
    stores = trace.prologue + trace.stores
    results = {a for a in arrays_of(stores) if a.role == "result"} | {a for swap in swaps for a in swap}
    stores = live(stores, results)
    require_known(stores)
    if not stores:
        raise InputError(f"{entry.origin}: {entry.name} changes none of its arrays, so there is nothing to run.")
    stores = [without_single_iterations(store) for store in stores]
    components = Components(stores, swaps)
    arrays = dict.fromkeys([*arguments, *arrays_of(stores), *(array for swap in swaps for array in swap)])
    _make_names_unique([*arrays])
    rotations = [each for swap in swaps for each in zip(*(components.parts(a).values() for a in swap), strict=True)]
    rotating = {array for rotation in rotations for array in rotation}
    stores = with_copies([part for store in stores for part in components.split(store)], trace.starts, rotating)
    placed = [part for array in arrays if array.role == "result" for part in components.parts(array).values()]
    placed = [
        array
        for array in dict.fromkeys([*placed, *arrays_of(stores), *(a for r in rotations for a in r)])
        if len(array.bounds) <= 3 and array.size
    ]
    names = {a: f"({a.name} {number})" if a.role == "temporary" else a.name for number, a in enumerate(placed)}
    placement = Placement(stores, names, rotations)
    fields = {name: placement.field(array) for array, name in names.items()}
    phases = [merged([placement.statement(store) for store in stores if store.phase == phase]) for phase in Phase]
    if len(statements := [statement for phase in phases for statement in phase]) > MAX_STATEMENTS:
        raise too_many_statements(statements[MAX_STATEMENTS].origin)
    for name, field in fields.items():
        setup, step, finish = phases
        # What passes from one step to the next is state, which a checkpoint must have.
        is_unset = inherited(setup + step + finish, name) and not name.startswith("(")
        is_carried = writes(step, name) and (
            reads(finish, name) or any(a.overlaps(b) for a in inherited(step, name) for b in writes(step, name))
        )
        if is_unset or is_carried or any(names[array] == name for array in rotating):
            fields[name] = replace(field, scratch=False)
    for array, name in names.items():
        if name in memory.request.shapes and _is_overwritten(fields[name], phases[Phase.SETUP]):
            memory.notices[f"{array.origin}: {name} is given, but the source sets all of it before it is read."] = None
    schedule = Schedule(fields, phases, [tuple(names[array] for array in each) for each in rotations], steps)
    schedule.rotate()
    statements = schedule.setup + schedule.step + schedule.finish
    used = {name: touches(statements, name) for name in fields}
    fields = {
        name: replace(f, initial=None) if f.scratch else f for name, f in fields.items() if used[name] or not f.scratch
    }
    return Program(
        name=entry.name,
        grid=_hull([(field, field.box) for field in fields.values()]).hi,
        fields=fields,
        step=tuple(schedule.step),
        steps=steps,
        active=_hull([(field, hull(used[name])) for name, field in fields.items() if used[name]]),
        rotations=tuple(schedule.rotations),
        setup=tuple(schedule.setup),
        finish=tuple(schedule.finish),
        parameters=memory.parameters,
    )


def _is_overwritten(field: Field, setup: list[Assign]) -> bool:
    return bool(field.axes) and not inherited(setup, field.name) and not without([field.box], writes(setup, field.name))


def _hull(boxes: list[tuple[Field, Box]]) -> Box:
    """Along an axis that its field lacks, a box does not count."""
    ends = [[end for field, box in boxes if axis in field.axes for end in box.spans[axis]] for axis in range(3)]
    return Box.of_spans((min(along, default=0), max(along, default=1)) for along in ends)


def _name_results(memory: Memory) -> list[Array]:
    """Stores the scalars that are results. Gives the entry's array arguments, which are fields even if unused."""
    trace, entry, arguments = memory.trace, memory.entry, []
    for cell, value in memory.known().items():
        is_argument = cell.unit is entry and cell.name in entry.arguments
        is_visible = cell.is_shared or (cell.unit is entry and cell.lasts)
        if isinstance(value, View):
            arguments += [value.array] * is_argument
            if is_visible and "allocatable" in cell.declaration.attributes:
                value.array.name, value.array.role = cell.name, "result"
        elif isinstance(value, Expr) and is_visible and cell in memory.cells.values() and cell.dtype != TEXT:
            sources = live(trace.stores, {read.array for read in found(Element, value) if not read.array.bounds})
            unknowns = [each for term in (value, *(store.value for store in sources)) for each in found(Unknown, term)]
            is_owed = (is_argument and cell.name in memory.lessons.written) or memory.is_given_as_field(cell)
            if any(each.skipped for each in unknowns) and is_owed:
                memory.notices[f"{entry.origin}: {cell.name} depends on a timer, so it is not among the results."] = (
                    None
                )
            elif is_owed or (not unknowns and _is_reduced(value, memory)):
                memory.scalar_field(cell).role = "result"
                arguments.append(memory.scalar_field(cell))
                trace.origin = cell.declaration.origin
                trace.keep(memory.scalar_field(cell), value)
    return arguments


def _is_reduced(value: Expr, memory: Memory) -> bool:
    """Whether it comes from a reduction, through scalars alone."""
    scalars = [store for store in memory.trace.stores if not store.array.bounds]
    return any(store.fold for store in live(scalars, {read.array for read in found(Element, value)}))


def _make_names_unique(arrays: list[Array]) -> None:
    taken: set[str] = set()
    for array in sorted((a for a in arrays if a.role != "temporary"), key=lambda array: array.role != "result"):
        # The source does not show such a variable, so nothing checks what it holds at the end.
        array.name += LOCAL * (array.role == "local")
        name, number = array.name, 1
        while array.name in taken:
            number += 1
            array.name = f"{name}.{number}"
        taken.add(array.name)
