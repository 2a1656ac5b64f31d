"""Works out the values that decide a program's structure: loop bounds, conditions and exponents."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mpiwse.stencil import expr
from mpiwse.stencil.expr import BOOL, Expr
from mpiwse.stencil.operations import OPERATIONS

TRUE, FALSE = expr.const(True, BOOL), expr.const(False, BOOL)

# The others are left to the engines, which may round them differently from numpy.
_EXACT: dict[str, Callable[..., Any]] = {
    **{name: operation.numpy for name, operation in OPERATIONS.items() if not operation.is_approximate},
    "where": np.where,
    "cast": np.asarray,
}

_known: WeakKeyDictionary[Expr, Any] = WeakKeyDictionary()


def known(root: Expr) -> Any:
    """The value as a numpy scalar, or None unless it is the same in every cell and step."""
    stack = [root]
    with np.errstate(all="ignore"):
        while stack:
            node = stack.pop()
            if node in _known:
                continue
            if node.op not in _EXACT:
                _known[node] = node.detail if node.op == "const" else None
            elif waiting := [arg for arg in node.args if arg not in _known]:
                stack += [node, *waiting]
            elif any(_known[arg] is None for arg in node.args):
                _known[node] = None
            else:
                _known[node] = _EXACT[node.op](*(_known[arg] for arg in node.args)).astype(node.dtype)[()]
    return _known[root]


def choose(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """`where`, which drops a side that is never taken, so that what it reads need not exist."""
    decided = known(condition)
    if decided is not None or if_true is if_false:
        return if_true if decided else if_false
    return condition if (if_true, if_false) == (TRUE, FALSE) else expr.where(condition, if_true, if_false)


def both(first: Expr, second: Expr) -> Expr:
    if FALSE in (first, second):
        return FALSE
    return first if second is TRUE else second if first is TRUE else expr.apply("and", first, second)
