"""Which variables are the results of a run, and what they hold at its end and at each STOP."""

from collections.abc import Iterator

from mpiwse.stencil.expr import Expr
from mpiwse.stencil.frontends.fortran.memory import TEXT, Memory
from mpiwse.stencil.frontends.fortran.passes import live
from mpiwse.stencil.frontends.fortran.state import Cell, View
from mpiwse.stencil.frontends.fortran.terms import Array, Carried, Element, Unknown, Variable, choose, found
from mpiwse.stencil.frontends.fortran.trace import Store


def name_results(memory: Memory) -> list[Array]:
    """Stores the scalars that are results. Gives the entry's array arguments, which are fields even if unused."""
    trace, entry, arguments = memory.trace, memory.entry, []
    for cell, held in memory.known().items():
        value = memory.left_by_loop.get(cell) if isinstance(held, str) else held
        is_argument = cell.unit is entry and cell.name in entry.arguments
        is_visible = cell.is_shared or (cell.unit is entry and cell.lasts)
        if isinstance(value, View):
            if is_argument:
                arguments.append(value.array)
            if is_visible and "allocatable" in cell.declaration.attributes:
                value.array.name, value.array.role, value.array.holds_name = cell.name, "result", True
                for site in trace.stops:
                    then = memory.value_among(site.values, cell)
                    if not isinstance(then, View) or then.array is not value.array:
                        site.lost.add(value.array)
        elif isinstance(value, Expr) and is_visible and cell in memory.cells.values() and cell.dtype != TEXT:
            sources = live(trace.stores, {read.array for read in found(Element, value) if not read.array.bounds})
            terms = [value, *(store.value for store in sources)]
            unknowns = [each for term in terms for each in found(Unknown, term)]
            counts_steps = any(trace.steps_done in found(Variable, term) for term in terms)
            is_owed = (is_argument and cell.name in memory.lessons.written) or memory.is_given_as_field(cell)
            if any(each.skipped for each in unknowns) and is_owed:
                memory.notify(f"{cell.name} depends on a timer, so it is not among the results.", entry.origin)
            elif is_owed or (not unknowns and not counts_steps and _is_reduced(value, memory)):
                field = memory.scalar_field(cell)
                field.role = "result"
                arguments.append(field)
                trace.origin = cell.declaration.origin
                trace.stores += _at_stops(memory, cell)
                trace.keep(field, value)
    return arguments


def _is_reduced(value: Expr, memory: Memory) -> bool:
    """Whether it comes from a reduction, through scalars alone."""
    scalars = [store for store in memory.trace.stores if not store.array.bounds]
    return any(store.fold for store in live(scalars, {read.array for read in found(Element, value)}))


def _at_stops(memory: Memory, cell: Cell) -> Iterator[Store]:
    """Gives a scalar's field the value that it has at whichever stop is reached, just before the flag is set."""
    field = memory.scalar_field(cell)
    for site in memory.trace.stops:
        value = memory.value_among(site.values, cell)
        is_unset = isinstance(read := value.detail, Element) and read.array is field and not read.time
        varies = (
            bool(found(Carried, value))
            or any(each.kind != "time" for each in found(Variable, value))
            or any(loop in site.loops for each in found(Element, value) for loop in each.loops)
        )
        if varies or found(Unknown, value) or (is_unset and not memory.is_given_as_field(cell)):
            site.lost.add(field)
        else:
            value = choose(site.reached, value, Element(field, (), site.flagged, (), site.origin).term)
            yield Store(field, (), value, {}, (), site.flagged, site.phase, site.origin, purpose="stop")
