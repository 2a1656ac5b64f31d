"""What running the source symbolically leaves: a list of stores, each over all its iterations at once."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Literal

import numpy as np

from mpiwse.stencil import expr
from mpiwse.stencil.expr import INT64, DType, Expr
from mpiwse.stencil.frontends.fortran.pieces import Domain, pieces
from mpiwse.stencil.frontends.fortran.terms import (
    FALSE,
    TRUE,
    Affine,
    Array,
    Element,
    Refusal,
    Variable,
    affine,
    affines,
    choose,
    found,
    integer,
    make,
    section,
    substitute,
)
from mpiwse.stencil.ir import LOCAL

Fold = Literal["add", "min", "max"]
MAX_STORES = 10_000
_LARGEST_TABLE = 512


class Phase(IntEnum):
    SETUP = 0
    STEP = 1
    FINISH = 2


@dataclass(frozen=True, eq=False)
class Store:
    """Every subscript in it is affine. With `fold`, the variables that the target lacks are reduced."""

    array: Array
    subscripts: tuple[Expr, ...]
    value: Expr
    domain: Domain
    loops: tuple[Variable, ...]
    time: float
    phase: Phase
    origin: str
    fold: Fold | None = None
    # For those that no statement asks for. "undo" takes back what a parallel loop stored after a stop, "stop" keeps a
    # scalar as it is at one, and "naming" moves the cells of swapped arrays to the names that they have in the source.
    purpose: Literal["undo", "stop", "naming"] | None = None

    @property
    def cells(self) -> list[range]:
        return image(self.subscripts, self.domain)

    def accesses(self) -> list["Store | Element"]:
        """Its target, and then what it reads."""
        return [self, *found(Element, self.value)]


@dataclass(eq=False)
class StopSite:
    """A STOP on one path through the source."""

    origin: str
    statement: str
    status: int | None
    # What it sets the flag to.
    flag: Expr
    phase: Phase
    time: int
    # What each variable holds there.
    values: dict[Any, Any]
    # The parallel loops around it, and the place among their iterations of the first that reaches it.
    loops: tuple[Variable, ...]
    first: Expr
    in_tiles: bool = False
    # It is in an elemental function that is applied to arrays.
    is_elemental: bool = False
    # The variables that decide whether it is reached, other than as subscripts.
    off_grid: set[Variable] = field(default_factory=set)
    # When the flag is set, which is after those loops, and on what condition.
    flagged: int = 0
    reached: Expr = FALSE
    # The results that do not hold what the source's variables do there.
    lost: set[Array] = field(default_factory=set)


def image(subscripts: tuple[Expr, ...], domain: Domain) -> list[range]:
    return [form.image(domain) for form in affines(subscripts)]


def overlap(one: list[range], other: list[range]) -> bool:
    def meet(a: range, b: range) -> bool:
        # The cells of a fall in with those of b, if ever, within b.step of them.
        common = a[max(-((a.start - b.start) // a.step), 0) :]
        return any(cell in b for cell in common[: b.step])

    return all(map(meet, one, other))


def identity(fold: Fold, dtype: DType) -> Expr:
    if fold == "add":
        return expr.const(0, dtype)
    if dtype.kind == "f":
        return expr.const(np.finfo(dtype).max * (1 if fold == "min" else -1), dtype)
    return expr.const(np.iinfo(dtype).max if fold == "min" else np.iinfo(dtype).min, dtype)


class Trace:
    def __init__(self) -> None:
        self.stores: list[Store] = []
        # Those of initial values, which come before all others.
        self.prologue: list[Store] = []
        self.origin = ""
        self.phase = Phase.SETUP
        # The time at which each phase began.
        self.starts = {Phase.SETUP: 0}
        self.loops: tuple[Variable, ...] = ()
        # The condition under which the present statement runs.
        self.guard = TRUE
        # The arrays that the open loops write.
        self.changing: frozenset[Array] = frozenset()
        self.stops: list[StopSite] = []
        self.stop_flag = Array(f"stop{LOCAL}", INT64, (), "", "result")
        # After the time loop, the number of steps that were begun.
        self.steps_done = Variable("steps", range(1), "time")
        self._time = 0
        self._folds: dict[tuple[Array, tuple[Expr, ...]], tuple[Fold, list[Variable], Expr]] = {}

    def begin(self, phase: Phase) -> None:
        self._time += 1
        self.phase, self.starts[phase] = phase, self._time

    def tick(self) -> int:
        """A time that no other store has."""
        self._time += 1
        return self._time - 1

    def element(self, array: Array, subscripts: tuple[Expr, ...] = ()) -> Expr:
        plain = tuple(form.term if (form := affine(each)) else each for each in subscripts)
        return Element(array, plain, self._time, self.loops, self.origin).term

    def read(self, array: Array, subscripts: tuple[Expr, ...]) -> Expr:
        """A constant, if it is an entry of a table that has been filled with constants."""
        if array.size <= _LARGEST_TABLE and array not in self.changing and all(s.op == "const" for s in subscripts):
            cell = image(subscripts, {})
            for store in reversed(self.prologue + self.stores):
                if store.array is array and overlap(cell, store.cells):
                    at: dict[Expr, Expr] = {}
                    for (variable, scale, offset), (index,) in zip(affines(store.subscripts), cell, strict=True):
                        if variable:
                            at[variable.term] = integer((index - offset) // scale)
                    value = substitute(store.value, at)
                    is_there = all(substitute(a, at) is b for a, b in zip(store.subscripts, subscripts, strict=True))
                    if value.op == "const" and is_there and not store.fold:
                        return value
                    break
        return self.element(array, subscripts)

    def write(self, array: Array, subscripts: tuple[Expr, ...], value: Expr, axes: list[Variable]) -> None:
        old = self.element(array, subscripts)
        self._add(old, choose(self.guard, value, old), [*self.loops, *axes])

    def rename(self, home: Array, value: Expr) -> None:
        """Writes a whole array, whatever the guard and also after a stop."""
        count, axes = len(self.stores), [section(place, len(each)) for place, each in enumerate(home.bounds)]
        subscripts = tuple(make("add", axis.term, integer(b.start)) for axis, b in zip(axes, home.bounds, strict=True))
        self._add(self.element(home, subscripts), value, axes)
        self.stores[count:] = [replace(store, purpose="naming") for store in self.stores[count:]]

    def keep(self, array: Array, value: Expr) -> None:
        """Writes a scalar, whatever the guard."""
        self._add(self.element(array), value, [])

    def initialise(self, array: Array, subscripts: tuple[Expr, ...], value: Expr, axes: list[Variable]) -> None:
        domain = {axis: axis.values for axis in axes}
        self.prologue.append(Store(array, subscripts, value, domain, (), -1, Phase.SETUP, array.origin))

    def _add(self, old: Expr, new: Expr, variables: list[Variable], fold: Fold | None = None) -> None:
        if not all(variable.values for variable in variables):
            return
        for domain, target, value in pieces({each: each.values for each in variables}, old, new):
            element, kept = target.detail, value.detail
            is_same = isinstance(kept, Element) and (kept.array, kept.subscripts) == (element.array, element.subscripts)
            if is_same and kept.time == element.time:
                continue
            for each in (element, *found(Element, value)):
                _require_inside(each, domain)
            store = Store(element.array, element.subscripts, value, domain, self.loops, 0, self.phase, self.origin)
            self.stores.append(replace(store, time=self._time, fold=fold))
        self._time += 1
        if len(self.stores) > MAX_STORES:
            raise Refusal(f"unrolled and inlined, the source has over {MAX_STORES:,} assignments, which is the limit.")

    def reduce(self, fold: Fold, over: list[Variable], value: Expr) -> Expr:
        """The sum, least or greatest of `value` as these variables take all their values."""
        if not all(variable.values for variable in over):
            return identity(fold, value.dtype)
        inner = (
            self._folds.get((value.detail.array, value.detail.subscripts))
            if isinstance(value.detail, Element)
            else None
        )
        if inner and inner[0] == fold and all(each.kind == "loop" for each in over):
            over, value = over + inner[1], inner[2]
        value = choose(self.guard, value, identity(fold, value.dtype)) if self.loops else value
        kept = [each for each in found(Variable, value) if each not in over and each.kind != "time"]
        terms = self._temporary("terms", value, kept + over)
        parts = list(pieces({each: each.values for each in kept + over}, terms, value))
        whole = value
        if len(parts) > 1:
            self._add(terms, value, kept + over)
            value = self.element(terms.detail.array, terms.detail.subscripts)
        total = self._temporary("fold", value, kept)
        self._add(total, value, kept + over, fold)
        if all(each.kind == "loop" for each in kept):
            self._folds[total.detail.array, total.detail.subscripts] = fold, over, whole
        return self.element(total.detail.array, total.detail.subscripts)

    def _temporary(self, name: str, value: Expr, variables: list[Variable]) -> Expr:
        """An element of a new array, which lies over the cells that `value` reads."""
        forms = [form for e in found(Element, value) for each in e.subscripts if (form := affine(each))]
        along = [next((form for form in forms if form.variable is each), Affine(each, 1, 0)) for each in variables]
        spans = [form.image({each: each.values for each in variables}) for form in along]
        array = Array(name, value.dtype, tuple(range(span.start, span.stop) for span in spans), self.origin)
        return self.element(array, tuple(form.term for form in along))

    def combined(self, fold: Fold, start: Expr, total: Expr) -> Expr:
        return total if start is identity(fold, start.dtype) else make(fold, start, total)


def _require_inside(element: Element, domain: Domain) -> None:
    array = element.array
    for place, (cells, bounds) in enumerate(zip(image(element.subscripts, domain), array.bounds, strict=True), 1):
        for end in (cells[0], cells[-1]):
            if end not in bounds:
                raise Refusal(
                    f"subscript {place} of {array.name} reaches {end}, outside its bounds "
                    f"{bounds.start}:{bounds.stop - 1}.",
                    element.origin,
                )
