"""Evaluates CSL expressions against a PE's state. Nothing is called or changed."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

from mpiwse.common.errors import InputError, unknown
from mpiwse.csl.architecture import SIDES
from mpiwse.csl.compiler import types
from mpiwse.csl.compiler.debug_info import described
from mpiwse.csl.compiler.numbers import encode, float_quotient
from mpiwse.csl.debug.pe_state import PeState
from mpiwse.csl.debug.printing import Printer
from mpiwse.csl.debug.source_map import Type
from mpiwse.csl.debug.values import BOOL, FLOAT, INTEGER, TYPE, Unreadable, Value, array_type, pointer_type, wrapped
from mpiwse.csl.errors import CompileError, Source
from mpiwse.csl.integers import truncated_quotient
from mpiwse.csl.isa import Format
from mpiwse.csl.syntax import nodes

# CSL has no slices, so `a[2:5]` is parsed as `a[@slice(2, 5)]`.
_SLICE = re.compile(r"(?<=[\[,])([^\[\],:]*?)(?::|\.\.)([^\[\],:]*)(?=\])")
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_ON_FLOATS: dict[str, Callable[[Any, Any], float]] = {**_ARITHMETIC, "/": float_quotient}
_ON_INTEGERS: dict[str, Callable[[Any, Any], int]] = {
    **_ARITHMETIC,
    "/": truncated_quotient,
    "%": lambda a, b: a - b * truncated_quotient(a, b),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
}
_LONGEST_SHIFT, _LONGEST_SLICE = 64, 1 << 16


@lru_cache(maxsize=256)
def parse_expression(text: str) -> nodes.Node:
    from mpiwse.csl.syntax.parser import parse

    if not text.strip():
        raise InputError("An expression is missing.")
    source = _SLICE.sub(
        lambda found: f"@slice({', '.join(filter(str.strip, (found[1].strip() or '0', found[2])))})", text
    )
    # As gdb and C spell it.
    source = re.sub(r"^\s*\*\s*(\w+)\s*$", r"\1.*", source).replace("&&", " and ").replace("||", " or ")
    try:
        declarations = parse(Source("expression", f"const it = (\n{source}\n);")).declarations
    except CompileError:
        declarations = []
    if len(declarations) != 1 or not isinstance(declarations[0], nodes.Variable) or not declarations[0].value:
        raise InputError(f"{text.strip()!r} is not an expression. Write it as in CSL, like a[i + 1].x, p.* or a[2:6].")
    return declarations[0].value


def predefined(name: str) -> Value | None:
    if name in ("true", "false"):
        return Value(BOOL, int(name == "true"))
    if name in SIDES:
        return Value(described(types.DIRECTION), SIDES.index(name))
    kind = types.named(name)
    return Value(TYPE, described(kind)) if kind else None


def _typed(number: int | float, kind: Type) -> Value:
    if "format" in kind:
        return Value(kind, encode(number, types.FLOATS[Format(kind["format"])]))
    return Value(kind, float(number) if kind["name"] == FLOAT["name"] else wrapped(int(number), kind))


class Evaluator(Printer):
    """It sees the names that a frame's statement sees, and those of the PE's own file."""

    def __init__(self, pe: PeState, frame: int = 0) -> None:
        super().__init__(pe)
        self.frame = pe.frames[frame] if frame < len(pe.frames) else None

    def evaluate(self, node: nodes.Node) -> Value:
        try:
            return self._value(node)
        except (ArithmeticError, ValueError, RecursionError) as error:
            raise Unreadable(f"This cannot be computed: {error}.") from None

    def _value(self, node: nodes.Node) -> Value:
        match node:
            case nodes.Literal(_, bool(truth)):
                return Value(BOOL, int(truth))
            case nodes.Literal(_, int(number) | float(number)):
                return Value(INTEGER if isinstance(number, int) else FLOAT, number)
            case nodes.Name(_, name):
                return self._look_up(name)
            case nodes.Member(_, base, name):
                return self.member(self._through_pointer(self._value(base)), name)
            case nodes.Index(_, base, indices):
                return self._index(self._through_pointer(self._value(base)), indices)
            case nodes.Dereference(_, pointer):
                return self._pointee(self._value(pointer))
            case nodes.Unary(_, how, operand):
                return self._unary(how, self._value(operand))
            case nodes.Binary(_, "and" | "or" as how, left, right):
                first = bool(self.number(self._value(left)))
                return Value(BOOL, int(first if first == (how == "or") else bool(self.number(self._value(right)))))
            case nodes.Binary(_, how, left, right):
                return self._binary(how, self._value(left), self._value(right))
            case nodes.Builtin(_, "as" | "bitcast" as how, [wanted, operand]):
                kind, value = self._value(wanted).data, self._value(operand)
                if not isinstance(kind, dict) or not kind["bits"]:
                    raise Unreadable(f"@{how} takes a scalar type first.")
                return _typed(self.number(value), kind) if how == "as" else Value(kind, self.bits(value))
        raise Unreadable("Only names, fields, elements, operators, @as and @bitcast can be evaluated here.")

    def _look_up(self, name: str) -> Value:
        modules = self.map.modules
        variables = modules[0].variables | modules[self.frame.module if self.frame else 0].variables
        if self.frame:
            variables |= {local.variable.name: local.variable for local in self.pe.locals(self.frame)}
        if name in variables:
            return self.variable(variables[name], self.frame)
        if value := predefined(name):
            return value
        error = unknown("variable", name, variables, self.pe.name)
        raise Unreadable(f"{error} One that the PE never uses is kept only if it is declared 'export'.")

    def _pointee(self, pointer: Value) -> Value:
        if pointer.type.get("target", {}).get("size") is None:
            raise Unreadable(f"A '{pointer.type['name']}' does not point to data.")
        return Value(pointer.type["target"], address=self.bits(pointer))

    def _through_pointer(self, value: Value) -> Value:
        return self._pointee(value) if "target" in value.type and not value.type["many"] else value

    def _whole(self, node: nodes.Node) -> int:
        number = self.number(self._value(node))
        if not isinstance(number, int):
            raise Unreadable(f"An index must be an integer, not {number}.")
        return number

    def _index(self, base: Value, indices: list[nodes.Node]) -> Value:
        if "fields" in base.type and len(indices) == 1:
            return self.member(base, str(self._whole(indices[0])))
        for node in indices:
            kind = base.type
            if isinstance(node, nodes.Builtin) and node.name == "slice":
                base = self._slice(base, *map(self._whole, node.arguments[:2]))
            elif "target" in kind:
                first = self._pointee(base)
                base = Value(first.type, address=self.bits(base) + self._whole(node) * first.type["size"])
            elif "element" not in kind:
                raise Unreadable(f"A '{kind['name']}' cannot be indexed.")
            elif 0 <= (index := self._whole(node)) < kind["dimensions"][0]:
                base = self.item(base, index)
            else:
                raise Unreadable(f"Index {index:,} is outside a '{kind['name']}'.")
        return base

    def _slice(self, base: Value, start: int = 0, stop: int | None = None) -> Value:
        kind = base.type
        if "target" in kind:
            element = self._pointee(base).type
            if stop is None or not 0 <= stop - start <= _LONGEST_SLICE:
                raise Unreadable("A pointer's slice needs a start and a later end, like p[0:8].")
            return Value(array_type(element, [stop - start]), address=self.bits(base) + start * element["size"])
        if "element" not in kind:
            raise Unreadable(f"A '{kind['name']}' cannot be sliced.")
        length, *rest = kind["dimensions"]
        stop = length if stop is None else stop
        if not 0 <= start <= stop <= length:
            raise Unreadable(f"The slice {start}:{stop} is not inside a '{kind['name']}'.")
        return self.part(base, array_type(kind["element"], [stop - start, *rest]), start * prod(rest))

    def _unary(self, how: str, value: Value) -> Value:
        if how == "&":
            if value.address is None:
                raise Unreadable("That is not in memory, so it has no address.")
            return Value(pointer_type(value.type), value.address)
        number = self.number(value)
        if how == "!":
            return Value(BOOL, int(not number))
        return _typed(~self.bits(value) if how == "~" else -number if how == "-" else number, value.type)

    def _binary(self, how: str, left: Value, right: Value) -> Value:
        a, b = self.number(left), self.number(right)
        is_float = isinstance(a, float) or isinstance(b, float)
        fitting = [value.type for value in (left, right) if value.type["bits"] and ("format" in value.type) == is_float]
        kind = max(fitting, key=lambda kind: kind["bits"], default=FLOAT if is_float else INTEGER)
        if is_float:
            # A literal takes the other side's type, as it does in the program.
            a, b = (self.number(_typed(number, kind)) for number in (a, b))
        if how in _COMPARISONS:
            return Value(BOOL, int(_COMPARISONS[how](a, b)))
        rules = _ON_FLOATS if is_float else _ON_INTEGERS
        if how not in rules or (how in ("<<", ">>") and b > _LONGEST_SHIFT):
            raise Unreadable(f"{a} {how} {b} cannot be computed.")
        if "target" in kind:
            raise Unreadable("CSL has no arithmetic on pointers. Index one, as in p[2] or &p[2].")
        return _typed(rules[how](a, b), kind)


def spelled(node: nodes.Node) -> str:
    """Of an expression that can be evaluated."""

    def operand(part: nodes.Node) -> str:
        return f"({spelled(part)})" if isinstance(part, nodes.Binary | nodes.Unary) else spelled(part)

    match node:
        case nodes.Name(_, name):
            return name
        case nodes.Literal(_, value):
            return str(value).lower()
        case nodes.Member(_, base, name):
            return f"{operand(base)}.{name}"
        case nodes.Index(_, base, indices):
            return f"{operand(base)}[{', '.join(map(spelled, indices))}]"
        case nodes.Dereference(_, pointer):
            return f"{operand(pointer)}.*"
        case nodes.Unary(_, how, part):
            return f"{how}{operand(part)}"
        case nodes.Binary(_, how, left, right):
            return f"{operand(left)} {how} {operand(right)}"
        case nodes.Builtin(_, name, arguments):
            return f"@{name}({', '.join(map(spelled, arguments))})"
    return "..."
