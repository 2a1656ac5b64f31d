"""What compiled code can do that Python cannot. `translation` has each one's instructions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from mpiwse.native.records import Array

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


@dataclass(frozen=True)
class Primitive(Generic[Result]):
    how: str
    detail: Any = None

    def __call__(self, *arguments: Any) -> Result:
        raise TypeError("only compiled code can call a primitive")


def inline(function: Function) -> Function:
    """Has each call compiled in place, so that its constant arguments specialise it."""
    vars(function)["attributes"] = ("alwaysinline",)
    return function


def apart(function: Function) -> Function:
    """Keeps it out of its callers, whose loops then have the processor's registers to themselves."""
    vars(function)["attributes"] = ("noinline",)
    return function


def rare(function: Function) -> Function:
    """Has its callers compiled for the paths that do not call it."""
    vars(function)["attributes"] = ("noinline", "cold")
    return function


def viewer(record: type[Result]) -> Primitive[Array[Result]]:
    """Gives a primitive that takes an address for that of an array of these records."""
    return Primitive("view", record)


u8_at: Primitive[Array[int]] = Primitive("view", np.uint8)
u16_at: Primitive[Array[int]] = Primitive("view", np.uint16)
u32_at: Primitive[Array[int]] = Primitive("view", np.uint32)
i64_at: Primitive[Array[int]] = Primitive("view", np.int64)
f32_at: Primitive[Array[float]] = Primitive("view", np.float32)
# Of a record, an array, a field or an item.
address_of: Primitive[int] = Primitive("address")
# (to, source, bytes), which may overlap; and (to, bytes).
copy_bytes: Primitive[None] = Primitive("copy")
clear_bytes: Primitive[None] = Primitive("clear")
# Starts to bring an address, which need not be valid, into the cache.
prefetch: Primitive[None] = Primitive("prefetch")
# (test, if it holds, if not), with no branch: for a test that the processor could not predict.
either: Primitive[int] = Primitive("either")
# (the address of a C function, its arguments). A procedure gives nothing, and a function a double.
call_procedure: Primitive[None] = Primitive("call")
call_function: Primitive[float] = Primitive("call", np.float64)

# Division that rounds towards zero, and operations that take their operands as unsigned.
truncated_quotient: Primitive[int] = Primitive("instruction", "sdiv")
truncated_remainder: Primitive[int] = Primitive("instruction", "srem")
unsigned_quotient: Primitive[int] = Primitive("instruction", "udiv")
unsigned_remainder: Primitive[int] = Primitive("instruction", "urem")
unsigned_shift: Primitive[int] = Primitive("instruction", "lshr")
# Both give 64 for zero.
leading_zeros: Primitive[int] = Primitive("count", "ctlz")
trailing_zeros: Primitive[int] = Primitive("count", "cttz")

# Between a float and the bits of its float32 or float64 form.
single_of_bits: Primitive[float] = Primitive("of_bits", 32)
double_of_bits: Primitive[float] = Primitive("of_bits", 64)
bits_of_single: Primitive[int] = Primitive("bits_of", 32)
bits_of_double: Primitive[int] = Primitive("bits_of", 64)
# a * b + c in float32, rounded once.
fused_single: Primitive[float] = Primitive("fused")
# To the nearest whole number, and to the even one on a tie.
nearest: Primitive[float] = Primitive("function", "rint")
floor: Primitive[float] = Primitive("function", "floor")
ceil: Primitive[float] = Primitive("function", "ceil")
sqrt: Primitive[float] = Primitive("function", "sqrt")
exp: Primitive[float] = Primitive("function", "exp")
log: Primitive[float] = Primitive("function", "log")
sin: Primitive[float] = Primitive("function", "sin")
cos: Primitive[float] = Primitive("function", "cos")
tanh: Primitive[float] = Primitive("function", "tanh")
power: Primitive[float] = Primitive("function", "pow")
