"""Every DSD builtin against numpy, or against exact fractions where it rounds once."""

from fractions import Fraction

import numpy as np
import pytest

from tests.csl.core.bench import eastward, main, on_both_machines, run

COUNT = 37
TYPES = {"s": ("f32", np.float32), "h": ("f16", np.float16), "i": ("i16", np.int16), "u": ("u16", np.uint16)}
TYPES |= {"l": ("u32", np.uint32), "n": ("u16", np.uint16)}
FACTOR = 1.2998046875


def nearest(exact, dtype):
    guess = dtype(float(exact))
    around = [guess, np.nextafter(guess, dtype(np.inf)), np.nextafter(guess, dtype(-np.inf))]
    return min(around, key=lambda value: abs(Fraction(float(value)) - exact))


def fused(a, b):
    exact = [Fraction(float(x)) + Fraction(float(y)) * Fraction(FACTOR) for x, y in zip(a, b, strict=True)]
    return np.array([nearest(value, a.dtype.type) for value in exact])


def each(function):
    return lambda values: np.array([function(int(value)) for value in values])


# The types of the destination and the sources (n is a shift's count), and the reference.
BUILTINS = {
    "mov16": ("uu", np.copy),
    "mov32": ("ll", np.copy),
    "add16": ("iii", np.add),
    "sub16": ("iii", np.subtract),
    "and16": ("uuu", np.bitwise_and),
    "or16": ("uuu", np.bitwise_or),
    "xor16": ("uuu", np.bitwise_xor),
    "sll16": ("uun", np.left_shift),
    "slr16": ("uun", np.right_shift),
    "sar16": ("iin", np.right_shift),
    "popcnt": ("uu", each(int.bit_count)),
    "clz": ("uu", each(lambda value: 16 - value.bit_length())),
    "ctz": ("uu", each(lambda value: (value & -value).bit_length() - 1 if value else 16)),
    "fh2s": ("sh", np.copy),
    "fs2h": ("hs", np.copy),
    "fh2xp16": ("ih", np.trunc),
    "fs2xp16": ("is", np.trunc),
    "xp162fh": ("hi", np.copy),
    "xp162fs": ("si", np.copy),
    "faddhs": ("ssh", np.add),
    "fmachs": ("ssh", fused),
}
for letter in "sh":
    for stem, reference in {"fmov": np.copy, "fneg": np.negative, "fabs": np.abs}.items():
        BUILTINS[stem + letter] = (letter * 2, reference)
    binary = {"fadd": np.add, "fsub": np.subtract, "fmul": np.multiply, "fmax": np.maximum, "fmac": fused}
    BUILTINS |= {stem + letter: (letter * 3, reference) for stem, reference in binary.items()}


def make_inputs():
    """Two arrays of each type, called ss1, ss2, hh1 and so on."""
    random, arrays = np.random.default_rng(4), {}
    for number in (1, 2):
        for letter, (_, dtype) in TYPES.items():
            if letter in "sh":
                values = random.normal(size=COUNT) * 10.0 ** random.integers(-6, 3, COUNT)
            else:
                values = random.integers(0, 16 if letter == "n" else 1 << 32, COUNT)
            arrays[f"{letter}{letter}{number}"] = values.astype(dtype)
    arrays["uu1"][:3] = 0, 0xFFFF, 0x8000
    return arrays


INPUTS = make_inputs()
ARRAYS = "".join(f"export var {name} = @zeros([{COUNT}]{TYPES[name[0]][0]});" for name in INPUTS)


def sources_of(name):
    return [f"{letter}{letter}{number}" for number, letter in enumerate(BUILTINS[name][0][1:], 1)]


def call(name, *operands):
    factor = [f"@as({TYPES[BUILTINS[name][0][2]][0]}, {FACTOR})"] if name.startswith("fmac") else []
    return f"@{name}({', '.join([*operands, *factor])});"


def results(names, prefix):
    return "".join(f"var {prefix}{name} = @zeros([{COUNT}]{TYPES[BUILTINS[name][0][0]][0]});" for name in names)


def check(finished, name, prefix, arguments, x=0):
    dtype = TYPES[BUILTINS[name][0][0]][1]
    expected = BUILTINS[name][1](*arguments).astype(dtype)
    np.testing.assert_array_equal(finished.read(prefix + name, dtype, x), expected, prefix + name)


