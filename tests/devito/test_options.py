"""Each of Devito's options is honoured, or leaves the operator to Devito."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

dv = pytest.importorskip("devito")

from devito.exceptions import ExecutionError  # noqa: E402

import mpiwse as mw  # noqa: E402
from mpiwse.devito import Operator, options  # noqa: E402
from mpiwse.devito.operator import LenientOperator  # noqa: E402
from mpiwse.devito.records import Operators  # noqa: E402
from mpiwse.runtime.context import context  # noqa: E402
from tests.devito.problems import PROBLEMS, field, levels, points, run_both, unit_grid, worst_gap  # noqa: E402

CHECKED = ("advanced", {"errctl": "max"})


def outcome(make, backward, growth, call):
    """Whether it raised, and the data. The samples show where it stopped, and `last` that what follows has run."""
    grid = unit_grid(6, 5)
    u, last, heard = levels("u", grid, time_order=2), field("last", grid), points("heard", grid, 3, 420)
    step = dv.Eq(u.backward if backward else u.forward, growth * u)
    count = levels("v", grid)
    count.data[:] = 0
    counting = dv.Eq(count.backward if backward else count.forward, count + 1)
    operator = make([step, counting, heard.interpolate(count), dv.Eq(last, 7)], opt=CHECKED)
    try:
        operator.apply(**call)
    except ExecutionError as error:
        return str(error), [each.data.copy() for each in (u, count, last, heard)]
    return None, [each.data.copy() for each in (u, count, last, heard)]


@pytest.mark.long
@pytest.mark.parametrize(
    ("backward", "growth", "call", "raises"),
    [
        (False, 2, {"time_m": 7, "time_M": 400}, True),
        (False, 2, {"time_m": 7, "time_M": 199}, False),
        (True, 2, {"time_m": 1, "time_M": 340}, True),
    ],
)
def test_errctl_stops_where_devito_does(backward, growth, call, raises):
    # Without it, the C compiler removes Devito's check.
    with dv.switchconfig(safe_math=True):
        their_error, theirs = outcome(dv.Operator, backward, growth, call)
    our_error, ours = outcome(Operator, backward, growth, call)
    assert bool(their_error) == raises
    assert our_error == their_error
    assert np.isinf(theirs[0]).any()
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize(
    "opt", [("blocking", "cse", "deriv-collect"), ("advanced-fsg", {"expand": False, "linearize": True}), CHECKED]
)
def test_options_that_tune_leave_the_result_alone(opt, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O2 -pipe -fstack-protector-strong -isystem /usr/include")
    with dv.switchconfig(autopadding=True):
        _, ours, theirs = run_both(PROBLEMS["saved_levels_and_a_gradient"], opt=opt, meant_for_a_solver=1)
    assert worst_gap(ours, theirs) < 1e-5


def doubling(make, **keywords):
    grid = unit_grid(6, 5)
    u = levels("u", grid)
    return u, make(dv.Eq(u.forward, 2 * u, subdomain=grid.interior), name="doubling", **keywords)


@pytest.mark.long(quick=2)
@pytest.mark.parametrize(
    ("settings", "keywords", "call", "reason"),
    [
        ({"safe_math": True}, {}, {}, "safe-math"),
        ({"jit_backdoor": True}, {}, {}, "jit-backdoor"),
        ({"autotuning": ["basic", "destructive"]}, {}, {}, "autotuning"),
        ({}, {}, {"autotune": ("basic", "destructive")}, "autotuning"),
        ({}, {}, {"autotune": "basik"}, "autotuning"),
        ({}, {"opt": ("advanced", {"scalar-min-type": np.float64})}, {}, "scalar-min-type"),
        ({}, {}, {"x_ltkn0": 2}, "x_ltkn0= changes the thickness"),
        ({}, {}, {"time_M": 2.5}, "time_M is 2.5, which is no int32"),
    ],
)
def test_what_is_not_honoured_is_refused(settings, keywords, call, reason):
    with dv.switchconfig(**settings):
        u, operator = doubling(Operator, **keywords)
        before = u.data.copy()
        with pytest.raises(mw.InputError, match=reason):
            operator.apply(**{"time_M": 2} | call)
    np.testing.assert_array_equal(u.data, before)


@pytest.mark.long
def test_what_is_not_known_is_refused(monkeypatch):
    def assert_unknown(what, **keywords):
        with pytest.raises(mw.InputError, match=what):
            doubling(Operator, **keywords)[1].apply(time_M=0)

    # As if Devito had gained these since.
    for table in ("_KEYWORDS", "_OPTIONS", "_PASSES", "_SETTINGS"):
        monkeypatch.setattr(options, table, getattr(options, table) - {"language", "skewing", "cse", "first-touch"})
    monkeypatch.setattr(options, "_SETTINGS", options._SETTINGS | {"language"})
    assert_unknown("the keyword language is not known", language="openmp")
    assert_unknown("the option skewing is not known", opt=("noop", {"skewing": True}))
    assert_unknown("the option cse is not known", opt="cse")
    with dv.switchconfig(develop_mode=True):
        monkeypatch.setattr(options, "_SETTINGS", options._SETTINGS - {"develop-mode"})
        assert_unknown("develop-mode.* is not known")
    monkeypatch.setenv("CFLAGS", "-fsingle-precision-constant")
    assert_unknown("CFLAGS has -fsingle-precision-constant")


def test_every_option_of_this_devito_has_been_considered():
    source = "".join(path.read_text() for path in (Path(dv.__file__).parent / "core").glob("*.py"))
    taken = set(re.findall(r"oo\.pop\(\s*'([\w-]+)'", source))
    assert "errctl" in taken
    assert taken <= options._OPTIONS
    assert set(dv.configuration) <= options._SETTINGS


def test_falling_back_is_announced_and_gives_devitos_result_or_error(capsys):
    with dv.switchconfig(safe_math=True):
        u, operator = doubling(LenientOperator, opt="noop")
    before = u.data[0].copy()
    operator.apply(time_M=0)
    np.testing.assert_array_equal(u.data[1, 1:-1, 1:-1], 2 * before[1:-1, 1:-1])
    assert "the operator doubling runs in Devito: safe-math" in capsys.readouterr().err
    with pytest.raises(ctypes.ArgumentError):
        operator.apply(time_M=2.5)

    arguments = operator.arguments(time_m=1, time_M=1)
    operator.cfunction(*(arguments[each.name] for each in operator.parameters))
    np.testing.assert_array_equal(u.data[0, 1:-1, 1:-1], 4 * before[1:-1, 1:-1])
    assert "its cfunction is called directly" in context().device(Operators).records[-1].reason
