"""The libraries that compute: math, random, complex, data_utils and dsd_ops."""

import math

import numpy as np
import pytest

from mpiwse.csl.errors import CompileError
from tests.csl.library.programs import DTYPES, assert_values, evaluate, imports, run_alone

MATH = imports("math")
SAMPLES = [-np.inf, -7.5, -1, -0.3, -0.0, 0, 1e-7, 0.4, 1, 2.5, 9, 300, np.inf, np.nan]
OF_ONE = {
    "abs": np.abs,
    "sign": np.sign,
    "ceil": np.ceil,
    "floor": np.floor,
    "tanh": np.tanh,
    "cos": np.cos,
    "sin": np.sin,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "inv": lambda x: 1 / x,
    "invsqrt": lambda x: 1 / np.sqrt(x),
    "sig": lambda x: 1 / (1 + np.exp(-x)),
    "isNaN": np.isnan,
    "isInf": np.isinf,
    "isFinite": np.isfinite,
    "signbit": np.signbit,
}
OF_TWO = {"max": np.maximum, "min": np.minimum, "pow": np.power, "subsat": lambda x, y: np.maximum(x - y, 0)}


@pytest.mark.parametrize("kind", ["f16", "f32"])
def test_math_agrees_with_numpy(kind):
    dtype, count = DTYPES[kind], len(SAMPLES)
    x, other = np.array(SAMPLES, dtype), np.linspace(0.5, 3, count).astype(dtype)
    exact, finite = x.astype(float), np.nan_to_num(x, posinf=5, neginf=-5)
    with np.errstate(all="ignore"):
        expected = {f"{name}_{kind}(x[i])": function(exact) for name, function in OF_ONE.items()}
        for name, function in OF_TWO.items():
            expected[f"{name}_{kind}(finite[i], other[i])"] = function(finite.astype(float), other.astype(float))
        expected[f"fscale_{kind}(x[i], @as(i16, i) - 5)"] = np.ldexp(exact, np.arange(count) - 5)
        expected = {call: values.astype(dtype) for call, values in expected.items()}
    calls = "".join(f"out[{row * count} + i] = @as({kind}, math.{call});\n" for row, call in enumerate(expected))
    arrays = dict.fromkeys(("x", "finite", "other"), (kind, count)) | {"out": (kind, count * len(expected))}
    inputs = {"x": x, "finite": finite, "other": other}
    out = run_alone(MATH, f"for (@range(u16, {count})) |i| {{ {calls} }}", arrays, inputs)["out"]
    for found, (call, wanted) in zip(out.reshape(-1, count), expected.items(), strict=True):
        rounded_twice = call.startswith(("sig_", "invsqrt_"))
        np.testing.assert_allclose(found, wanted, 2 * np.finfo(dtype).eps if rounded_twice else 0, err_msg=call)


@pytest.mark.parametrize(("fp16", "infinity", "quiet"), [("f16", 0x7C00, 0x200), ("bf16", 0x7F80, 0x40)])
def test_special_values_follow_the_16_bit_format(fp16, infinity, quiet):
    declarations = f"{MATH} var signaling: u16 = {infinity + 1};"
    expected = {
        "@bitcast(u16, math.POSITIVE_INF_f16)": infinity,
        "@bitcast(u16, math.NEGATIVE_INF_f16)": infinity | 0x8000,
        "@bitcast(u16, math.NaN_f16)": infinity | quiet,
        "@bitcast(u32, math.NEGATIVE_INF(f32))": 0xFF800000,
        "math.isSignaling(@bitcast(@fp16(), signaling))": 1,
        "math.isSignaling(math.NaN_f16)": 0,
        "math.isSignaling(math.POSITIVE_INF_f16)": 0,
    }
    assert_values(declarations, expected, fp16=fp16)


def test_math_on_integers_and_at_compile_time():
    declarations = f"{MATH} var minus: i16 = -7; var plus: u16 = 5; var wide: i64 = -100000;"
    expected = {
        "math.abs(minus)": 7,
        "math.abs(plus)": 5,
        "math.abs(wide)": 100000,
        "math.sign(minus)": -1,
        "math.sign(plus)": 1,
        "math.max(minus, 3)": 3,
        "math.min(plus, 9)": 5,
        "math.subsat(plus, 9)": 0,
        "math.subsat(plus, 2)": 3,
        "comptime math.abs(-4)": 4,
        "comptime math.floor(@as(f32, -2.5))": -3,
        "comptime math.fscale(@as(f32, 3.0), 4)": 48,
        "math.PI * 1000000.0": int(math.pi * 1e6),
        "math.E * 1000000.0": int(math.e * 1e6),
    }
    assert_values(declarations, expected, "i32")


