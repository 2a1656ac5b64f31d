"""Unmasked float exceptions, against the flags that this computer's processor raises."""

import re
from fractions import Fraction

import numpy as np
import pytest

from mpiwse.csl.errors import Fault
from tests.csl.core.bench import build, main
from tests.csl.programs import Run

_NAMES = {"divide by zero": "FP_DIV_BY_0", "overflow": "FP_OVERFLOW", "underflow": "FP_UNDERFLOW"}
_ALL = "FP_DIV_BY_0 FP_OVERFLOW FP_UNDERFLOW FP_INVALID FP_INEXACT"
_VALUES = [0.0, 1.0, 3.0, -3e38, 3e38, 1e-30, 2.0**-140, np.inf, np.nan]


def unmasking(statement, names=_ALL):
    mask = " & ".join(f"config.exceptions.{name}" for name in names.split())
    data = "export var x = @zeros([8]f32); export var y = @zeros([8]f32); export var halves = @zeros([8]f16);"
    return build(data + main(f"config.exceptions.set_exception_mask({mask}); {statement}"))


def raised(program, x, y=0.0):
    try:
        Run(program, before={"x": np.full(8, x, np.float32), "y": np.full(8, y, np.float32)})
    except Fault as fault:
        return set(re.search("this raises (.*), which", str(fault))[1].split(" and "))
    return set()


def flags(operation, x, y):
    found = set()
    with np.errstate(all="call", call=lambda kind, _: found.add(_NAMES.get(kind, "FP_INVALID"))):
        result = operation(np.float32(x), np.float32(y))
    if np.isfinite([x, y]).all() and not found & {"FP_DIV_BY_0", "FP_INVALID"}:
        exact = operation(*(Fraction(float(np.float32(each))) for each in (x, y)))
        found |= {"FP_INEXACT"} if np.isinf(result) or Fraction(float(result)) != exact else set()
    return found


@pytest.mark.long
@pytest.mark.parametrize(
    ("statement", "operation"),
    [
        ("x[0] = x[0] / y[0];", lambda x, y: x / y),
        ("x[0] = x[0] + y[0];", lambda x, y: x + y),
        ("@fmuls(over(&x), over(&x), over(&y));", lambda x, y: x * y),
        ("@fsubs(over(&x), over(&x), over(&y));", lambda x, y: x - y),
    ],
)
def test_arithmetic_raises_what_ieee_754_says(statement, operation):
    program = unmasking(statement)
    for x in _VALUES:
        for y in _VALUES:
            assert raised(program, x, y) == flags(operation, x, y), (x, y)


@pytest.mark.parametrize(
    ("statement", "quiet", "loud", "expected"),
    [
        ("@fs2h(over(&halves), over(&x));", 65504.0, 1e5, {"FP_OVERFLOW", "FP_INEXACT"}),
        ("halves[0] = @as(f16, x[0]);", 2.0**-24, 2.0**-26, {"FP_UNDERFLOW", "FP_INEXACT"}),
        ("note(@as(u32, @as(u16, x[0])));", 65535.5, 65536.0, {"FP_INVALID"}),
        ("@fmacs(over(&x), over(&x), over(&x), 2.0);", 5.0, 1 + 2.0**-23, {"FP_INEXACT"}),
        ('x[0] = @import_module("<math>").sqrt(x[0]);', 4.0, -4.0, {"FP_INVALID"}),
    ],
)
def test_conversions_and_functions(statement, quiet, loud, expected):
    program = unmasking(statement)
    assert (raised(program, quiet), raised(program, loud)) == (set(), expected)


def test_each_mask_replaces_the_last():
    program = unmasking("config.exceptions.set_exception_mask(config.exceptions.FP_INVALID); x[0] /= y[0];")
    assert (raised(program, 1.0), raised(program, 0.0)) == (set(), {"FP_INVALID"})
