"""Cuts a statement's iterations into pieces in which every subscript is a multiple of a variable plus a constant.

That is what turns `mod(i, n) + 1`, `max(i - 1, 1)` and `if (i > 1)` into an interior and its faces.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from mpiwse.stencil import expr
from mpiwse.stencil.expr import BOOL, Expr
from mpiwse.stencil.frontends.fortran.terms import (
    Affine,
    Element,
    Refusal,
    Variable,
    affine,
    found,
    obstacle,
    substitute,
    tabulate,
)

Domain = dict[Variable, range]
_MOST_PIECES = 17
_LONGEST = 10**7


def pieces(domain: Domain, target: Expr, value: Expr) -> Iterator[tuple[Domain, Expr, Expr]]:
    """`target` is the element that is written."""
    for variable in domain:
        subscripts, conditions = _irregular(variable, target, value)
        cuts = _cuts(variable, domain[variable], subscripts, conditions) if subscripts or conditions else []
        for values, forms in cuts:
            yield from pieces(domain | {variable: values}, substitute(target, forms), substitute(value, forms))
        if cuts:
            return
    for element in (*found(Element, target), *found(Element, value)):
        for subscript in element.subscripts:
            form = affine(subscript)
            if form is None or (form.variable and form.variable not in domain):
                refusal = obstacle(subscript, f"a subscript of {element.array.name}")
                refusal.origin = element.origin
                raise refusal
    yield domain, target, value


def _irregular(variable: Variable, target: Expr, value: Expr) -> tuple[list[Expr], list[Expr]]:
    """The subscripts that are not affine, and the conditions, that depend on this variable alone."""
    subscripts = [each for term in (target, value) for e in found(Element, term) for each in e.subscripts]
    subscripts = [each for each in dict.fromkeys(subscripts) if affine(each) is None]
    alone: dict[Expr, bool] = {}
    for node in expr.walk(value, *subscripts):
        alone[node] = all(alone[arg] for arg in node.args) and (node.op != "symbol" or node.detail is variable)
    conditions = [node for node in expr.walk(value) if alone[node] and node.dtype == BOOL and node.args]
    return [each for each in subscripts if alone[each]], conditions


def _cuts(
    variable: Variable, values: range, subscripts: list[Expr], conditions: list[Expr]
) -> list[tuple[range, dict[Expr, Expr]]]:
    if len(values) > _LONGEST:
        raise Refusal(f"a loop over {len(values):,} cells is longer than any wafer.")
    tables = {each: tabulate(each, variable, values) for each in (*subscripts, *conditions)}
    edges, slopes = {0, len(values)}, {}
    for subscript in subscripts:
        steps = np.diff(tables[subscript])
        slopes[subscript] = max((1, -1, 0), key=lambda slope: np.count_nonzero(steps == slope * values.step))
        edges.update((np.flatnonzero(steps != slopes[subscript] * values.step)[: 2 * _MOST_PIECES] + 1).tolist())
    if len(edges) > _MOST_PIECES + 1:
        raise obstacle(subscripts[0], "a subscript that is no offset")
    changes = {each: np.flatnonzero(np.diff(tables[each])) + 1 for each in conditions}
    conditions = [each for each in conditions if len(changes[each]) <= 2]
    more = edges.union(*(changes[each].tolist() for each in conditions))
    if len(more) <= _MOST_PIECES + 1:
        edges = more
    else:
        conditions = []
    cuts = []
    for start, stop in pairwise(sorted(edges)) if subscripts or conditions else ():
        forms = {each: expr.const(tables[each][start], BOOL) for each in conditions}
        for subscript, slope in slopes.items():
            offset = int(tables[subscript][start]) - slope * values[start]
            forms[subscript] = Affine(variable if slope else None, slope, offset).term
        cuts.append((values[start:stop], forms))
    return cuts
