"""CSL's types. Equal types are one object, so they compare with `is`."""

import re
from dataclasses import dataclass, field
from functools import cache
from math import prod
from typing import Any

from mpiwse.csl.errors import CompileError
from mpiwse.csl.isa import Format

WIDEST_INTEGER = 1 << 16
LONGEST_ARRAY = 1 << 22
MOST_FIELDS = 1 << 14
_LONGEST_NAME = 300
_FIELD_WEIGHT = 128


@dataclass(eq=False)
class Type:
    """A scalar has `bits`, and its values are ints: a float's are its bits. `size` is None if it is comptime-only."""

    name: str
    bits: int = 0
    signed: bool = False
    size: int | None = None
    align: int = 1
    # How many values it holds, and how many fields, with those of its parts.
    scalars: int = field(default=1, kw_only=True)
    nested_fields: int = field(default=0, kw_only=True)
    # The work of copying a known value, where an array's scalar element takes 1.
    weight: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        if len(self.name) > _LONGEST_NAME:
            self.name = self.name[:_LONGEST_NAME] + "..."
        if self.scalars > LONGEST_ARRAY:
            raise CompileError(f"this has more than {LONGEST_ARRAY:,} elements, the limit even at compile time")
        if self.nested_fields > MOST_FIELDS:
            raise CompileError(
                f"this has more than {MOST_FIELDS:,} fields, with those of its parts, which is the limit"
            )

    def __str__(self) -> str:
        return self.name


def _scalar(name: str, bits: int, signed: bool = False) -> tuple[str, int, bool, int | None, int]:
    size = next((size for size in (1, 2, 4, 8) if bits <= 8 * size), None)
    return name, bits, signed, size, min(size or 1, 4)


@dataclass(eq=False)
class IntType(Type):
    def holds(self, number: int) -> bool:
        return -(1 << self.bits >> 1) <= number < 1 << self.bits >> 1 if self.signed else 0 <= number < 1 << self.bits


@dataclass(eq=False)
class FloatType(Type):
    form: Format = Format.F32


@dataclass(eq=False)
class EnumType(Type):
    base: Any = None
    members: dict[str, int] = field(default_factory=dict)


@dataclass(eq=False)
class PointerType(Type):
    target: Any = None
    many: bool = False
    const: bool = False


@dataclass(eq=False)
class ArrayType(Type):
    dimensions: tuple[int, ...] = ()
    element: Any = None

    @property
    def length(self) -> int:
        return prod(self.dimensions)


@dataclass(eq=False)
class StructType(Type):
    """Also a union, a tuple (whose names are numbers) and a range. A packed one is a scalar, with offsets in bits."""

    fields: dict[Any, int] = field(default_factory=dict)
    types: tuple[Type, ...] = ()
    offsets: tuple[int, ...] = ()
    kind: str = "anonymous"
    is_union: bool = False
    is_packed: bool = False
    defaults: dict[str, Any] = field(default_factory=dict)

    @property
    def is_tuple(self) -> bool:
        return self.kind == "anonymous" and (not self.types or 0 in self.fields)


@dataclass(eq=False)
class FunctionType(Type):
    parameters: tuple[Type, ...] = ()
    result: Any = None
    is_task: bool = False


@cache
def integer(bits: int, signed: bool) -> IntType:
    if not 0 < bits <= WIDEST_INTEGER:
        raise CompileError(f"integer types have from 1 to {WIDEST_INTEGER:,} bits here, not {bits:,}")
    return IntType(*_scalar(f"{'ui'[signed]}{bits}", bits, signed))


@cache
def pointer(target: Type, many: bool = False, const: bool = False) -> PointerType:
    return PointerType(
        *_scalar(f"{'[*]' if many else '*'}{'const ' if const else ''}{target}", 16), target, many, const
    )


@cache
def array(dimensions: tuple[int, ...], element: Type) -> ArrayType:
    if min(dimensions) < 0:
        raise CompileError(f"an array cannot have {min(dimensions)} elements")
    if isinstance(element, ArrayType):
        raise CompileError("an array's elements cannot be arrays: write its dimensions as [m, n]")
    name, length = f"[{', '.join(map(str, dimensions))}]{element}", prod(dimensions)
    size, scalars = None if element.size is None else element.size * length, max(length, *dimensions) * element.scalars
    return ArrayType(
        name, 0, False, size, element.align, dimensions, element, scalars=scalars, weight=length * element.weight
    )


def aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


