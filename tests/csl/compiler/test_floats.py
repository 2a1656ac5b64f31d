"""Rounding, in each of the four formats."""

import random
from fractions import Fraction

import numpy as np
import pytest

from tests.csl.compiler.number_types import F32, HALVES
from tests.csl.programs import run_body


def dsds(count, **kinds):
    return "".join(
        f"var {name}: [{count}]{kind}; const {name}_ = @get_dsd(mem1d_dsd, .{{ .base_address = &{name}, "
        f".extent = {count} }});"
        for name, kind in kinds.items()
    )


def test_the_reference_rounds_as_numpy_does():
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=300) * 10.0 ** generator.integers(-9, 6, 300)
    with np.errstate(over="ignore"):
        assert [HALVES["f16"].word(x) for x in numbers.tolist()] == numbers.astype(np.float16).view(np.uint16).tolist()
    assert [F32.word(x) for x in numbers.tolist()] == numbers.astype(np.float32).view(np.uint32).tolist()
    assert [half.word(6) for half in HALVES.values()] == [0x4600, 0x40C0, 0x5900]


@pytest.mark.parametrize("name", HALVES)
def test_narrowing_at_ties_and_at_both_ends_of_the_range(name):
    half = HALVES[name]
    largest = half.word(float("inf")) - 1
    words = [0, 1, 2, 2**half.fraction_bits - 1, half.word(1), half.word(1) + 1, largest - 1]
    ties = [(half.value(word) + half.value(word + 1)) / 2 for word in words]
    ties.append(1.5 * half.value(largest) - 0.5 * half.value(largest - 1))
    numbers = [sign * F32.value(F32.word(tie) + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    count = len(numbers)
    declarations = f"""const numbers = [{count}]f32{{ {", ".join(map(repr, numbers))} }};
    fn narrowed() [{count}]{name} {{
      var out: [{count}]{name};
      for (numbers) |x, i| out[i] = @as({name}, x);
      return out;
    }}
    export var early = narrowed(); {dsds(count, late=name, wide="f32", vector=name)}"""
    run = run_body("late = narrowed(); wide = numbers; @fs2h(vector_, wide_);", declarations, fp16=name)
    for symbol in ("early", "late", "vector"):
        assert run.read(symbol, np.uint16).tolist() == [half.word(number) for number in numbers], symbol


@pytest.mark.parametrize("kind", [F32, *HALVES.values()], ids=str)
def test_a_multiply_add_rounds_once(kind):
    generator, word = random.Random(1), np.uint32 if kind is F32 else np.uint16
    a, b = ([kind.of(generator.uniform(-2, 2)) for _ in range(64)] for _ in range(2))
    scale = kind.of(1.2345678)
    run = run_body(
        f"@{'fmacs' if kind is F32 else 'fmach'}(out_, a_, b_, {scale!r});",
        dsds(64, out=kind, a=kind, b=kind),
        fp16="f16" if kind is F32 else kind.name,
        before={name: np.array([kind.word(x) for x in items], word) for name, items in (("a", a), ("b", b))},
    )
    once = [kind.word(Fraction(x) + Fraction(y) * Fraction(scale)) for x, y in zip(a, b, strict=True)]
    assert run.read("out", word).tolist() == once
    assert once != [kind.word(x + kind.of(y * scale)) for x, y in zip(a, b, strict=True)]


def test_the_scalar_of_a_mixed_addition_is_its_half():
    body = "a = [2]f32{ 1.0001, 70000.0 }; @faddhs(left_, @as(f16, 0.5), a_); @faddhs(right_, a_, @as(f16, 0.5));"
    run = run_body(body, dsds(2, a="f32", left="f32", right="f32"))
    for side in ("left", "right"):
        np.testing.assert_array_equal(run.read(side, np.float32), np.float32([1.0001, 70000]) + np.float32(0.5))


def test_a_float_that_does_not_fit_saturates_at_run_time():
    body = "for ([4]f32{ 1e9, -1e9, -0.9, zero / zero }) |x, i| { out[i, 0] = @as(i16, x); out[i, 1] = @as(u8, x); }"
    out = run_body(body, "var zero: f32; var out: [4, 2]i32;").read("out", np.int32)
    assert out.tolist() == [32767, 255, -32768, 0, 0, 0, 0, 0]