@on_both_machines
def test_each_builtin_on_memory_and_with_a_scalar(arch):
    scalars = {name: len(sources_of(name)) - 1 for name in BUILTINS if not name.startswith("fmac") and name != "faddhs"}
    body = "".join(call(name, *(f"over(&{a})" for a in (f"v_{name}", *sources_of(name)))) for name in BUILTINS)
    for name, place in scalars.items():
        sources = [f"{a}[5]" if at == place else f"over(&{a})" for at, a in enumerate(sources_of(name))]
        body += call(name, f"over(&s_{name})", *sources)
    finished = run(ARRAYS + results(BUILTINS, "v_") + results(scalars, "s_") + main(body), arch=arch, before=INPUTS)
    for name in BUILTINS:
        arguments = [INPUTS[source] for source in sources_of(name)]
        check(finished, name, "v_", arguments)
        if name in scalars:
            check(finished, name, "s_", [*arguments[:-1], np.repeat(arguments[-1][5], COUNT)])


@on_both_machines
def test_each_builtin_from_the_fabric_to_the_fabric(arch):
    bodies = ["", "", ""]
    for name, (letters, _) in BUILTINS.items():
        *kept, sent = sources_of(name)
        moves = [f"@mov{32 if letter in 'sl' else 16}" for letter in letters]
        bodies[0] += f"{moves[-1]}(output(2, {COUNT}), over(&{sent}));"
        bodies[1] += call(name, f"output(3, {COUNT})", *(f"over(&{a})" for a in kept), f"input(2, {COUNT})")
        bodies[2] += f"{moves[0]}(over(&f_{name}), input(3, {COUNT}));"
    codes = [ARRAYS + results(BUILTINS, "f_") + main(body) for body in bodies]
    before = {name: np.tile(values, 3) for name, values in INPUTS.items()}
    finished = run(*codes, layout=eastward(2) + eastward(3, 1, 2), arch=arch, before=before)
    for name in BUILTINS:
        check(finished, name, "f_", [INPUTS[source] for source in sources_of(name)], x=2)


def test_the_inputs_tell_one_rounding_from_two():
    for a, b in (INPUTS["ss1"], INPUTS["ss2"]), (INPUTS["hh1"], INPUTS["hh2"]):
        assert (fused(a, b) != a + b * a.dtype.type(FACTOR)).any()


@on_both_machines
@pytest.mark.parametrize("letter", "sh")
def test_a_pointer_destination_reduces_scales_or_normalises(arch, letter):
    kind, dtype = TYPES[letter]
    values = f"over(&{letter}{letter}1)"
    body = f"""var total: {kind} = 0.0; var most: {kind} = -1000.0; var out: {kind} = 0.0;
        @fadd{letter}(&total, total, {values}); r[0] = total;
        @fmax{letter}(&most, most, {values}); r[1] = most;
        @fscale{letter}(&out, @as({kind}, 1.5), @as(i16, -3)); r[2] = out;
        @fnorm{letter}(&out, @as({kind}, -20.0)); r[3] = out;"""
    finished = run(ARRAYS + f"var r = @zeros([4]{kind});" + main(body), arch=arch, before=INPUTS)
    data = INPUTS[f"{letter}{letter}1"]
    assert finished.read("r", dtype).tolist() == [data.cumsum()[-1], data.max(), 1.5 / 8, -20 / 16]


@on_both_machines
def test_addc16_carries_from_one_word_to_the_next(arch):
    body = """@add16(part(&total, 0, 1), part(&uu1, 1, 1), part(&uu2, 1, 1));
        @addc16(part(&total, 1, 7), part(&uu1, 2, 7), part(&uu2, 2, 7));"""
    finished = run(ARRAYS + "var total = @zeros([8]u16);" + main(body), arch=arch, before=INPUTS)
    a, b = (int.from_bytes(INPUTS[name][1:9].tobytes(), "little") for name in ("uu1", "uu2"))
    assert int.from_bytes(finished.read("total", np.uint8).tobytes(), "little") == (a + b) % (1 << 128)


def test_with_bf16_the_16_bit_builtins_round_to_the_top_half_of_a_float32():
    def rounded(values):
        bits = values.view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)

    body = """@fs2h(over(&a), over(&ss1)); @fs2h(over(&b), over(&ss2));
        @fmulh(over(&a), over(&a), over(&b)); @fh2s(over(&ss1), over(&a));"""
    halves = f"var a = @zeros([{COUNT}]bf16); var b = @zeros([{COUNT}]bf16);"
    singles = {name: INPUTS[name] for name in ("ss1", "ss2")}
    declarations = "".join(f"var {name} = @zeros([{COUNT}]f32);" for name in singles)
    finished = run(declarations + halves + main(body), fp16="bf16", before=singles)
    np.testing.assert_array_equal(
        finished.read("ss1", np.float32), rounded(rounded(INPUTS["ss1"]) * rounded(INPUTS["ss2"]))
    )
