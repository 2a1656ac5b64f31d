"""MLIR's floating-point operations in the IR's. Nothing is folded or reordered: that is the plan's job."""

from collections.abc import Callable
from functools import partial

from mpiwse.stencil import expr
from mpiwse.stencil.expr import Expr, apply, const, where
from mpiwse.stencil.frontends.mlir.constants import FALSE, TRUE, known
from mpiwse.stencil.frontends.mlir.integers import sign_extend
from mpiwse.stencil.operations import named_in


def _is_nan(a: Expr) -> Expr:
    return apply("ne", a, a)


def _sign(a: Expr) -> Expr:
    return apply("copysign", const(1, a.dtype), a)


def _extreme(which: str, a: Expr, b: Expr) -> Expr:
    """Passes a NaN on, as the IR's `min` and `max` do, but also puts -0.0 below 0.0."""
    if any(value is not None and value != 0 for value in (known(a), known(b))):
        return apply(which, a, b)
    return where(apply("eq", a, b), apply("copysign", a, apply(which, _sign(a), _sign(b))), apply(which, a, b))


def _round_half_away(a: Expr) -> Expr:
    # floor(a + 0.5) is wrong just below a half, and for large odd numbers.
    whole = apply("trunc", a)
    rounds_away = apply("le", const(0.5, a.dtype), apply("abs", apply("sub", a, whole)))
    return where(rounds_away, apply("add", whole, _sign(a)), whole)


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    count = known(sign_extend(exponent, expr.INT64))
    if count is None:
        return apply("pow", base, sign_extend(exponent, base.dtype))
    return expr.integer_power(base, int(count))


FLOAT_OPERATIONS: dict[str, Callable[..., Expr]] = {
    **{name: partial(apply, operation.name) for name, operation in named_in("mlir").items()},
    "arith.minimumf": partial(_extreme, "min"),
    "arith.maximumf": partial(_extreme, "max"),
    "arith.minnumf": lambda a, b: where(apply("or", apply("lt", b, a), _is_nan(a)), b, a),
    "arith.maxnumf": lambda a, b: where(apply("or", apply("lt", a, b), _is_nan(a)), b, a),
    "math.fpowi": _integer_power,
    "math.fma": lambda a, b, c: apply("add", apply("mul", a, b), c),
    "math.rsqrt": lambda a: apply("div", const(1, a.dtype), apply("sqrt", a)),
    "math.round": _round_half_away,
}


def _differ(a: Expr, b: Expr) -> Expr:
    return apply("or", apply("lt", a, b), apply("lt", b, a))


def _unordered(a: Expr, b: Expr) -> Expr:
    return apply("or", _is_nan(a), _is_nan(b))


# By the number of the predicate. One that starts with u is also true if either side is a NaN.
FLOAT_COMPARISONS: list[Callable[..., Expr]] = [
    lambda a, b: FALSE,
    lambda a, b: apply("eq", a, b),  # oeq
    lambda a, b: apply("lt", b, a),  # ogt
    lambda a, b: apply("le", b, a),  # oge
    lambda a, b: apply("lt", a, b),  # olt
    lambda a, b: apply("le", a, b),  # ole
    _differ,  # one
    lambda a, b: apply("not", _unordered(a, b)),  # ord
    lambda a, b: apply("not", _differ(a, b)),  # ueq
    lambda a, b: apply("not", apply("le", a, b)),  # ugt
    lambda a, b: apply("not", apply("lt", a, b)),  # uge
    lambda a, b: apply("not", apply("le", b, a)),  # ult
    lambda a, b: apply("not", apply("lt", b, a)),  # ule
    lambda a, b: apply("ne", a, b),  # une
    _unordered,  # uno
    lambda a, b: TRUE,
]
