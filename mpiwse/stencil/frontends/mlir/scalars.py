"""The operations of `arith`, `math` and `varith`, each of which gives one expression."""

from collections.abc import Callable, Sequence
from functools import reduce

from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Operation

from mpiwse.stencil import expr
from mpiwse.stencil.expr import BOOL, DType, Expr
from mpiwse.stencil.frontends.mlir import integers
from mpiwse.stencil.frontends.mlir.constants import choose
from mpiwse.stencil.frontends.mlir.datatypes import scalar_dtype
from mpiwse.stencil.frontends.mlir.floats import FLOAT_COMPARISONS, FLOAT_OPERATIONS
from mpiwse.stencil.frontends.mlir.integers import INTEGER_COMPARISONS, INTEGER_OPERATIONS
from mpiwse.stencil.frontends.mlir.refusal import Refusal


def _from_the_left(name: str, *args: Expr) -> Expr:
    suffix = "f" if args[0].dtype.kind == "f" else "i"
    return reduce(_PLAIN[f"arith.{name}{suffix}"], args)


_PLAIN: dict[str, Callable[..., Expr]] = {
    **FLOAT_OPERATIONS,
    **INTEGER_OPERATIONS,
    "arith.select": choose,
    "varith.add": lambda first, *rest: _from_the_left("add", first, *rest),
    "varith.mul": lambda first, *rest: _from_the_left("mul", first, *rest),
}
_CASTS: dict[str, Callable[[Expr, DType], Expr]] = {
    **dict.fromkeys(("arith.extf", "arith.truncf"), expr.cast),
    **dict.fromkeys(("arith.extsi", "arith.trunci", "arith.index_cast", "arith.sitofp"), integers.sign_extend),
    **dict.fromkeys(("arith.extui", "arith.index_castui"), integers.zero_extend),
    "arith.uitofp": integers.unsigned_to_float,
    "arith.fptosi": integers.float_to_signed,
    "arith.fptoui": integers.float_to_unsigned,
}
_COMPARISONS = {"arith.cmpf": FLOAT_COMPARISONS, "arith.cmpi": INTEGER_COMPARISONS}

SCALAR_OPERATIONS = dict.fromkeys(("arith.constant", *_PLAIN, *_CASTS, *_COMPARISONS))


def scalar_result(op: Operation, args: Sequence[Expr]) -> Expr:
    dtype = scalar_dtype(op.results[0].type)
    if "roundingmode" in op.attributes:
        raise Refusal(f"{op.name} with a rounding mode is not supported.")
    try:
        result = _translated(op, args, dtype)
    except TypeError:
        result = None
    # xDSL lets some mismatched types through.
    if result is None or result.dtype != dtype:
        types = ", ".join(str(operand.type) for operand in op.operands[:3])
        raise Refusal(f"{op.name} cannot make an {op.results[0].type} from ({types}).")
    return result


def _translated(op: Operation, args: Sequence[Expr], dtype: DType) -> Expr:
    if op.name in _PLAIN:
        return _PLAIN[op.name](*args)
    if op.name in _CASTS:
        return _CASTS[op.name](args[0], dtype)
    if op.name in _COMPARISONS:
        predicate, comparisons = op.properties["predicate"], _COMPARISONS[op.name]
        if not isinstance(predicate, IntegerAttr) or not 0 <= predicate.value.data < len(comparisons):
            raise Refusal(f"{op.name} has no predicate {predicate}.")
        return comparisons[predicate.value.data](*args)
    value = op.properties["value"]
    if isinstance(value, FloatAttr):
        return expr.const(value.value.data, dtype)
    if not isinstance(value, IntegerAttr):
        raise TypeError(value)
    if dtype == BOOL:
        return expr.const(value.value.data != 0, BOOL)
    # A signless constant may be written as an unsigned number.
    half = 1 << (8 * dtype.itemsize - 1)
    if not -half <= value.value.data < 2 * half:
        raise Refusal(f"this constant does not fit an {value.type}.")
    return expr.const((value.value.data + half) % (2 * half) - half, dtype)
