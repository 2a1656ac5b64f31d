"""Starting values are the user's, or asked for."""

import re
from pathlib import Path

import numpy as np
import pytest

import mpiwse as mw
from mpiwse.stencil.plan.reads import uses_of_starting_values
from mpiwse.stencil.run.workloads import Problem, load_program
from tests.processes import ROOT, assert_refused, mpiwse, run_json
from tests.stencil.oracle import leg, random_stencil

U = np.arange(12.0).reshape(3, 4)
SOURCE = """import mpiwse as mw
@mw.stencil(grid=(3, 4), steps=2, init={"d": 1})
def f(u, c, d, out, k=1.0):
    u.next[...] = u * c + d * k
    out.next[1:] = u[1:]
"""


@pytest.fixture
def run(folder):
    Path("f.py").write_text(SOURCE)

    def run(arrays=None, **options):
        if arrays:
            np.savez("in.npz", **arrays)
        return mw.run("f.py", engine="numpy", input=arrays and "in.npz", **options)

    return run


def test_a_field_that_is_read_must_be_in_the_input_or_filled(run):
    with pytest.raises(mw.InputError, match=r"has no c, which f reads.*--fill c=VALUE"):
        run({"u": U})
    for options in ({"fill": {"c": 3}}, {"fill": ["c = 3"]}, {"fields": {"c": 3}}):
        result = run({"u": U}, **options)
        np.testing.assert_array_equal(result.fields["u"], 9 * U + 4)
        assert result.notices == ("no values are given for out, so it starts from noise in [1, 2). See --fill.",)


def test_noise_may_be_asked_for(run):
    expected = run(fields={"u": U})
    assert "for c, out, so they start from noise" in expected.notices[0]
    for fill in ("noise", ["c=noise", "out=noise"]):
        result = run({"u": U}, fill=fill)
        assert (result.digest, result.notices) == (expected.digest, ())


def test_fill_comes_before_the_input_and_init(run):
    np.testing.assert_array_equal(run({"u": U, "c": U}, fill={"c": 1, "d": -2}).fields["u"], U - 4)


def test_a_file_may_hold_more_unless_that_could_be_a_field_or_a_parameter(run):
    whole = {"u": U, "c": U, "d": U, "out": U}
    assert run(whole | {"lat": U}).notices == ("in.npz also has lat, which f does not use.",)
    with pytest.raises(mw.InputError, match=r"unknown field 'D'.*It has no d"):
        run({"u": U, "c": U, "D": U})
    with pytest.raises(mw.InputError, match="k is a parameter"):
        run(whole | {"k": 2.0})
    np.save("start.npy", U)
    with pytest.raises(mw.InputError, match="unknown field 'start'"):
        mw.run("f.py", input="start.npy", fill="noise")


@pytest.mark.parametrize(
    ("fill", "message"),
    [
        ("C=1", "Did you mean 'c'?"),
        ("c=1,5", "must be a number"),
        ("c=nan", "must be a number"),
        ("0", "takes NAME=VALUE"),
        ("c=1e39", "numbers that fit float32"),
    ],
)
def test_bad_fills(run, fill, message):
    with pytest.raises(mw.InputError, match=re.escape(message)):
        run(fill=fill)


def test_the_command_line_and_checkpoints_know_what_was_filled(run):
    expected = run({"u": U}, fill="c=3", steps=3).digest
    options = ["f.py", "--input", "in.npz", "--engine", "numpy", "--checkpoint", "ck", "--resume"]
    run_json(*options, "--fill", "c=3", "--ranks", 2)
    assert_refused(mpiwse("run", *options, "--fill", "c=4", "--steps", 3), "the starting values of c differ")
    assert run_json(*options, "--fill", "c=3", "--steps", 3)["digest"] == expected
    assert_refused(mpiwse("run", *options, "--input", "more.npz"), "--input takes one file")


def test_a_work_array_needs_no_values_even_in_a_loop_that_may_end_early(folder):
    Path("relax.f90").write_text("""
subroutine relax(u, work)
  real :: u(6), work(6)
  integer :: t
  do t = 1, 50
    work(2:5) = (u(1:4) + u(3:6)) / 2
    u(2:5) = work(2:5)
    if (maxval(u(2:5)) < 0.5) exit
  end do
end subroutine
""")
    np.save("u.npy", np.float32([0, 1, 1, 1, 1, 0]))
    assert 0.4 < mw.run("relax.f90", input="u.npy", engine="numpy").fields["u"].max() < 0.5


def test_a_copy_is_a_use_if_it_ends_up_elsewhere(folder):
    for update in ("u.next[...] = c", "u.next[...] = u + 1\n    c.next[1:] = c[:-1]"):
        Path("f.py").write_text(f"import mpiwse as mw\n@mw.stencil(grid=(3, 4), steps=2)\ndef f(u, c):\n    {update}\n")
        np.save("u.npy", U)
        with pytest.raises(mw.InputError, match="has no c, which f reads"):
            mw.run("f.py", input="u.npy", engine="numpy")


def test_a_short_first_leg_needs_what_a_later_one_would_read(folder):
    np.savez("in.npz", u=np.ones((40, 36, 32)), c=np.ones((40, 36, 32)))
    with pytest.raises(mw.InputError, match="has no u_prev"):
        leg(None, ROOT / "docs/examples/wave.mlir", "ck", steps=0, input=Path("in.npz"))


def test_a_resumed_leg_does_not_speak_of_noise(run):
    assert leg(None, "f.py", "ck", steps=1, engine="numpy").notices
    assert not leg(None, "f.py", "ck", steps=2, engine="numpy").notices


def test_an_array_that_cannot_be_used_is_not_passed_over_for_init(run):
    with pytest.raises(mw.InputError, match="d is not an array of real numbers"):
        run({"u": U, "c": U, "d": U * 1j})


def test_a_second_buffer_is_read_at_its_boundary(folder):
    np.savez("in.npz", u=np.ones((40, 36, 32)), c=np.ones((40, 36, 32)))
    with pytest.raises(mw.InputError, match="has no u_prev"):
        mw.run(ROOT / "docs/examples/wave.mlir", input="in.npz")


@pytest.mark.parametrize("seed", range(12))
def test_a_field_that_is_found_unread_changes_no_other(seed):
    stencil = random_stencil(seed)
    program = load_program(Problem(stencil), print)
    names = [field.name for field in program.named_fields]
    uses, usual = uses_of_starting_values(program, names), mw.run(stencil, engine="numpy").fields
    usual_start = mw.run(stencil, engine="numpy", steps=0).fields
    assert uses.read
    for name in set(names) - uses.read:
        start = {each: usual_start[each] for each in names} | {name: 777}
        for other, values in mw.run(stencil, engine="numpy", fields=start).fields.items():
            changed = values[values != usual[other]]
            assert set(changed.tolist()) <= ({777} if name in uses.kept else set())
