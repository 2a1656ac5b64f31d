"""MLIR's integer operations in the IR's, which are signed and divide rounding down."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mpiwse.stencil import expr
from mpiwse.stencil.expr import BOOL, INT32, INT64, DType, Expr, apply, cast, const, where
from mpiwse.stencil.frontends.mlir.constants import known
from mpiwse.stencil.operations import Elementwise, named_in


def _sign_bit(like: Expr) -> Expr:
    return const(np.iinfo(like.dtype).min, like.dtype)


def _is_negative(a: Expr) -> Expr:
    return apply("lt", a, const(0, a.dtype))


def sign_extend(a: Expr, dtype: DType) -> Expr:
    """Also truncates. As a signed number, an i1 that is set is -1."""
    if dtype == BOOL:
        return a if a.dtype == BOOL else cast(apply("and", a, const(1, a.dtype)), BOOL)
    return where(a, const(-1, dtype), const(0, dtype)) if a.dtype == BOOL else cast(a, dtype)


def zero_extend(a: Expr, dtype: DType) -> Expr:
    if (a.dtype, dtype) == (INT32, INT64):
        return apply("and", cast(a, INT64), const(2**32 - 1, INT64))
    return cast(a, dtype) if a.dtype == BOOL else sign_extend(a, dtype)


def unsigned_to_float(a: Expr, dtype: DType) -> Expr:
    if a.dtype != INT64:
        return cast(zero_extend(a, INT64) if a.dtype == INT32 else a, dtype)
    # The bit that halving drops is kept as a sticky bit, so the result is rounded only once.
    one = const(1, INT64)
    half = cast(apply("or", _shift_in_zeros(a, one), apply("and", a, one)), dtype)
    return where(_is_negative(a), apply("add", half, half), cast(a, dtype))


def float_to_signed(a: Expr, dtype: DType) -> Expr:
    return sign_extend(cast(a, INT32 if dtype == BOOL else dtype), dtype)


def float_to_unsigned(a: Expr, dtype: DType) -> Expr:
    if dtype != INT64:
        return sign_extend(cast(a, INT64), dtype)
    wrapped = apply("sub", a, const(2.0**64, a.dtype))
    return cast(where(apply("lt", a, const(2.0**63, a.dtype)), a, wrapped), INT64)


def _unsigned(comparison: str, a: Expr, b: Expr) -> Expr:
    return apply(comparison, apply("xor", a, _sign_bit(a)), apply("xor", b, _sign_bit(b)))


def _shift_in_zeros(a: Expr, count: Expr) -> Expr:
    copies_of_sign = apply("shl", apply("shr", _sign_bit(a), count), const(1, a.dtype))
    return apply("and", apply("shr", a, count), apply("not", copies_of_sign))


def _plus_one_if(a: Expr, condition: Expr) -> Expr:
    return apply("add", a, cast(condition, a.dtype))


def _divide_up(a: Expr, b: Expr) -> Expr:
    return _plus_one_if(apply("floordiv", a, b), cast(apply("mod", a, b), BOOL))


def _divide_to_zero(a: Expr, b: Expr) -> Expr:
    return where(_is_negative(apply("xor", a, b)), _divide_up(a, b), apply("floordiv", a, b))


def _divide_unsigned(a: Expr, b: Expr) -> Expr:
    # Half of `a` is a valid signed number, and twice its quotient is at most one too small.
    one = const(1, a.dtype)
    estimate = apply("shl", apply("floordiv", _shift_in_zeros(a, one), b), one)
    estimate = where(_is_negative(b), const(0, a.dtype), estimate)
    return _plus_one_if(estimate, _unsigned("le", b, apply("sub", a, apply("mul", estimate, b))))


def _remainder(divide: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    return apply("sub", a, apply("mul", divide(a, b), b))


def _divide_up_unsigned(a: Expr, b: Expr) -> Expr:
    return _plus_one_if(_divide_unsigned(a, b), cast(_remainder(_divide_unsigned, a, b), BOOL))


def _power(base: Expr, exponent: Expr) -> Expr:
    count = known(exponent)
    if count is not None and count >= 0:
        return expr.integer_power(base, int(count))
    one = const(1, base.dtype)
    result, square = one, base
    for bit in range(8 * base.dtype.itemsize - 1):
        is_set = cast(apply("and", exponent, const(1 << bit, base.dtype)), BOOL)
        result = where(is_set, apply("mul", result, square), result)
        square = apply("mul", square, square)
    # A negative power is a fraction, and so 0, unless the base is 1 or -1.
    vanishes = apply("and", _is_negative(exponent), apply("ne", apply("abs", base), one))
    return where(vanishes, const(0, base.dtype), result)


def _any_width(function: Callable[..., Expr], extend: Callable[[Expr, DType], Expr]) -> Callable[..., Expr]:
    """The IR has no arithmetic on booleans, so an i1 is computed as an i32."""

    def on_any_width(*args: Expr) -> Expr:
        if args[0].dtype != BOOL:
            return function(*args)
        return sign_extend(function(*(extend(arg, INT32) for arg in args)), BOOL)

    return on_any_width


def _as_defined(operation: Elementwise) -> Callable[..., Expr]:
    function = partial(apply, operation.name)
    return function if "b" in operation.kinds else _any_width(function, sign_extend)


_SIGNED: dict[str, Callable[..., Expr]] = {
    "arith.divsi": _divide_to_zero,
    "arith.ceildivsi": _divide_up,
    "arith.remsi": partial(_remainder, _divide_to_zero),
    "math.ipowi": _power,
}
_UNSIGNED: dict[str, Callable[..., Expr]] = {
    "arith.divui": _divide_unsigned,
    "arith.ceildivui": _divide_up_unsigned,
    "arith.remui": partial(_remainder, _divide_unsigned),
    "arith.minui": lambda a, b: where(_unsigned("lt", a, b), a, b),
    "arith.maxui": lambda a, b: where(_unsigned("lt", a, b), b, a),
    "arith.shli": partial(apply, "shl"),
    "arith.shrui": _shift_in_zeros,
}
INTEGER_OPERATIONS: dict[str, Callable[..., Expr]] = {
    **{name: _as_defined(operation) for name, operation in named_in("mlir_integer").items()},
    **{name: _any_width(function, sign_extend) for name, function in _SIGNED.items()},
    **{name: _any_width(function, zero_extend) for name, function in _UNSIGNED.items()},
}


def _orderings(compare: Callable[..., Expr], extend: Callable[[Expr, DType], Expr]) -> list[Callable[..., Expr]]:
    tests: list[Callable[..., Expr]] = [
        lambda a, b: compare("lt", a, b),
        lambda a, b: compare("le", a, b),
        lambda a, b: compare("lt", b, a),
        lambda a, b: compare("le", b, a),
    ]
    return [_any_width(test, extend) for test in tests]


# By the number of the predicate: eq, ne, slt, sle, sgt, sge, ult, ule, ugt, uge.
INTEGER_COMPARISONS: list[Callable[..., Expr]] = [
    partial(apply, "eq"),
    partial(apply, "ne"),
    *_orderings(apply, sign_extend),
    *_orderings(_unsigned, zero_extend),
]
