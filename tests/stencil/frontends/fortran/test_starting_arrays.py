"""No array is made up beside the user's, and none of the user's is ignored."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import mpiwse as mw
from tests.stencil.frontends.fortran.compiled import gfortran

U, C = np.random.default_rng(1).uniform(0.25, 0.5, (2, 6, 6)).astype(np.float32)
IN, MEAN = "(2:5, 2:5)", "(u(1:4, 2:5) + u(3:6, 2:5))"
LOOP = f"do it = 1, 4\nu{IN} = c{IN} * {MEAN}\nend do\n"


def stepped(u, c):
    u, c = (np.full((6, 6), each, np.float32) for each in (u, c))
    for _ in range(4):
        u[1:5, 1:5] = c[1:5, 1:5] * (u[:4, 1:5] + u[2:, 1:5])
    return u


def run(source, arrays=None, **options):
    Path("p.f90").write_text(source)
    if arrays:
        np.savez("in.npz", **arrays)
        options["input"] = "in.npz"
    return mw.run("p.f90", engine="numpy", **options)


def program(body):
    return f"program p\nreal :: u(6, 6), c(6, 6), w(6, 6)\n{body}\nend program\n"


ALLOCATABLE, ALLOCATE = "real, allocatable :: u(:, :), c(:, :)\n", "allocate (u(6, 6), c(6, 6))\n"
UNSET = {
    "a program's": program(LOOP),
    "an allocatable": f"program p\n{ALLOCATABLE}{ALLOCATE}{LOOP}end",
    "a module's": f"module m\n{ALLOCATABLE}end module\nprogram p\nuse m\n{ALLOCATE}{LOOP}end",
    "a routine's own": f"subroutine p(u)\nreal :: u(6, 6), c(6, 6)\n{LOOP}end",
}


@pytest.mark.parametrize("source", UNSET.values(), ids=UNSET)
def test_an_array_that_nobody_set_is_asked_for_or_named(folder, source):
    with pytest.raises(mw.InputError, match=r"has no c(\.local)?, which p reads"):
        run(source, {"u": U})
    np.testing.assert_array_equal(run(source, {"u": U}, fill="c=0.5").fields["u"], stepped(U, 0.5))
    noisy = run(source, {"u": U}, fill="noise").fields
    noise = noisy.get("c", noisy.get("c.local"))
    assert noise.min() >= 1
    np.testing.assert_array_equal(noisy["u"], stepped(U, noise))
    result = run(source, fields={"u": U})
    np.testing.assert_array_equal(result.fields["u"], stepped(U, 0))
    assert any("may read cells of c" in notice for notice in result.notices)


SET, BACK = f"w{IN} = {MEAN} / 2", f"u{IN} = w{IN}"
NEST = "do j = 2, 5\ndo i = 2, 5\n{}\nend do\nend do"
WORK = {
    "Jacobi's": f"{SET}\n{BACK}",
    "after a stop": f"if (maxval(u) > 9) stop 1\n{SET}\n{BACK}",
    "in a loop that may stop": NEST.format("w(i, j) = u(i - 1, j)\nif (u(i, j) > 9) stop 1") + f"\n{BACK}",
    "on both sides of an if": NEST.format(
        "if (u(i, j) > 0.4) then\nw(i, j) = 1\nc(i, j) = 2\nelse if (u(i, j) > 0.3) then\nw(i, j) = 3\nc(i, j) = 4\n"
        "else\nw(i, j) = 5\nc(i, j) = 6\nend if"
    )
    + f"\nu{IN} = u{IN} * w{IN} / c{IN}",
    "under one mask": "where (u > 0.3) w = 2\nc = 1\nwhere (u > 0.3) c = w + 1\nu = u * c",
    "in some steps": f"u = u / 2\nif (mod(it, 3) == 0) then\n{SET}\nif (sum(w{IN}**2) < 1e-3) exit\nend if",
    "in the first step": "if (it == 1) w = u\nu = u + w",
    "periodic": f"{SET}\nw(1, :) = w(5, :)\nw(6, :) = w(2, :)\nw(:, 1) = w(:, 5)\nw(:, 6) = w(:, 2)\nu = w / 2",
}


def routine(body, steps=7):
    return f"subroutine p(u, w)\nreal :: u(6, 6), w(6, 6), c(6, 6)\ndo it = 1, {steps}\n{body}\nend do\nend\n"


@pytest.mark.long(quick=3)
@pytest.mark.parametrize("body", WORK.values(), ids=WORK)
def test_a_work_array_needs_no_values(folder, body):
    expected = run(routine(body), {"u": U, "w": np.full((6, 6), 777.0)}).fields["u"]
    np.testing.assert_array_equal(run(routine(body), {"u": U}).fields["u"], expected)


@pytest.mark.parametrize(
    ("body", "steps"),
    [
        (f"{SET}\nu = w", 1),
        (f"{SET}\nu = w", 7),
        ("where (u > 0.3) w = 2\nwhere (u > 0.4) u = u + w", 7),
        ("where (u > 0.3) w = 2\nu = u / 2\nwhere (u > 0.3) u = u + w", 7),
        ("c = 0\nwhere (u > 0.3) w = 2\nwhere (u(1:5, :) > 0.3) c(1:5, :) = w(2:6, :) + 1\nu = u + c", 7),
        ("if (it == 1) k = 0\nk = k + 1\nu = u / 2\nif (k == 30) u = u + w", 40),
        ("if (it == 1) c = 0\nu = u + c(6, 1)\nc(2:6, :) = c(1:5, :)\nc(1, :) = w(1, :)", 7),
    ],
    ids=["copied", "copied and read", "another mask", "a mask that changes", "a neighbour's mask", "late", "handed on"],
)
def test_one_whose_values_reach_the_results_does(folder, body, steps):
    with pytest.raises(mw.InputError, match=r"has no w\b"):
        run(routine(body, steps), {"u": U})


def test_values_that_the_source_overwrites_are_refused(folder):
    source = program(f"c = 0.25\nw = 1\n{LOOP}")
    for arrays, options in (
        (None, {"fill": "c=0.1"}),
        (None, {"fill": ["u=1", "c=0.1"]}),
        (None, {"fields": {"c": C}}),
        (None, {"fields": {"u": U, "c": C}}),
        ({"c": C}, {"fill": "u=1"}),
        ({"u": U, "c": C}, {}),
    ):
        with pytest.raises(mw.InputError, match="the values for c would have no effect"):
            run(source, arrays, **options)
    whole = run(source, {"u": U, "c": C, "w": C})
    np.testing.assert_array_equal(whole.fields["u"], stepped(U, 0.25))
    assert any("the values given for c, w are not computed with" in notice for notice in whole.notices)


def test_an_output_is_taken_back_though_the_source_sets_all_of_it(folder):
    source = program(f"u = 1\nc = 0.25\n{LOOP}")
    first = run(source, output="out.h5")
    again = run(source, input="out.h5")
    assert again.digest == first.digest
    assert any("are not computed with" in notice for notice in again.notices)
    with pytest.raises(mw.InputError, match="would have no effect"):
        run(source, first.fields)


OPEN = "open (9, file='in.bin', access='stream')\n"
LOAD = "contains\nsubroutine load(a)\nreal :: a(6, 6)\nread (9) a\nend subroutine"


def test_a_read_of_whole_arrays_takes_the_input_as_gfortran_takes_its_file(folder):
    source = program(f"{OPEN}u = 0\nread (9) u(:, :)\ncall load(c)\nu = 2 * u\n{LOOP}write (9) u\n{LOAD}")
    with pytest.raises(mw.InputError, match="has no c, which p reads"):
        run(source, {"u": U})
    with pytest.raises(mw.InputError, match="takes u, c from a READ"):
        run(source)
    Path("in.bin").write_bytes(U.tobytes("F") + C.tobytes("F"))
    gfortran("p.f90", "-o", "p", cwd=folder)
    subprocess.run(["./p"], check=True)
    expected = np.fromfile("in.bin", np.float32)[72:].reshape(6, 6, order="F")
    np.testing.assert_array_equal(run(source, {"u": U, "c": C}).fields["u"], expected)
    np.testing.assert_array_equal(run(program("read *, u\nu = 2 * u"), {"u": U}, steps=3).fields["u"], 2 * U)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("read *, u(:, 1)", r"as in READ \(unit\) u, or delete this statement"),
        ("read *, ((u(i, j), i = 1, 6), j = 1, 6)", r"as in READ \(unit\) u, or delete this statement"),
        ("read *, u\nread *, u", "one array cannot stand for both"),
        ("c = u\nread *, u", "u is used before this READ"),
    ],
)
def test_other_reads_of_arrays_are_refused(folder, body, reason):
    with pytest.raises(mw.InputError, match=reason):
        run(program(f"{body}\n{LOOP}"), {"u": U, "c": C})