@cache
def container(
    names: tuple[Any, ...], types: tuple[Type, ...], kind: str = "anonymous", is_union: bool = False, origin: Any = None
) -> StructType:
    """`origin` tells apart the named types that look alike. `kind` is anonymous, range, named, extern or packed."""
    shown = ", ".join(str(t) if isinstance(n, int) else f"{n}: {t}" for n, t in zip(names, types, strict=True))
    name = f"{'' if kind == 'anonymous' else 'union ' if is_union else 'struct '}{{{shown[:200]}}}"
    fields, offsets, end = {field: place for place, field in enumerate(names)}, [], 0
    for member in types:
        offsets.append(0 if is_union else end if kind == "packed" else aligned(end, member.align))
        end = max(end, offsets[-1] + (member.bits if kind == "packed" else member.size or 0))
    if kind == "packed":
        if not all(member.bits for member in types) or (is_union and len({member.bits for member in types}) > 1):
            raise CompileError("the fields of a packed type must be scalars, and those of a packed union of one width")
        return StructType(*_scalar(f"packed {name}", max(end, 1)), fields, types, tuple(offsets), kind, is_union, True)
    align = max((member.align for member in types), default=1)
    size = None if any(member.size is None for member in types) else aligned(end, align)
    scalars, nested = sum(member.scalars for member in types) or 1, sum(1 + member.nested_fields for member in types)
    weight = sum(_FIELD_WEIGHT + member.weight for member in types) or _FIELD_WEIGHT
    layout = fields, types, tuple(offsets), kind, is_union
    return StructType(name, 0, False, size, align, *layout, scalars=scalars, nested_fields=nested, weight=weight)


@cache
def enumeration(base: IntType, members: tuple[tuple[str, int], ...], origin: Any) -> EnumType:
    name = f"enum({base}) {{{', '.join(name for name, _ in members)[:200]}}}"
    return EnumType(*_scalar(name, base.bits, base.signed), base, dict(members))


@cache
def function(parameters: tuple[Type, ...], result: Type, is_task: bool) -> FunctionType:
    name = f"{'task' if is_task else 'fn'}({', '.join(map(str, parameters))}) {result}"
    return FunctionType(name, parameters=parameters, result=result, is_task=is_task)


def range_of(element: Type, step: Type) -> StructType:
    return container(("start", "stop", "step"), (element, element, step), "range")


U8, I8, U16, I16, U32, I32, U64, I64 = (integer(bits, signed) for bits in (8, 16, 32, 64) for signed in (False, True))
FLOATS = {form: FloatType(*_scalar(form.name.lower(), 16 if form else 32), form) for form in Format}
F32 = FLOATS[Format.F32]
BOOL = Type(*_scalar("bool", 1))
VOID = Type("void", size=0)
# Of what control never comes back from.
NORETURN = Type("noreturn", size=0)
COMPTIME_INT, COMPTIME_FLOAT, STRING = Type("comptime_int"), Type("comptime_float"), Type("comptime_string")
TYPE, MODULE, ANY_STRUCT = Type("type"), Type("imported_module"), Type("comptime_struct")
ANYTYPE, ANYOPAQUE, GENERIC = Type("anytype"), Type("anyopaque"), Type("generic function")
# What the command line gives a param: a number for whatever scalar type it has. `RAW` is taken as bits.
GIVEN, RAW = Type("number"), Type("bits")

COLOR, DIRECTION, LOCAL_TASK, DATA_TASK, CONTROL_TASK, INPUT_QUEUE, OUTPUT_QUEUE, MICROTHREAD = HANDLES = tuple(
    Type(*_scalar(name, 16))
    for name in (
        "color",
        "direction",
        "local_task_id",
        "data_task_id",
        "control_task_id",
        "input_queue",
        "output_queue",
        "ut_id",
    )
)
MEM1D, MEM4D, CIRCULAR, FABIN, FABOUT, FIFO = DSDS = tuple(
    Type(*_scalar(f"{name}_dsd", 64)) for name in ("mem1d", "mem4d", "circbuf", "fabin", "fabout", "fifo")
)
DSR_DEST, DSR_SRC0, DSR_SRC1, DSR_FIFO_DEST, DSR_FIFO_SRC1 = DSRS = tuple(
    Type(f"dsr_{name}") for name in ("dest", "src0", "src1", "fifo_dest", "fifo_src1")
)
XDSR, STRIDE_REGISTER = Type("xdsr"), Type("sr")

_PLAIN = (BOOL, VOID, COMPTIME_INT, COMPTIME_FLOAT, STRING, TYPE, MODULE, ANY_STRUCT, ANYTYPE, ANYOPAQUE)
NAMED: dict[str, Type] = {t.name: t for t in (*_PLAIN, *FLOATS.values(), *HANDLES, *DSDS, *DSRS, XDSR, STRIDE_REGISTER)}


def named(name: str) -> Type | None:
    if match := re.fullmatch(r"([iu])(0|[1-9]\d{0,8})", name):
        return integer(int(match[2]), match[1] == "i")
    return NAMED.get(name)


def is_integer(kind: Type) -> bool:
    return kind is COMPTIME_INT or isinstance(kind, IntType)


def is_float(kind: Type) -> bool:
    return kind is COMPTIME_FLOAT or isinstance(kind, FloatType)
