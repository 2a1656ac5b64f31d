"""Refuses a run that needs the first value of a scalar that nobody has set.

A scalar that passes from step to step is a field, so this cannot be seen where it is read: `if (it > 1) e = e_old`
is sound. The first steps are followed here with the scalars alone, until none of them is left without a value.
"""

from collections.abc import Sequence
from dataclasses import replace

from mpiwse.stencil import expr
from mpiwse.stencil.expr import Expr
from mpiwse.stencil.frontends.fortran.memory import Memory
from mpiwse.stencil.frontends.fortran.state import Cell
from mpiwse.stencil.frontends.fortran.terms import (
    Array,
    Element,
    Refusal,
    Unknown,
    Variable,
    folded,
    found,
    integer,
    symbol,
)
from mpiwse.stencil.frontends.fortran.trace import Phase, Store

_MOST_STEPS = 1000


def require_set(memory: Memory, stores: Sequence[Store], steps: int) -> None:
    """Every read in `stores` is of what its array holds at that moment."""
    scalars = _Scalars(memory)
    setup, step, finish = ([store for store in stores if store.phase == phase] for phase in Phase)
    scalars.follow(setup, 0)
    for number in range(min(steps, _MOST_STEPS)):
        if not scalars.any_unset(step + finish):
            return
        scalars.follow(step, number)
    if steps > _MOST_STEPS:
        scalars.presume_set()
    scalars.follow(finish, steps)
    scalars.require_results()


class _Scalars:
    """Each holds a constant, an `Unknown` that stems from one that is unset, or else some value."""

    def __init__(self, memory: Memory) -> None:
        self._flag = memory.trace.stop_flag
        self._values: dict[Array, Expr] = {}
        # The unknowns that are a first value itself, of a variable that no caller could have set.
        self._undefined: set[Expr] = set()
        for array, cell in memory.scalar_fields().items():
            if not memory.is_given_as_field(cell):
                self._values[array] = self._first(memory, cell)
        self._firsts = set(self._values.values())

    def _first(self, memory: Memory, cell: Cell) -> Expr:
        if cell.is_shared and memory.entry.kind != "program" and "intent(out)" not in cell.declaration.attributes:
            return memory.unset(cell)
        first = symbol(Unknown(f"{cell.name}, which is used before it is given a value."), cell.dtype)
        self._undefined.add(first)
        return first

    def any_unset(self, stores: Sequence[Store]) -> bool:
        used = {each.array for store in stores for each in store.accesses()}
        return any(found(Unknown, value) for array, value in self._values.items() if array in used)

    def follow(self, stores: Sequence[Store], step: int) -> None:
        """As if no stop is reached."""
        for store in stores:
            reads = [read.array for read in found(Element, store.value)]
            if store.purpose == "stop" or (store.array.bounds and not any(each in self._values for each in reads)):
                continue
            value = self._evaluate(store.value, step)
            unknowns = found(Unknown, value)
            if store.array.bounds or store.array is self._flag:
                if unknowns:
                    raise Refusal(f"this depends on {unknowns[0].reason}", store.origin)
            elif not store.fold and (value.op == "const" or isinstance(value.detail, Unknown)):
                self._values[store.array] = value
            elif unknowns:
                self._values[store.array] = symbol(replace(unknowns[0]), value.dtype)
            else:
                self._values.pop(store.array, None)

    def _evaluate(self, term: Expr, step: int) -> Expr:
        def rule(node: Expr) -> Expr:
            meaning = node.detail
            if isinstance(meaning, Element):
                return integer(0) if meaning.array is self._flag else self._values.get(meaning.array, node)
            if isinstance(meaning, Variable) and meaning.kind == "time":
                return integer(step)
            node = folded(node)
            # As after an IF that sets a variable on one side only: the source must not use it on the other.
            if node.op == "where" and (defined := [e for e in node.args[1:] if e not in self._undefined]):
                return defined[0] if len(defined) == 1 and not found(Unknown, node.args[0]) else node
            return node

        return expr.rewrite(term, rule)

    def presume_set(self) -> None:
        """A scalar that no step has used yet may be set in a later one."""
        self._values = {array: value for array, value in self._values.items() if value not in self._firsts}

    def require_results(self) -> None:
        for array, value in self._values.items():
            is_wanted = array.role == "result" and value not in self._undefined
            if is_wanted and (unknowns := found(Unknown, value)):
                raise Refusal(f"the result {array.name} depends on {unknowns[0].reason}", array.origin)
