"""Decides whether the iterations of a loop are independent. What it cannot prove counts as a dependence."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mpiwse.stencil import expr
from mpiwse.stencil.expr import Expr
from mpiwse.stencil.frontends.fortran.terms import (
    Affine,
    Array,
    Element,
    NotParallel,
    Refusal,
    Variable,
    affines,
    choose,
    found,
    make,
)
from mpiwse.stencil.frontends.fortran.trace import Fold, Store, identity, image, overlap

_FOLDS: tuple[Fold, ...] = ("add", "max", "min")


class _Access(NamedTuple):
    forms: tuple[Affine, ...]
    cells: tuple[range, ...]
    # The values of the loop's variable for which it happens.
    when: range
    writes: bool


def indexes(store: Store, variable: Variable) -> bool:
    return store.array.role != "temporary" and any(form.variable is variable for form in affines(store.subscripts))


def require_independent(variable: Variable, stores: Sequence[Store], origin: str) -> None:
    """No cell may be written in one iteration, and read or written in another."""
    for store in stores:
        if store.array.role != "temporary" and not indexes(store, variable) and len(store.domain[variable]) > 1:
            reason = f"every iteration over {variable.name} writes the same cells of {store.array.name}"
            raise NotParallel(variable, f"{reason} ({store.origin}).", origin, repeats=True)
    for array, write, other, where in _conflicts(variable, stores):
        verb = "writes" if other.writes else "reads"
        reason = (
            f"the loop over {variable.name} carries a dependence: one iteration writes {_spelled(array, write)}, and "
            f"another {verb} that cell as {_spelled(array, other)} ({where}). Its iterations cannot run at once. "
            "Write to a second array, and copy it back after the loop."
        )
        if not any(form.variable is variable for form in write.forms[:3]):
            raise NotParallel(variable, reason, origin, repeats=len(write.forms) <= 3)
        raise Refusal(reason, origin)


def _conflicts(variable: Variable, stores: Sequence[Store]) -> Iterator[tuple[Array, _Access, _Access, str]]:
    accesses: dict[Array, dict[_Access, str]] = defaultdict(dict)
    for store in stores:
        when = store.domain.get(variable, variable.values)
        accesses[store.array][_Access(tuple(affines(store.subscripts)), tuple(store.cells), when, True)] = store.origin
        for read in found(Element, store.value):
            if variable in read.loops:
                cells = tuple(image(read.subscripts, store.domain))
                accesses[read.array][_Access(tuple(affines(read.subscripts)), cells, when, False)] = read.origin
    for array, all_of in accesses.items():
        for write in (each for each in all_of if each.writes and array.role != "temporary"):
            for other, where in all_of.items():
                is_own = any(a == b and a.variable is variable for a, b in zip(write.forms, other.forms, strict=True))
                is_once = len(write.when) == 1 and write.when == other.when
                if not is_own and not is_once and overlap(list(write.cells), list(other.cells)):
                    yield array, write, other, where


def _spelled(array: Array, access: _Access) -> str:
    def subscript(form: Affine) -> str:
        if form.variable is None or form.variable.kind == "section":
            return ":" if form.variable else str(form.offset)
        scale = {1: "", -1: "-"}.get(form.scale, f"{form.scale}*")
        return scale + form.variable.name + (f"{form.offset:+}" if form.offset else "")

    return f"{array.name}({','.join(map(subscript, access.forms))})"


def as_reduction(start: Expr, end: Expr) -> tuple[Fold, Expr] | None:
    """The fold and its term, if an iteration takes a scalar from `start` to `end` by folding in one."""
    holders: set[Expr] = {start}
    nodes = expr.walk(end)
    for node in nodes:
        if any(arg in holders for arg in node.args):
            holders.add(node)
    for fold in _FOLDS if start.dtype.kind in "if" else ():
        nothing = identity(fold, start.dtype)
        terms = {start: nothing}
        for node in nodes:
            if node in holders and node.dtype == start.dtype and (term := _term(node, fold, terms, holders)):
                terms[node] = term
        if end in terms:
            return fold, terms[end]
    return None


def _term(node: Expr, fold: Fold, terms: dict[Expr, Expr], holders: set[Expr]) -> Expr | None:
    op, args = node.op, node.args
    if op == "where":
        condition, yes, no = args
        if condition not in holders:
            return choose(condition, terms[yes], terms[no]) if yes in terms and no in terms else None
        # if (x > most) most = x
        compared = {"max": (no, yes), "min": (yes, no)}.get(fold)
        if condition.op not in ("lt", "le") or not compared or not all(map(_same, condition.args, compared)):
            return None
        op, args = fold, (no, yes)
    if op == "sub" and fold == "add" and args[1] not in holders:
        op, args = fold, (args[0], make("neg", args[1]))
    for so_far, more in (args, args[::-1]) if op == fold else ():
        if so_far in terms and more not in holders:
            return more if terms[so_far] is identity(fold, node.dtype) else make(fold, terms[so_far], more)
    return None


def _same(one: Expr, other: Expr) -> bool:
    """Whether they are equal, though their elements were read separately."""
    reads: dict[tuple[Array, tuple[Expr, ...], int], Expr] = {}

    def shared(node: Expr) -> Expr:
        read = node.detail
        return reads.setdefault((read.array, read.subscripts, read.time), node) if isinstance(read, Element) else node

    return expr.rewrite(one, shared) is expr.rewrite(other, shared)