def test_random_numbers_have_their_ranges_and_moments():
    count = 1500
    body = f"""for (@range(u16, {count})) |i| {{
      singles[i] = random.random_f32(-2.0, 6.0);
      halves[i] = random.random_f16(1024.0, 1028.0);
      normals[i] = random.random_normal_f32();
      small[i] = random.random_pow_u32(3);
      large[i] = random.random_pow_u32(32);
    }}"""
    kinds = {"singles": "f32", "halves": "f16", "normals": "f32", "small": "u32", "large": "u32"}
    out = run_alone(imports("random"), body, {name: (kind, count) for name, kind in kinds.items()})
    assert -2 <= out["singles"].min() < -1.9 < 5.9 < out["singles"].max() < 6
    assert out["singles"].mean() == pytest.approx(2, abs=0.25)
    assert set(out["halves"].tolist()) == {1024, 1025, 1026, 1027}
    assert (out["normals"].mean(), out["normals"].std()) == pytest.approx((0, 1), abs=0.1)
    assert set(out["small"].tolist()) == set(range(8))
    assert np.bitwise_or.reduce(out["large"]) == 2**32 - 1


def test_a_seed_repeats_its_numbers():
    declarations = (
        imports("random")
        + "fn draw(seed: u32) u32 { random.set_global_prng_seed(seed); return random.random_pow_u32(32); }"
    )
    first, low_differs, high_differs, again = evaluate(
        declarations, [f"draw({seed})" for seed in (77, 78, 77 + 2**16, 77)]
    )
    assert first == again
    assert len({first, low_differs, high_differs}) == 3


@pytest.mark.parametrize("bits", [32, 64])
def test_complex_arithmetic(bits):
    declarations = (
        imports("complex")
        + f"""var a = complex.get_complex_{bits}(1.5, -2.0);
          var b = complex.complex_{bits}{{ .real = 3.0, .imag = 0.25 }};"""
    )
    a, b = 1.5 - 2j, 3 + 0.25j
    results = {"add": a + b, "subtract": a - b, "multiply": a * b}
    expected = {
        f"complex.{name}_complex_{bits}(a, b).{part}": getattr(value, part)
        for name, value in results.items()
        for part in ("real", "imag")
    }
    assert_values(declarations, expected, "f32")


def test_halves_of_values():
    declarations = (
        imports("data_utils")
        + "var minus: i32 = -2; var one: f32 = 1.0; var wide: u64 = 0x1122334455667788; var half: f16 = 1.0;"
    )
    expected = {
        "data_utils.lo16(minus)": 0xFFFE,
        "data_utils.hi16(minus)": 0xFFFF,
        "data_utils.hi16(one)": 0x3F80,
        "data_utils.lo16(half)": 0x3C00,
        "data_utils.lo32(wide)": 0x55667788,
        "data_utils.hi32(wide)": 0x11223344,
    }
    assert_values(declarations, expected)


def test_dsd_ops_choose_the_operation_of_their_types():
    a, b = np.array([3, -5, 8, 1]), np.array([2, 7, -4, 6])
    cases = [(f"mov({kind}, DST, a_{kind}", kind, a) for kind in ("f16", "f32", "i16", "i32")]
    cases += [
        (f"convert({to}, {of}, DST, a_{of}", to, a) for to in ("f16", "f32", "i16") for of in ("f16", "f32", "i16")
    ]
    cases += [("add(i16, i16, DST, a_i16, b_i16", "i16", a + b), ("sub(i16, DST, a_i16, b_i16", "i16", a - b)]
    cases += [
        ("add(f32, f16, DST, a_f32, b_f16", "f32", a + b),
        ("fmac(f32, f16, DST, a_f32, b_f16, @as(f16, 2.0)", "f32", a + 2 * b),
    ]
    for kind in ("f16", "f32"):
        both = f"DST, a_{kind}, b_{kind}"
        cases += [
            (f"add({kind}, {kind}, {both}", kind, a + b),
            (f"sub({kind}, {both}", kind, a - b),
            (f"mul({kind}, {both}", kind, a * b),
            (f"max({kind}, {both}", kind, np.maximum(a, b)),
            (f"fmac({kind}, {kind}, {both}, @as({kind}, 2.0)", kind, a + 2 * b),
            (f"neg({kind}, DST, a_{kind}", kind, -a),
            (f"abs({kind}, DST, a_{kind}", kind, abs(a)),
        ]
    inputs = {
        f"{name}_{kind}_data": values for kind in ("f16", "f32", "i16", "i32") for name, values in (("a", a), ("b", b))
    }
    arrays = {name: (name.split("_")[1], 4) for name in inputs} | {
        f"out{i}_data": (case[1], 4) for i, case in enumerate(cases)
    }
    dsds = "".join(
        f"const {name[:-5]} = @get_dsd(mem1d_dsd, .{{ .base_address = &{name}, .extent = 4 }});\n" for name in arrays
    )
    body = "".join(f"dsd_ops.{case[0].replace('DST', f'out{i}')}, .{{}});\n" for i, case in enumerate(cases))
    out = run_alone(imports("dsd_ops") + dsds, body, arrays, inputs)
    assert {case[0]: out[f"out{i}_data"].tolist() for i, case in enumerate(cases)} == {
        call: values.tolist() for call, _, values in cases
    }


def test_dsd_ops_refuse_a_type_without_an_operation():
    body = "const d = @get_dsd(mem1d_dsd, .{ .base_address = &out, .extent = 2 }); dsd_ops.mul(i16, d, d, d, .{});"
    with pytest.raises(CompileError, match=r"dsd_ops\.mul has no operation"):
        run_alone(imports("dsd_ops"), body, {"out": ("i16", 2)})
