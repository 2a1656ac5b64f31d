"""`@import_comptime_value`, by which the 1.x dialect reads a value from a JSON file."""

import json
import re
from typing import Any

from mpiwse.csl.compiler import types
from mpiwse.csl.compiler.builtins.registry import as_type, builtin
from mpiwse.csl.compiler.context import Context
from mpiwse.csl.compiler.conversion import coerce, color_value, to_store
from mpiwse.csl.compiler.modules import text_of
from mpiwse.csl.compiler.types import ArrayType, Type
from mpiwse.csl.compiler.values import Value, struct_of
from mpiwse.csl.errors import CompileError
from mpiwse.csl.syntax import nodes

_FIELD = re.compile(r"\s*([A-Za-z_]\w*)\s*:\s*(?:\[(\d{1,9})\])?\s*(\w+)\s*")
_SCALARS = {bool: types.BOOL, int: types.COMPTIME_INT, float: types.COMPTIME_FLOAT, str: types.STRING}


@builtin("import_comptime_value", takes_nodes=True)
def _import_comptime_value(cx: Context, kind: nodes.Node, name: nodes.Node) -> Value:
    wanted, path = as_type(cx.known(kind)), text_of(cx.known(name))
    text = cx.unit.read_data(path, name.span.source)
    cx.unit.spend(len(text) >> 8)
    try:
        return _value(cx, json.loads(text), wanted)
    except json.JSONDecodeError as error:
        raise CompileError(f"{path}:{error.lineno}:{error.colno}: this is not JSON: {error.msg}") from None
    except RecursionError:
        raise CompileError(f"{path} is nested too deeply") from None
    except CompileError as error:
        error.message = f"{path}: {error.message}"
        raise


def _value(cx: Context, item: Any, kind: Type) -> Value:
    if isinstance(kind, ArrayType) and isinstance(item, list):
        if len(item) != kind.length:
            raise CompileError(f"'{kind}' needs a flat list of {kind.length:,} elements, not of {len(item):,}")
        return Value(kind, [to_store(cx, _value(cx, part, kind.element), kind.element) for part in item])
    if kind is types.ANY_STRUCT and isinstance(item, dict):
        fields = dict(_field(cx, key, part) for key, part in item.items())
        if len(fields) < len(item):
            raise CompileError("two keys of one object name the same field")
        return struct_of(fields)
    if type(item) not in _SCALARS:
        raise CompileError(f"expected type '{kind}', found {json.dumps(item):.40}")
    if kind is types.COLOR and type(item) is int:
        return color_value(cx, item)
    data = item.encode(errors="replace") if isinstance(item, str) else int(item) if isinstance(item, bool) else item
    return coerce(cx, Value(_SCALARS[type(item)], data), kind)


def _field(cx: Context, key: str, item: Any) -> tuple[str, Value]:
    match = _FIELD.fullmatch(key)
    kind = types.named(match[3]) if match else None
    if not match or not kind:
        raise CompileError(f"the key {key!r:.60} must be a name and a type, as in 'count:u16' or 'table:[8]f32'")
    return match[1], _value(cx, item, types.array((int(match[2]),), kind) if match[2] else kind)
