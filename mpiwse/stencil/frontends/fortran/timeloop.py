"""Runs the body of the time loop once. Scalars that pass from step to step become fields, and swaps rotations."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mpiwse.stencil.expr import Expr
from mpiwse.stencil.frontends.fortran.interpreter import Interpreter
from mpiwse.stencil.frontends.fortran.memory import TEXT
from mpiwse.stencil.frontends.fortran.state import Cell, View, is_undefined, unknown
from mpiwse.stencil.frontends.fortran.stops import Stopped, is_reached
from mpiwse.stencil.frontends.fortran.syntax import Do, Jump
from mpiwse.stencil.frontends.fortran.terms import (
    TRUE,
    Affine,
    Array,
    Refusal,
    Unknown,
    Variable,
    choose,
    convert,
    found,
    integer,
    make,
)
from mpiwse.stencil.frontends.fortran.trace import Phase, StopSite


class TimeLoop:
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter, self._memory, self._trace = interpreter, interpreter.memory, interpreter.trace
        # None until there is a time loop.
        self.steps: int | None = None
        self.rotations: list[tuple[Array, ...]] = []
        # If it has an EXIT: the flag which that clears, and where the loop is.
        self.exit: tuple[Array, str] | None = None

    def run(self, loop: Do, counter: Cell | None, values: range) -> None:
        interpreter, memory = self._interpreter, self._memory

        def body() -> None:
            if counter:
                step = Variable(counter.name, range(1), "time")
                memory.values[counter] = convert(Affine(step, values.step, values.start).term, counter.dtype)
            end = Jump(loop.origin, "cycle")
            if interpreter.branch(memory.values[interpreter.running], (*loop.body, end), (end,)) != "cycle":
                raise Refusal("the time loop can be left only with EXIT.", loop.origin)

        memory.values[interpreter.running], interpreter.time_loop = TRUE, loop
        try:
            self.repeat(body, len(values), counter)
        finally:
            interpreter.time_loop = None
        last = integer(values.start + len(values) * values.step)
        if memory.values[interpreter.running] is not TRUE:
            running = memory.scalar_field(interpreter.running)
            self.exit = running, loop.origin
            left_at = Affine(self._trace.steps_done, values.step, values.start - values.step).term
            last = choose(self._trace.element(running), last, left_at)
        if counter:
            memory.values[counter] = convert(last, counter.dtype)

    def repeat(self, body: Callable[[], None], steps: int, counter: Cell | None = None) -> None:
        """Runs the body again and again, until all that it changes is known."""
        memory, trace = self._memory, self._trace
        before, count, earlier_stops = dict(memory.values), len(trace.stores), len(trace.stops)
        carried: dict[Cell, None] = {}
        arrays: set[Array] = set()
        # Names that would be left behind by a rotation.
        stale: dict[Cell, Any] = {}
        while True:
            memory.values, trace.phase = dict(before), Phase.SETUP
            del trace.stores[count:], trace.stops[earlier_stops:]
            for cell in carried:
                if not is_undefined(first := memory.get(cell)):
                    self._keep(cell, first)
            trace.begin(Phase.STEP)
            trace.changing = frozenset(arrays)
            memory.values |= {cell: trace.element(memory.scalar_field(cell)) for cell in carried}
            memory.values |= {cell: f"{cell.name} is used by name, while pointers to it are swapped." for cell in stale}
            entered, start = dict(memory.values), len(trace.stores)
            with suppress(Stopped):
                body()
            ended, memory.values = memory.values, entered
            changed = [cell for cell, value in ended.items() if cell is not counter and value != entered.get(cell)]
            scalars = {cell: None for cell in changed if not cell.declaration.shape and cell.dtype != TEXT}
            successors, left = self._swaps({cell: ended[cell] for cell in changed if cell.declaration.shape})
            written = {s.array for s in trace.stores[start:] if s.array.role != "temporary"} | set(successors)
            if scalars.keys() <= carried.keys() and written <= arrays and left.keys() <= stale.keys():
                break
            carried, arrays, stale = carried | scalars, arrays | written, stale | left
        for cell in carried:
            self._keep(cell, ended[cell])
        trace.begin(Phase.FINISH)
        for cell in carried:
            is_settled = steps and (ended[cell].op == "const" or found(Unknown, ended[cell]))
            memory.values[cell] = ended[cell] if is_settled else trace.element(memory.scalar_field(cell))
        for cell in changed:
            if cell.dtype == TEXT:
                memory.values[cell] = unknown(f"the string {cell.name}, which the time loop changes.", TEXT)
            elif cell.declaration.shape and not isinstance(memory.get(cell), View) and ended[cell] is not None:
                memory.values[cell] = f"{cell.name} gets its storage inside the time loop, and is used outside it."
                memory.left_by_loop[cell] = ended[cell]
        self.steps, self.rotations = steps, _cycles(successors)
        stops = trace.stops[earlier_stops:]
        self._rename_at_stops(stops, ended, successors, stale)
        self._return_to_targets(stale, steps, bool(stops))

    def _keep(self, cell: Cell, value: Expr) -> None:
        self._trace.keep(self._memory.scalar_field(cell), value)

    def _swaps(self, ended: dict[Cell, Any]) -> tuple[dict[Array, Array], dict[Cell, Any]]:
        """The array whose place each one takes, and the other names for these."""
        memory, successors = self._memory, dict[Array, Array]()
        moved = {cell: (memory.get(cell), end) for cell, end in ended.items()}
        moved = {
            cell: ends for cell, ends in moved.items() if ends[0] != ends[1] and not isinstance(ends[0], str | None)
        }
        for cell, (start, end) in moved.items():
            is_alike = isinstance(end, View) and start[1:] == end[1:] and start.array.bounds == end.array.bounds
            if not is_alike or successors.setdefault(start.array, end.array) is not end.array:
                raise Refusal(f"the time loop changes what {cell.name} stands for, other than by swapping like arrays.")
        if set(successors) != set(successors.values()):
            raise Refusal("the pointers that the time loop moves do not end up as a rotation of the same arrays.")
        views = {cell: view for cell, view in memory.known().items() if isinstance(view, View) and cell not in moved}
        return successors, {cell: view for cell, view in views.items() if view.array in successors}

    def _rename_at_stops(
        self, stops: list[StopSite], ended: dict[Cell, Any], successors: dict[Array, Array], stale: dict[Cell, Any]
    ) -> None:
        """The step of a stop ends with its rotation like any other, though the source may stop before its swaps."""
        memory, trace = self._memory, self._trace
        named = {view.array for view in stale.values()}
        swapped = {array for cycle in self.rotations if named.isdisjoint(cycle) for array in cycle}
        starts = {cell: memory.get(cell) for cell in ended if cell.declaration.shape}
        starts = {cell: view for cell, view in starts.items() if isinstance(view, View) and view.array in swapped}
        places, moves = {held: place for place, held in successors.items()}, dict[Array, Expr]()
        for cell, start in starts.items():
            subscripts = View.whole(start.array).subscripts
            value = own = trace.element(start.array, subscripts)
            for site in stops:
                then = site.values.get(cell, start)
                if not isinstance(then, View) or then.array not in places:
                    site.lost.add(start.array)
                elif places[then.array] is not start.array:
                    value = choose(is_reached(trace, site), trace.element(places[then.array], subscripts), value)
            if value is not own:
                moves[start.array] = value
        for home, value in moves.items():
            trace.rename(home, value)
        for site in stops:
            site.values |= starts | stale

    def _return_to_targets(self, stale: dict[Cell, Any], steps: int, may_stop: bool) -> None:
        """Statements name an array by its place in a rotation. A TARGET's name stays with its cells."""
        memory, trace = self._memory, self._trace
        for cycle in self.rotations:
            if not any(view.array in cycle for view in stale.values()):
                continue
            homes = {array: cycle[(place + steps) % len(cycle)] for place, array in enumerate(cycle)}
            turns = make("mod", trace.steps_done.term if may_stop else integer(steps), integer(len(cycle)))
            cells = [trace.element(array, View.whole(array).subscripts) for array in cycle]
            for home in homes.values():
                place = cycle.index(home)
                value = cells[place]
                for turn in range(1, len(cycle)):
                    value = choose(make("eq", turns, integer(turn)), cells[place - turn], value)
                trace.rename(home, value)
            for cell, view in memory.known().items():
                if isinstance(view, View) and view.array in homes:
                    memory.values[cell] = view._replace(array=homes[view.array])
        memory.values |= stale


def _cycles(successors: dict[Array, Array]) -> list[tuple[Array, ...]]:
    cycles: list[tuple[Array, ...]] = []
    for array in successors:
        if not any(array in cycle for cycle in cycles):
            cycle = [array]
            while successors[cycle[-1]] is not array:
                cycle.append(successors[cycle[-1]])
            cycles.append(tuple(cycle))
    return cycles
