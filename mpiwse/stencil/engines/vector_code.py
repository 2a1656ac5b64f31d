"""The operations of a plan as LLVM vector instructions, each the exact twin of `plan.arithmetic`'s."""

from typing import Any

from llvmlite import ir

from mpiwse.stencil.expr import LIBRARY_FUNCTIONS, DType, Expr
from mpiwse.stencil.plan.arithmetic import integer_limit

I32, I64 = ir.IntType(32), ir.IntType(64)

_ON_FLOATS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_ON_INTEGERS = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "xor": "xor"}
_INTRINSICS = {"abs": "fabs", **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint")}}
_RELATIONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}


def library_symbol(name: str) -> str:
    """Not the C name, which LLVM would recognise and might replace with its own evaluation."""
    return f"mpiwse_library_{name}"


def scalar_type(dtype: DType) -> Any:
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)


class VectorBuilder:
    """Emits operations on `lanes` cells at a time. No instruction gets a fast-math flag."""

    def __init__(self, builder: Any, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes

    def vector_type(self, dtype: DType) -> Any:
        return ir.VectorType(scalar_type(dtype), self.lanes)

    def constant(self, value: Any, dtype: DType) -> Any:
        return ir.Constant(self.vector_type(dtype), [dtype.type(value).item()] * self.lanes)

    def shuffled(self, vector: Any, order: Any) -> Any:
        return self.builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(I32, self.lanes), list(order)))

    def splat(self, scalar: Any) -> Any:
        first = self.builder.insert_element(ir.Constant(ir.VectorType(scalar.type, self.lanes), None), scalar, I32(0))
        return self.shuffled(first, [0] * self.lanes)

    def operation(self, node: Expr, args: list[Any]) -> Any:
        op, dtype = node.op, node.args[-1].dtype
        if op == "where":
            return self.builder.select(*args)
        if op == "cast":
            return self._cast(args[0], dtype, node.dtype)
        if op in _RELATIONS:
            return self._compare(op, dtype, *args)
        if op in ("min", "max"):
            a, b = args
            wins = self._compare("lt", dtype, *(args if op == "min" else args[::-1]))
            return self.builder.select(self.builder.or_(wins, self._compare("ne", dtype, a, a)), a, b)
        return self._on_floats(op, dtype, args) if dtype.kind == "f" else self._on_integers(op, dtype, args)

    def _compare(self, op: str, dtype: DType, a: Any, b: Any) -> Any:
        if dtype.kind != "f":
            return self.builder.icmp_signed(_RELATIONS[op], a, b)
        return (self.builder.fcmp_unordered if op == "ne" else self.builder.fcmp_ordered)(_RELATIONS[op], a, b)

    def _on_floats(self, op: str, dtype: DType, args: list[Any]) -> Any:
        if op in _ON_FLOATS:
            return getattr(self.builder, _ON_FLOATS[op])(*args)
        if op in LIBRARY_FUNCTIONS:
            return self._library(op, dtype, args)
        if op == "copysign":
            is_nan = self._compare("ne", dtype, args[1], args[1])
            return self._intrinsic(op, dtype, [args[0], self.builder.select(is_nan, self.constant(1, dtype), args[1])])
        return self._intrinsic(_INTRINSICS[op], dtype, args)

    def _function(self, name: str, result: Any, count: int) -> Any:
        module = self.builder.module
        return module.globals.get(name) or ir.Function(module, ir.FunctionType(result, [result] * count), name)

    def _intrinsic(self, name: str, dtype: DType, args: list[Any]) -> Any:
        symbol = f"llvm.{name}.v{self.lanes}f{8 * dtype.itemsize}"
        return self.builder.call(self._function(symbol, self.vector_type(dtype), len(args)), args)

    def _library(self, name: str, dtype: DType, args: list[Any]) -> Any:
        builder, double = self.builder, ir.DoubleType()
        function = self._function(library_symbol(name), double, len(args))
        result = self.constant(0, dtype)
        for lane in map(I32, range(self.lanes)):
            value = builder.call(function, [builder.fpext(builder.extract_element(arg, lane), double) for arg in args])
            result = builder.insert_element(result, builder.fptrunc(value, scalar_type(dtype)), lane)
        return result

    def _on_integers(self, op: str, dtype: DType, args: list[Any]) -> Any:
        builder, zero, a = self.builder, self.constant(0, dtype), args[0]
        if op in _ON_INTEGERS:
            return getattr(builder, _ON_INTEGERS[op])(*args)
        if op == "not":
            return builder.xor(a, self.constant(-1, dtype))
        if op in ("neg", "abs"):
            negated = builder.sub(zero, a)
            return negated if op == "neg" else builder.select(builder.icmp_signed("<", a, zero), negated, a)
        if op in ("floordiv", "mod"):
            return self._divide(dtype, *args)[op == "mod"]
        # LLVM leaves a shift by the width or more undefined; numpy shifts every bit out.
        last_bit = self.constant(8 * dtype.itemsize - 1, dtype)
        within = builder.icmp_unsigned("<=", args[1], last_bit)
        count = builder.select(within, args[1], last_bit)
        return builder.ashr(a, count) if op == "shr" else builder.select(within, builder.shl(a, count), zero)

    def _divide(self, dtype: DType, a: Any, b: Any) -> tuple[Any, Any]:
        """Quotient and remainder, rounding down. Divisors of 0 and -1 could trap, so they are multiplied."""
        builder, zero, one = self.builder, self.constant(0, dtype), self.constant(1, dtype)
        special = builder.icmp_unsigned("<=", builder.add(b, one), one)
        divisor = builder.select(special, one, b)
        quotient, rest = builder.sdiv(a, divisor), builder.srem(a, divisor)
        signs_differ = builder.icmp_signed("<", builder.xor(rest, divisor), zero)
        too_high = builder.and_(builder.icmp_signed("!=", rest, zero), signs_differ)
        quotient = builder.select(too_high, builder.sub(quotient, one), quotient)
        rest = builder.select(too_high, builder.add(rest, divisor), rest)
        return builder.select(special, builder.mul(a, b), quotient), rest

    def _cast(self, value: Any, source: DType, target: DType) -> Any:
        builder, wanted = self.builder, self.vector_type(target)
        wider = target.itemsize > source.itemsize
        if source.kind == "b":
            return builder.select(value, self.constant(1, target), self.constant(0, target))
        if source.kind == "i":
            return (builder.sitofp if target.kind == "f" else builder.sext if wider else builder.trunc)(value, wanted)
        if target.kind == "f":
            return (builder.fpext if wider else builder.fptrunc)(value, wanted)
        magnitude = self._intrinsic("fabs", source, [value])
        defined = self._compare("lt", source, magnitude, self.constant(integer_limit(target), source))
        return builder.fptosi(builder.select(defined, value, self.constant(0, source)), wanted)
