"""Each operation of `arith` and `math` against Python's own numbers, on the values where they differ."""

import itertools
import math
import operator

import numpy as np
import pytest

DTYPES = {"f32": np.float32, "f64": np.float64, "i32": np.int32, "i64": np.int64, "index": np.int64}


def evaluate(mlir, type, pairs, cases, engine="numpy", prelude=""):
    """Runs one program with a field for each case: (text that makes %r from %a and %b, type of %r)."""
    field, temp = f"!stencil.field<[0,{len(pairs)}]x{{}}>".format, "!stencil.temp<?x{}>".format
    arguments = [f"%x: {field(type)}", f"%y: {field(type)}"]
    body = [f"%{name}s = stencil.load %{name} : {field(type)} -> {temp(type)}" for name in "xy"]
    for number, (text, result) in enumerate(cases.values()):
        arguments.append(f"%out{number}: {field(result)}")
        body.append(f"""
        %t{number} = stencil.apply(%p = %xs : {temp(type)}, %q = %ys : {temp(type)}) -> ({temp(result)}) {{
          %a = stencil.access %p[0] : {temp(type)}
          %b = stencil.access %q[0] : {temp(type)}
          {prelude}
          {text}
          stencil.return %r : {result}
        }}
        stencil.store %t{number} to %out{number}(<[0], [{len(pairs)}]>)
            : {temp(result)} to {field(result)}""")
    text = f"func.func @f({', '.join(arguments)}) {{ {' '.join(body)} return }}"
    x, y = np.array(pairs, DTYPES[type]).T
    fields = mlir.run(text, {"x": x, "y": y}, engine).fields
    return {name: fields[f"out{number}"].tolist() for number, name in enumerate(cases)}


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


