import ctypes
import math
import random
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from mpiwse.native import code_cache, translation
from mpiwse.native.loader import compile_functions
from mpiwse.native.records import dtype_of
from tests.native import samples

ON_INTEGERS = (
    samples.arithmetic,
    samples.conditions,
    samples.loops,
    samples.unrolled,
    samples.cases,
    samples.recursion,
)
ON_FLOATS = (samples.floats, samples.truncation)
OTHERS = ("stocktake", "on_words", "single_bits", "fused", "rounded", "transcendental", "by_address")
SOURCES = [Path(samples.__file__)]


@pytest.fixture(scope="module")
def native():
    return compile_functions([*ON_INTEGERS, *ON_FLOATS, *(getattr(samples, name) for name in OTHERS)], SOURCES)


@pytest.mark.parametrize("function", ON_INTEGERS)
def test_integers_behave_as_in_python(native, function):
    generator = random.Random(0)
    numbers = [*range(-6, 7), *(generator.randint(-(2**50), 2**50) for _ in range(12))]
    for a, b in product(numbers, repeat=2):
        assert native[function.__name__](a, b) == function(a, b), (a, b)


@pytest.mark.parametrize("function", ON_FLOATS)
def test_floats_behave_as_in_python(native, function):
    numbers = [0.0, -0.0, 0.1, -2.75, 3.0, 1e15, -1e-310]
    for x, y in product(numbers, [*numbers, math.inf, math.nan]):
        assert native[function.__name__](x, y) == function(x, y), (x, y)


def test_records_are_the_arrays_that_numpy_sees(native):
    items = np.array(
        [(250, -3, 0.5, 2**32 - 1, (0, 7)), (1, 9, 2.0, 0xAB00FFFF, (0, -(2**40)))], dtype_of(samples.Item)
    )
    shelf = np.zeros(1, dtype_of(samples.Shelf))
    shelf["count"], shelf["items"] = 2, items.ctypes.data
    total = sum(float(items[name].sum()) for name in ("small", "signed", "single", "word")) + items["pair"].sum()
    assert native["stocktake"](shelf.ctypes.data) == 0xAB
    assert shelf["total"] == total
    assert [items[name].tolist() for name in ("small", "signed", "pair")] == [[4, 11], [3, -9], [[0, 7], [1, -(2**40)]]]
    assert (items["single"] == np.float32(0.1)).all()
    assert (shelf["first"]["signed"], shelf["first"]["word"]) == (-9, 0xAB000000)


def test_the_primitives_on_words(native):
    numbers = [1, -1, 7, -7, 2**40, 2**63 - 1, -(2**63) + 1]
    for a, b in product([0, *numbers], numbers):
        quotient, (x, y) = abs(a) // abs(b) * (-1 if a * b < 0 else 1), (a % 2**64, b % 2**64)
        zeros = 100 * (64 - x.bit_length()) + ((x & -x).bit_length() - 1 if x else 64)
        expected = [quotient, a - b * quotient, x // y, x % y, x >> b % 64, zeros, a if a < b else 3, a * b]
        assert [native["on_words"](which, a, b) % 2**64 for which in range(8)] == [n % 2**64 for n in expected]


def test_the_primitives_on_floats(native):
    for x in (0.1, 0.5, 1.5, 2.5, 7.25):
        assert native["single_bits"](-x) == np.float32(-x).view(np.uint32)
        assert native["rounded"](x) == 10000 * round(x) + 100 * math.floor(x) + math.ceil(x)
        waves = math.sin(x) + 2 * math.cos(x) + 3 * math.tanh(x)
        expected = waves + 5 * math.exp(x) + 7 * math.log(x) + 11 * math.sqrt(x) + x**1.7
        assert native["transcendental"](x) == pytest.approx(expected, rel=1e-14)
    assert native["fused"](1 + 2**-20, 1 - 2**-20, int(np.float32(-1).view(np.uint32))) == -(2**-40)


def test_c_functions_are_called_by_address(native):
    calls = []
    procedure = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(lambda *arguments: calls.append(arguments))
    function = ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)(lambda x, y: x / y)
    addresses = (ctypes.cast(each, ctypes.c_void_p).value for each in (procedure, function))
    assert native["by_address"](*addresses, 7.5) == 3.75
    assert calls == [(7, -1)]


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (samples.with_a_list, NotImplementedError),
        (samples.with_a_guard, NotImplementedError),
        (samples.with_a_changing_type, TypeError),
    ],
)
def test_what_is_outside_the_subset_is_refused_with_its_line(function, error):
    with pytest.raises(error) as caught:
        translation.translate([function])
    assert caught.value.__notes__ == [f"translating {samples.__name__}, line {function.__code__.co_firstlineno + 1}"]


def test_the_cache_is_used_only_while_it_is_whole_and_current(tmp_path, monkeypatch):
    translate, translated, source = translation.translate, [], tmp_path / "source.py"
    monkeypatch.setenv("MPIWSE_CACHE", str(tmp_path))
    monkeypatch.setattr(translation, "translate", lambda functions: translated.append(1) or translate(functions))

    def translations_so_far():
        assert compile_functions([samples.recursion], [source])["recursion"](1, 3) == samples.recursion(1, 3)
        return len(translated)

    source.write_text("first")
    assert [translations_so_far(), translations_so_far()] == [1, 1]
    (entry,) = code_cache.cache_folder().iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert [translations_so_far(), translations_so_far()] == [2, 2]
    source.write_text("second")
    assert translations_so_far() == 3
    monkeypatch.setenv("MPIWSE_CACHE", str(source / "not a folder"))
    assert translations_so_far() == 4
