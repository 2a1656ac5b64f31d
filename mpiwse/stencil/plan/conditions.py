"""The conditions under which a value depends on each cell that it reads, and whether conditions can hold together."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mpiwse.stencil import expr
from mpiwse.stencil.expr import BOOL, Access, Expr

ALWAYS = expr.const(True, BOOL)
_CONNECTIVES = ("and", "or", "not")
_MOST_TESTS = 12


def both(one: Expr, other: Expr) -> Expr:
    return other if one is ALWAYS else one if other is ALWAYS else expr.apply("and", one, other)


class Read(NamedTuple):
    access: Access
    # The condition under which the value depends on it.
    when: Expr
    # The value is then that cell's, unchanged.
    is_copy: bool


def reads_of(value: Expr) -> Iterator[Read]:
    reached: dict[Expr, dict[bool, Expr]] = defaultdict(dict, {value: {True: ALWAYS}})

    def reach(node: Expr, when: Expr, is_copy: bool = False) -> None:
        before = reached[node].get(is_copy, when)
        is_always = ALWAYS in (before, when)
        reached[node][is_copy] = ALWAYS if is_always else when if before is when else expr.apply("or", before, when)

    for node in reversed(expr.walk(value)):
        for is_copy, when in reached[node].items():
            if node.op == "read":
                yield Read(node.detail, when, is_copy)
            elif node.op == "where":
                condition, yes, no = node.args
                reach(condition, when)
                reach(yes, both(when, condition), is_copy)
                reach(no, both(when, expr.apply("not", condition)), is_copy)
            elif node.op in ("and", "or") and node.dtype == BOOL:
                first, second = node.args
                reach(first, when)
                reach(second, both(when, first if node.op == "and" else expr.apply("not", first)))
            else:
                for arg in node.args:
                    reach(arg, when)


def may_hold(here: Expr, elsewhere: Expr = ALWAYS) -> bool:
    """Whether `here` may be true at a cell while `elsewhere` is at another. Comparisons are taken to be unrelated."""
    orders = [_logic_of(here), _logic_of(elsewhere)]
    tests = {
        (node, side): (node, 0 if is_uniform(node) else side)
        for side, order in enumerate(orders)
        for node in order
        if node.op not in (*_CONNECTIVES, "const")
    }
    distinct = dict.fromkeys(tests.values())
    if len(distinct) > _MOST_TESTS:
        return True
    # A truth table: each bit of a number is one of its rows.
    every_row = holds = (1 << 2 ** len(distinct)) - 1
    columns = {test: every_row // ((1 << 2**place) + 1) for place, test in enumerate(distinct)}
    for side, order in enumerate(orders):
        rows: dict[Expr, int] = {}
        for node in order:
            if node.op == "not":
                rows[node] = every_row ^ rows[node.args[0]]
            elif node.op in _CONNECTIVES:
                one, other = (rows[arg] for arg in node.args)
                rows[node] = one & other if node.op == "and" else one | other
            elif node.op == "const":
                rows[node] = every_row if node.detail else 0
            else:
                rows[node] = columns[tests[node, side]]
        holds &= rows[order[-1]]
    return bool(holds)


def _logic_of(condition: Expr) -> list[Expr]:
    """Its connectives and what they join, each after its arguments."""
    order, joined = expr.walk(condition), {condition}
    for node in reversed(order):
        if node in joined and node.op in _CONNECTIVES:
            joined.update(node.args)
    return [node for node in order if node in joined]


def is_uniform(test: Expr) -> bool:
    """Whether it is the same at every cell."""
    return not any(
        node.op == "position" or (node.op == "read" and any(index.scale for index in node.detail.indices))
        for node in expr.walk(test)
    )