SIGNED = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "minsi": min,
    "maxsi": max,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "floordivsi": operator.floordiv,
    "divsi": truncated,
    "remsi": lambda a, b: a - b * truncated(a, b),
    "ceildivsi": lambda a, b: -(-a // b),
}
UNSIGNED = {
    "divui": operator.floordiv,
    "remui": operator.mod,
    "ceildivui": lambda a, b: -(-a // b),
    "minui": min,
    "maxui": max,
}
ORDERS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
EQUALITIES = {"eq": operator.eq, "ne": operator.ne}


def signed(number, bits):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def as_i32(condition):
    return f"%c = {condition}\n%r = arith.extui %c : i1 to i32", "i32"


@pytest.mark.long
@pytest.mark.parametrize(("bits", "engine"), [(32, "numpy"), (64, "numpy"), (64, "fused")])
def test_integer_operations(mlir, bits, engine):
    top, type = 2 ** (bits - 1), f"i{bits}"
    values = [0, 1, -1, 2, -2, 7, -7, 12, top - 1, top - 2, -top, 1 - top]
    pairs = [(a, b) for a, b in itertools.product(values, values) if b and (a, b) != (-top, -1)]
    cases = {name: (f"%r = arith.{name} %a, %b : {type}", type) for name in SIGNED | UNSIGNED}
    predicates = {"s" + name: test for name, test in ORDERS.items()} | EQUALITIES
    unsigned_predicates = {"u" + name: test for name, test in ORDERS.items()}
    cases |= {name: as_i32(f"arith.cmpi {name}, %a, %b : {type}") for name in predicates | unsigned_predicates}
    got = evaluate(mlir, type, pairs, cases, engine)
    for name, function in (SIGNED | predicates).items():
        assert got[name] == [signed(function(a, b), bits) for a, b in pairs], name
    for name, function in (UNSIGNED | unsigned_predicates).items():
        assert got[name] == [signed(function(a % 2**bits, b % 2**bits), bits) for a, b in pairs], name


@pytest.mark.parametrize("bits", [32, 64])
def test_shifts_and_powers(mlir, bits):
    pairs = list(itertools.product([0, 1, -1, 5, -6, -(2 ** (bits - 1))], [0, 1, 3, bits - 1]))
    expected = {
        "arith.shli": operator.lshift,
        "arith.shrsi": operator.rshift,
        "arith.shrui": lambda a, b: a % 2**bits >> b,
        "math.ipowi": operator.pow,
    }
    got = evaluate(mlir, f"i{bits}", pairs, {name: (f"%r = {name} %a, %b : i{bits}", f"i{bits}") for name in expected})
    for name, function in expected.items():
        assert got[name] == [signed(function(a, b), bits) for a, b in pairs], name


def test_negative_integer_powers(mlir):
    pairs = [(1, -4), (-1, -4), (-1, -3), (2, -1), (-3, -2)]
    assert evaluate(mlir, "i32", pairs, {"r": ("%r = math.ipowi %a, %b : i32", "i32")}) == {"r": [1, 1, -1, 0, 0]}


def test_a_set_i1_is_minus_one_when_signed(mlir):
    prelude = "%s = arith.trunci %a : i32 to i1\n%t = arith.trunci %b : i32 to i1"
    cases = {name: as_i32(f"arith.{name} %s, %t : i1") for name in ("addi", "maxsi", "maxui", "xori")}
    cases |= {name: as_i32(f"arith.cmpi {name}, %s, %t : i1") for name in ("slt", "ult", "eq")}
    cases["extsi"] = "%r = arith.extsi %s : i1 to i32", "i32"
    cases["sitofp"] = "%r = arith.sitofp %s : i1 to f32", "f32"
    cases["uitofp"] = "%r = arith.uitofp %s : i1 to f32", "f32"
    assert evaluate(mlir, "i32", [(2, 0), (4, 1), (-1, 6), (3, 5)], cases, prelude=prelude) == {
        "addi": [0, 1, 1, 0],
        "maxsi": [0, 0, 0, 1],
        "maxui": [0, 1, 1, 1],
        "xori": [0, 1, 1, 0],
        "slt": [0, 0, 1, 0],
        "ult": [0, 1, 0, 0],
        "eq": [1, 0, 0, 1],
        "extsi": [0, 0, -1, -1],
        "sitofp": [0, 0, -1, -1],
        "uitofp": [0, 0, 1, 1],
    }


def test_casts(mlir):
    def cast(type, values, name, result):
        case = f"%r = arith.{name} %a : {type} to {result}", result
        return evaluate(mlir, type, [(value, 0) for value in values], {name: case})[name]

    assert cast("i32", [-1, 5], "extui", "i64") == [2**32 - 1, 5]
    assert cast("i32", [-1, 5], "index_castui", "index") == [2**32 - 1, 5]
    assert cast("i32", [-1, 5], "index_cast", "index") == [-1, 5]
    assert cast("i64", [2**32 + 3, 2**31], "trunci", "i32") == [3, -(2**31)]
    assert cast("i32", [-1, 5], "uitofp", "f64") == [2**32 - 1, 5]
    assert cast("i64", [-1, 5, -(2**63) + 1025], "uitofp", "f64") == [2.0**64, 5, 2.0**63 + 2048]
    assert cast("f64", [-2.7, 2.7], "fptosi", "i32") == [-2, 2]
    assert cast("f64", [2.7, 2.0**32 - 1], "fptoui", "i32") == [2, -1]
    assert cast("f64", [2.7, 2.0**63 + 2048], "fptoui", "i64") == [2, -(2**63) + 2048]
    assert cast("f64", [0.1], "truncf", "f32") == [float(np.float32(0.1))]


def test_constants_written_as_bits(mlir):
    cases = {
        "unsigned": ("%r = arith.constant 4294967295 : i32", "i32"),
        "float": ("%r = arith.constant 0xBFC00000 : f32", "f32"),
    }
    assert evaluate(mlir, "i32", [(0, 0)], cases) == {"unsigned": [-1], "float": [-1.5]}


# Fields must be finite, so the body makes a NaN out of each 9, and a 9 out of each NaN.
NANS = """%nine = arith.constant 9.0 : f32
%nan = arith.constant 0x7FC00000 : f32
%a9 = arith.cmpf oeq, %a, %nine : f32
%b9 = arith.cmpf oeq, %b, %nine : f32
%s = arith.select %a9, %nan, %a : f32
%t = arith.select %b9, %nan, %b : f32"""


@pytest.mark.parametrize("engine", ["numpy", "fused"])
def test_float_comparisons(mlir, engine):
    pairs = list(itertools.product([1, 2, 9], repeat=2))
    expected = {"false": [0] * 9, "true": [1] * 9}
    expected |= {"ord": [9 not in pair for pair in pairs], "uno": [9 in pair for pair in pairs]}
    for name, test in (ORDERS | EQUALITIES).items():
        expected["o" + name] = [9 not in pair and test(*pair) for pair in pairs]
        expected["u" + name] = [9 in pair or test(*pair) for pair in pairs]
    cases = {name: as_i32(f"arith.cmpf {name}, %s, %t : f32") for name in expected}
    assert evaluate(mlir, "f32", pairs, cases, engine, NANS) == expected


@pytest.mark.parametrize("engine", ["numpy", "fused"])
def test_minimum_and_maximum(mlir, engine):
    back = "%lost = arith.cmpf uno, %m, %m : f32\n%r = arith.select %lost, %nine, %m : f32"
    names = ("maximumf", "minimumf", "maxf", "minf", "maxnumf", "minnumf")
    cases = {name: (f"%m = arith.{name} %s, %t : f32\n{back}", "f32") for name in names}
    got = evaluate(mlir, "f32", [(1, 2), (2, 1), (9, 1), (1, 9), (9, 9), (0.0, -0.0), (-0.0, 0.0)], cases, engine, NANS)
    assert str(got["maximumf"]) == str(got["maxf"]) == "[2.0, 2.0, 9.0, 9.0, 9.0, 0.0, 0.0]"
    assert str(got["minimumf"]) == str(got["minf"]) == "[1.0, 1.0, 9.0, 9.0, 9.0, -0.0, -0.0]"
    assert (got["maxnumf"], got["minnumf"]) == ([2, 2, 1, 1, 9, 0, 0], [1, 1, 1, 1, 9, 0, 0])


def test_rounding(mlir):
    values = [0.5, -0.5, 2.5, -1.5, 0.49999997, 8388609]
    cases = {name: (f"%r = math.{name} %a : f32", "f32") for name in ("round", "roundeven", "floor", "ceil", "trunc")}
    assert evaluate(mlir, "f32", [(value, 0) for value in values], cases) == {
        "round": [1, -1, 3, -2, 0, 8388609],
        "roundeven": [0, 0, 2, -2, 0, 8388609],
        "floor": [0, -1, 2, -2, 0, 8388609],
        "ceil": [1, 0, 3, -1, 1, 8388609],
        "trunc": [0, 0, 2, -1, 0, 8388609],
    }


def test_maths_functions(mlir):
    unary = "sqrt cbrt erf exp exp2 expm1 log log2 log10 log1p"
    unary += " sin cos tan asin acos atan sinh cosh tanh asinh atanh"
    expected = {f"math.{name} %a : f64": lambda a, b, name=name: getattr(math, name)(a) for name in unary.split()}
    expected |= {
        "math.acosh %two : f64": lambda a, b: math.acosh(2),
        "math.rsqrt %a : f64": lambda a, b: a**-0.5,
        "math.absf %b : f64": lambda a, b: abs(b),
        "math.powf %a, %b : f64": math.pow,
        "math.atan2 %a, %b : f64": math.atan2,
        "math.copysign %a, %b : f64": math.copysign,
        "math.fma %a, %b, %two : f64": lambda a, b: a * b + 2,
        "math.fpowi %b, %minus_three : f64, i32": lambda a, b: b**-3,
        "math.fpowi %b, %whole : f64, i32": lambda a, b: b ** int(b),
        "arith.remf %b, %a : f64": lambda a, b: math.fmod(b, a),
        "arith.divf %a, %b fastmath<fast> : f64": operator.truediv,
        "varith.mul %a, %b, %b : f64": lambda a, b: a * b * b,
    }
    prelude = """%two = arith.constant 2.0 : f64
    %minus_three = arith.constant -3 : i32
    %whole = arith.fptosi %b : f64 to i32"""
    pairs = [(0.3, -3.5), (0.9, 2.25)]
    got = evaluate(mlir, "f64", pairs, {text: (f"%r = {text}", "f64") for text in expected}, prelude=prelude)
    for text, function in expected.items():
        assert got[text] == pytest.approx([function(*pair) for pair in pairs], rel=1e-12), text
