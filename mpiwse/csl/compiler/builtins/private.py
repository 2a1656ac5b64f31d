"""What the standard libraries need from the compiler. Only they may use these builtins."""

from typing import Any

import numpy as np

from mpiwse.csl import registers
from mpiwse.csl.architecture import EAST, RAMP, WEST
from mpiwse.csl.compiler import types
from mpiwse.csl.compiler.builtins.registry import Where, as_type, builtin, one_of
from mpiwse.csl.compiler.builtins.routes import config_word, configure_here
from mpiwse.csl.compiler.context import Context
from mpiwse.csl.compiler.conversion import coerce, fields_of, mismatch
from mpiwse.csl.compiler.expressions import integer_data
from mpiwse.csl.compiler.memory import size_of
from mpiwse.csl.compiler.modules import text_of
from mpiwse.csl.compiler.numbers import decode, encode
from mpiwse.csl.compiler.route_table import FIELDS, NO_ROUTE
from mpiwse.csl.compiler.types import FloatType, StructType
from mpiwse.csl.compiler.values import Value, boolean, is_known, number, type_value
from mpiwse.csl.errors import CompileError
from mpiwse.csl.isa import Math, Op, Print

_PRINT_FORMS = {"d": Print.DECIMAL, "X": Print.HEX, "b": Print.BINARY, "f": Print.FLOAT}
_KINDS = {types.FloatType: "float", types.EnumType: "enum", types.PointerType: "pointer", types.ArrayType: "array"}
_NO_STREAM = 32


@builtin("__register")
def _register(cx: Context, name: Value) -> Value:
    return number(getattr(registers, text_of(name)))


@builtin("__pointer_to_register")
def _pointer_to_register(cx: Context, address: Value) -> Value:
    """The address in bytes, for a program to cast."""
    cx.variant.points_at_registers = True
    return number(2 * cx.uniform(address.data))


@builtin("__pe")
def _pe(cx: Context, key: Value) -> Value:
    """A key of the profile's `[pe]`. A list gives its length."""
    fact = getattr(cx.unit.pe, text_of(key))
    if isinstance(fact, bool):
        return boolean(fact)
    return number(len(fact) if isinstance(fact, tuple) else fact)


@builtin("__require")
def _require(cx: Context, key: Value, what: Value) -> None:
    cx.unit.require(text_of(key), text_of(what))


@builtin("__architecture")
def _architecture(cx: Context) -> Value:
    return Value(types.STRING, cx.unit.options.arch.encode())


@builtin("__math")
def _math(cx: Context, name: Value, x: Value, y: Value | None = None) -> Value:
    kind = x.type
    if not types.is_float(kind):
        raise mismatch("a float", kind)
    operands = [x.data, coerce(cx, y, kind).data] if y else [x.data]
    if not all(map(is_known, operands)):
        assert isinstance(kind, FloatType)
        return Value(kind, cx.compute(Op.MATH, *operands, d=kind.form, e=Math[text_of(name).upper()]))
    function: Any = np.power if y else getattr(np, text_of(name))
    with np.errstate(all="ignore"):
        return Value(
            kind, cx.lanewise(lambda *xs: encode(float(function(*(decode(a, kind) for a in xs))), kind), *operands)
        )


@builtin("__print", where=Where.RUN)
def _print(cx: Context, text: Value, value: Value | None = None) -> None:
    if value is None:
        cx.emit(Op.PRINT, d=Print.TEXT, e=cx.unit.texts.setdefault(one_of(text, types.STRING), len(cx.unit.texts)))
        return
    form = _PRINT_FORMS[text_of(text)]
    if isinstance(value.type, FloatType) != (form == Print.FLOAT) or not 0 < value.type.bits <= 32:
        raise mismatch("a float" if form == Print.FLOAT else "an integer of at most 32 bits", value.type)
    width = -value.type.bits if value.type.signed else value.type.bits
    cx.emit(Op.PRINT, value.data, d=form, e=value.type.form if isinstance(value.type, FloatType) else width)


@builtin("__size_of")
def _size_of(cx: Context, kind: Value) -> Value:
    return number(as_type(kind).size or size_of(cx, kind.data))


@builtin("__align_of")
def _align_of(cx: Context, kind: Value) -> Value:
    return number(as_type(kind).align)


@builtin("__bits_of")
def _bits_of(cx: Context, kind: Value) -> Value:
    return number(as_type(kind).bits or 8 * size_of(cx, kind.data))


@builtin("__kind_of")
def _kind_of(cx: Context, value: Value) -> Value:
    kind = as_type(value)
    if isinstance(kind, types.IntType):
        name = "signed" if kind.signed else "unsigned"
    elif isinstance(kind, StructType):
        name = "union" if kind.is_union else "tuple" if kind.is_tuple else "struct"
    elif kind in (types.COMPTIME_INT, types.COMPTIME_FLOAT, types.BOOL, types.VOID):
        name = kind.name
    elif isinstance(kind, types.FunctionType) or kind is types.GENERIC:
        name = "function"
    else:
        name = "dsd" if kind in types.DSDS else "dsr" if kind in types.DSRS else _KINDS.get(type(kind), "other")
    return Value(types.STRING, name.encode())


@builtin("__target_of")
def _target_of(cx: Context, pointer: Value) -> Value:
    kind = as_type(pointer)
    if not isinstance(kind, types.PointerType):
        raise mismatch("a pointer", kind)
    return type_value(kind.target)


@builtin("__length_of")
def _length_of(cx: Context, items: Value) -> Value:
    return number(len(fields_of(cx, items, "a tuple")))


@builtin("__int_type")
def _int_type(cx: Context, signed: Value, bits: Value) -> Value:
    return type_value(types.integer(cx.uniform(bits.data), bool(cx.uniform(signed.data))))


@builtin("__bits")
def _bits(cx: Context, word: Value) -> Value:
    return Value(types.RAW, integer_data(word))


@builtin("__stream", where=Where.SETUP)
def _stream(cx: Context, color: Value, way: Value) -> None:
    """The host feeds a router from the west, and drains it to the east."""
    fields = dict(zip(FIELDS, NO_ROUTE, strict=True))
    if text_of(way) == "h2d":
        fields.update(config=config_word(1 << WEST, 1 << RAMP), from_host=1 << WEST)
    else:
        fields.update(config=config_word(1 << RAMP, 1 << EAST), to_host=1 << EAST)
    configure_here(cx, color, tuple(fields.values()))


@builtin("__memcpy", where=Where.SETUP)
def _memcpy(cx: Context) -> None:
    cx.variant.takes_commands = True


@builtin("__unsupported")
def _unsupported(cx: Context, what: Value) -> None:
    raise CompileError(f"not supported: {text_of(what)}")


@builtin("__warn")
def _warn(cx: Context, what: Value) -> None:
    """At the user's line that led into the library."""
    trail = cx.trail
    while trail and not (trail.span and not trail.span.source.is_library):
        trail = trail.outer
    if trail and trail.span:
        cx.unit.warn(text_of(what), trail.span)


@builtin("__absent_stream")
def _absent_stream(cx: Context) -> Value | None:
    """Programs that name colours beyond the routable ones also expect such a one for a stream that is not there."""
    return Value(types.COLOR, _NO_STREAM) if cx.unit.allows_any_color else None
