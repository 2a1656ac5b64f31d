"""Reads typed values out of a PE's memory and registers."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from mpiwse.common.errors import InputError, unknown
from mpiwse.csl import integers
from mpiwse.csl.compiler import types
from mpiwse.csl.compiler.debug_info import described
from mpiwse.csl.compiler.numbers import decode
from mpiwse.csl.debug.pe_state import Frame, PeState
from mpiwse.csl.debug.source_map import Module, Type, Variable
from mpiwse.csl.isa import ADDRESS_MASK, Format

INTEGER, FLOAT, BOOL, TYPE = map(described, (types.COMPTIME_INT, types.COMPTIME_FLOAT, types.BOOL, types.TYPE))


class Unreadable(InputError):
    """An expression has no value on this PE now."""


@dataclass(frozen=True)
class Value:
    """It lies at an `address`, or else is its `data`: a scalar's bits, an aggregate's values, a module, a type or text.

    With neither, it is a constant that the compiled program does not keep.
    """

    type: Type
    data: Any = None
    address: int | None = None
    # That of its function's registers which holds it.
    register: int | None = None


def array_type(element: Type, dimensions: list[int]) -> Type:
    name, size = f"[{', '.join(map(str, dimensions))}]{element['name']}", prod(dimensions) * (element["size"] or 0)
    return {"name": name, "size": size, "bits": 0, "signed": False, "element": element, "dimensions": dimensions}


def untagged(address: Any) -> Any:
    return address & ADDRESS_MASK if isinstance(address, int) else address


def pointer_type(target: Type) -> Type:
    return {"name": f"*{target['name']}", "size": 2, "bits": 16, "signed": False, "target": target, "many": False}


def wrapped(number: int, kind: Type) -> int:
    return int(integers.wrapped(number, kind["bits"], kind["signed"])) if kind["bits"] else number


def float_of(bits: int, form: int) -> float:
    return decode(bits & (0xFFFF if form else 0xFFFFFFFF), types.FLOATS[Format(form)])


def shortest(number: float, form: int) -> float:
    """With the fewest digits that give the same bits again."""
    return float(str((np.float16 if form == Format.F16 else np.float32)(number)))


class Reader:
    def __init__(self, pe: PeState) -> None:
        self.pe, self.map = pe, pe.map

    def variable(self, variable: Variable, frame: Frame | None = None) -> Value:
        return self._located(variable.type, variable.location, frame.first_register if frame else 0)

    def _located(self, kind: Type, location: Any, first_register: int) -> Value:
        match location:
            case ["register", index] if first_register + index < len(self.pe.registers):
                return Value(kind, int(self.pe.registers[first_register + index]), register=index)
            case ["at", address]:
                return Value(kind, address=untagged(self._located(INTEGER, address, first_register).data))
            case ["lanes", number]:
                return Value(kind, self.map.lane_value(number, self.pe.lane))
            case ["parts", *parts]:
                kinds = [field[1] for field in kind["fields"]] if "fields" in kind else [kind["element"]] * len(parts)
                return Value(kind, [self._located(*pair, first_register) for pair in zip(kinds, parts, strict=True)])
            case ["module", number]:
                return Value(kind, self.map.modules[number])
            case ["text" | "type", data]:
                return Value(kind, data)
        return Value(kind, location if isinstance(location, int | float) else None)

    def globals(self, module: Module) -> dict[str, Value]:
        return {name: self.variable(variable) for name, variable in module.variables.items()}

    def locals(self, frame: Frame) -> dict[str, Value]:
        return {local.variable.name: self.variable(local.variable, frame) for local in self.pe.locals(frame)}

    def bits(self, value: Value) -> int:
        """Of a scalar, extended from its width."""
        if value.address is None:
            if not isinstance(value.data, int):
                raise Unreadable(f"This '{value.type['name']}' has no value at run time.")
            return wrapped(value.data, value.type)
        end = value.address + value.type["size"]
        if value.address < 0 or end > len(self.pe.memory):
            raise Unreadable(f"Address {value.address:,} is outside the memory that {self.pe.name} uses.")
        return wrapped(int.from_bytes(self.pe.memory[value.address : end].tobytes(), "little"), value.type)

    def number(self, value: Value) -> int | float:
        if isinstance(value.data, float):
            return value.data
        if not value.type["bits"] and not isinstance(value.data, int):
            raise Unreadable(f"A '{value.type['name']}' is not a number.")
        return float_of(self.bits(value), value.type["format"]) if "format" in value.type else self.bits(value)

    def part(self, array: Value, kind: Type, first: int) -> Value:
        """The element, or the smaller array, that starts at this one of an array's elements."""
        if array.address is not None:
            return Value(kind, address=array.address + first * array.type["element"]["size"])
        if not isinstance(array.data, list):
            return Value(kind)
        return Value(kind, array.data[first:][: prod(kind["dimensions"])]) if "element" in kind else array.data[first]

    def item(self, array: Value, index: int) -> Value:
        """An element, or of several dimensions, a row."""
        element, rest = array.type["element"], array.type["dimensions"][1:]
        return self.part(array, array_type(element, rest) if rest else element, index * prod(rest))

    def items(self, array: Value) -> Iterator[Value]:
        return (self.item(array, index) for index in range(array.type["dimensions"][0]))

    def fields(self, struct: Value) -> dict[str, Value]:
        fields = struct.type["fields"]
        if struct.type["bits"]:
            return {name: Value(kind, self.bits(struct) >> shift) for name, kind, shift in fields}
        if struct.address is not None:
            return {name: Value(kind, address=struct.address + offset) for name, kind, offset in fields}
        if isinstance(struct.data, list):
            return {field[0]: value for field, value in zip(fields, struct.data, strict=True)}
        return {name: Value(kind) for name, kind, _ in fields}

    def member(self, owner: Value, name: str) -> Value:
        if isinstance(owner.data, Module):
            found = self.globals(owner.data)
        elif isinstance(owner.data, dict):
            found = {member: Value(owner.data, number) for member, number in owner.data.get("members", {}).items()}
        elif "fields" in owner.type:
            found = self.fields(owner)
        else:
            raise Unreadable(f"A '{owner.type['name']}' has no fields.")
        if name not in found:
            raise Unreadable(str(unknown("member", name, found)))
        return found[name]

    def in_memory(self) -> Iterator[tuple[str, Value]]:
        """Every variable that has an address now."""
        yield from ((name, self.variable(variable)) for name, variable in self.map.in_memory.items())
        for frame in self.pe.frames[::-1]:
            yield from ((name, value) for name, value in self.locals(frame).items() if value.address is not None)

    def holder(self, address: int, wanted: Type | None = None) -> tuple[str, Value] | None:
        """The scalar at an address, with the expression that names it. A part of type `wanted` is not opened."""
        for name, value in self.in_memory():
            if covers(value, address):
                return self._within(name, value, address, wanted)
        return None

    def _within(self, name: str, value: Value, address: int, wanted: Type | None) -> tuple[str, Value]:
        kind, offset = value.type, address - (value.address or 0)
        if kind["bits"] or (wanted and not offset and kind["name"] == wanted["name"]):
            return name, value
        if "element" in kind:
            flat = offset // kind["element"]["size"]
            index = ", ".join(map(str, np.unravel_index(flat, kind["dimensions"])))
            return self._within(f"{name}[{index}]", self.part(value, kind["element"], flat), address, wanted)
        for field, part in self.fields(value).items():
            if covers(part, address):
                return self._within(f"{name}.{field}", part, address, wanted)
        return name, value


def covers(value: Value, address: int) -> bool:
    return value.address is not None and 0 <= address - value.address < value.type["size"]
