"""The operators, on known values and on registers."""

import math
import operator
from collections.abc import Callable
from typing import Any

from mpiwse.csl.compiler import types
from mpiwse.csl.compiler.context import Context
from mpiwse.csl.compiler.conversion import coerce, common_type
from mpiwse.csl.compiler.memory import scalar_data, size_of
from mpiwse.csl.compiler.numbers import decode, encode, float_quotient, wrap
from mpiwse.csl.compiler.origins import bare, is_data_pointer
from mpiwse.csl.compiler.types import FloatType, Type, is_float, is_integer
from mpiwse.csl.compiler.values import Value, is_known
from mpiwse.csl.errors import CompileError
from mpiwse.csl.integers import truncated_quotient
from mpiwse.csl.isa import Op

Operation = Callable[[Any, Any], Any]

_INTEGER: dict[str, tuple[Operation, Op]] = {
    "+": (operator.add, Op.ADD),
    "-": (operator.sub, Op.SUBTRACT),
    "*": (operator.mul, Op.MULTIPLY),
    "/": (truncated_quotient, Op.DIVIDE),
    "%": (lambda a, b: a - b * truncated_quotient(a, b), Op.REMAINDER),
    "&": (operator.and_, Op.AND),
    "|": (operator.or_, Op.OR),
    "^": (operator.xor, Op.XOR),
    "<<": (operator.lshift, Op.SHIFT_LEFT),
    ">>": (operator.rshift, Op.SHIFT_RIGHT),
}
_FLOAT: dict[str, tuple[Operation, Op]] = {
    "+": (operator.add, Op.FLOAT_ADD),
    "-": (operator.sub, Op.FLOAT_SUBTRACT),
    "*": (operator.mul, Op.FLOAT_MULTIPLY),
    "/": (float_quotient, Op.FLOAT_DIVIDE),
}
# With the instruction for integers, and for floats.
_COMPARISONS: dict[str, tuple[Operation, Op, Op]] = {
    "==": (operator.eq, Op.EQUAL, Op.FLOAT_EQUAL),
    "!=": (operator.ne, Op.UNEQUAL, Op.FLOAT_UNEQUAL),
    "<": (operator.lt, Op.LESS, Op.FLOAT_LESS),
    "<=": (operator.le, Op.AT_MOST, Op.FLOAT_AT_MOST),
}
# Work on a longer integer counts towards the limit on steps.
_QUICK_BITS = 2048
_MIRRORED = {">": "<", ">=": "<="}
_COMPARABLE = (types.COMPTIME_INT, types.COMPTIME_FLOAT, types.STRING, types.TYPE, types.VOID, *types.DSRS)


def _refusal(symbol: str, kind: Type) -> CompileError:
    return CompileError(f"'{symbol}' does not work on values of type '{kind}'")


def _places(count: int, kind: Type) -> int:
    if count < 0:
        raise CompileError(f"a shift cannot be by {count} places")
    return min(count, kind.bits or types.WIDEST_INTEGER + 1)


def _known_integer(a: int, b: int, symbol: str, kind: Type) -> int:
    if symbol in ("/", "%") and not b:
        raise CompileError("division by zero")
    result: int = _INTEGER[symbol][0](a, b)
    if kind.bits:
        return wrap(result, kind)
    if result.bit_length() > types.WIDEST_INTEGER:
        raise CompileError(f"this integer has more than {types.WIDEST_INTEGER:,} bits, the limit here")
    return result


def _known_float(a: Any, b: Any, symbol: str, kind: Type) -> Any:
    result = _FLOAT[symbol][0](decode(a, kind), decode(b, kind))
    if kind is types.COMPTIME_FLOAT and (math.isnan(result) or (symbol == "/" and not b)):
        raise CompileError("division by zero" if symbol == "/" and not b else "the result is not a number")
    return encode(result, kind)


def binary(cx: Context, symbol: str, left: Value, right: Value, wanted: Type | None = None) -> Value:
    if symbol in _MIRRORED:
        symbol, left, right = _MIRRORED[symbol], right, left
    if symbol in ("<<", ">>"):
        if not is_integer(right.type):
            raise _refusal(symbol, right.type)
        kind = left.type
        if kind is types.COMPTIME_INT and not is_known(right.data):
            kind = wanted if isinstance(wanted, types.IntType) else right.type
        a, b = (
            coerce(cx, left, kind).data,
            cx.lanewise(_places, right.data, kind) if is_known(right.data) else right.data,
        )
    elif symbol in _COMPARISONS and all(is_integer(v.type) and is_known(v.data) for v in (left, right)):
        kind, a, b = types.COMPTIME_INT, left.data, right.data
    else:
        kind = left.type if left.type is right.type else common_type(cx, (left, right))
        a, b = coerce(cx, left, kind).data, coerce(cx, right, kind).data
    if symbol in _COMPARISONS:
        return Value(types.BOOL, _compared(cx, symbol, kind, scalar_data(cx, a), scalar_data(cx, b)))

    is_whole = is_integer(kind) or (kind is types.BOOL and symbol in "&|^")
    if not is_whole and not (is_float(kind) and symbol in _FLOAT):
        raise _refusal(symbol, kind)
    if is_known(a) and is_known(b):
        if type(a) is int and a.bit_length() > _QUICK_BITS:
            cx.unit.spend((a.bit_length() // _QUICK_BITS) ** 2)
        return Value(kind, cx.lanewise(_known_integer if is_whole else _known_float, a, b, symbol, kind))
    size_of(cx, kind)
    if isinstance(kind, FloatType):
        return Value(kind, cx.compute(_FLOAT[symbol][1], a, b, d=kind.form))
    return Value(kind, cx.compute(_INTEGER[symbol][1], a, b, d=kind.bits, e=kind.signed))


def _compared(cx: Context, symbol: str, kind: Type, a: Any, b: Any) -> Any:
    test, for_integers, for_floats = _COMPARISONS[symbol]
    if not (is_integer(kind) or is_float(kind) or (symbol in ("==", "!=") and (kind.bits or kind in _COMPARABLE))):
        raise _refusal(symbol, kind)
    if is_known(a) and is_known(b):
        if is_data_pointer(kind) or kind in types.DSDS:
            a, b = cx.lanewise(bare, a), cx.lanewise(bare, b)
        return cx.lanewise(lambda x, y: int(test(decode(x, kind), decode(y, kind))), a, b)
    size_of(cx, kind)
    if isinstance(kind, FloatType):
        return cx.compute(for_floats, a, b, d=kind.form)
    result = cx.compute(for_integers, a, b, e=kind.signed)
    if is_data_pointer(kind):
        cx.amend(op=Op.SAME_ADDRESS, e=symbol == "!=")
    return result


def unary(cx: Context, symbol: str, value: Value) -> Value:
    kind, data = value.type, value.data
    if symbol == "!" and kind is types.BOOL:
        return binary(cx, "^", value, Value(kind, 1))
    if symbol == "~" and is_integer(kind):
        return binary(cx, "^", value, Value(kind, wrap(-1, kind)))
    if symbol == "+" and (is_integer(kind) or is_float(kind)):
        return value
    if symbol == "-" and is_integer(kind):
        return binary(cx, "-", Value(kind, 0), value)
    if symbol == "-" and kind is types.COMPTIME_FLOAT:
        return Value(kind, cx.lanewise(operator.neg, data))
    if symbol == "-" and is_float(kind):
        word = types.integer(kind.bits, False)
        return Value(kind, binary(cx, "^", Value(word, data), Value(word, 1 << kind.bits - 1)).data)
    raise _refusal(symbol, kind)
