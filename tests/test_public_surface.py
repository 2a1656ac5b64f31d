import json
import re
import sys

import numpy as np
import pytest

import mpiwse as mw
from tests.processes import ROOT, assert_refused, finish, mpiwse, start


def test_every_public_name_resolves_even_after_the_subpackage_of_the_same_name_is_imported():
    script = "import mpiwse.stencil.ir, mpiwse.study.tables, mpiwse as mw; from mpiwse import *; "
    script += "print(type(mw.stencil).__name__, type(mw.study).__name__, run.__name__, compare.__name__)"
    assert finish(start([sys.executable, "-c", script])).stdout == "function function run compare\n"


def test_default_fields_are_in_range_distinct_and_without_symmetry():
    fields = mw.run("uvkbe", grid=(16, 16, 16), steps=0).fields
    uc = fields["uc"]
    assert all(values.min() >= 1 and values.max() < 2 for values in fields.values())
    unrelated = [fields["vc"], uc.transpose(1, 0, 2), uc.transpose(0, 2, 1)]
    unrelated += [move(uc, axis) for axis in range(3) for move in (np.flip, lambda a, axis: np.roll(a, 1, axis))]
    assert all(abs(np.corrcoef(uc.ravel(), other.ravel())[0, 1]) < 0.12 for other in unrelated)


def test_the_digest_sees_one_bit_and_a_swap():
    def digest(values):
        return mw.run("jacobian", grid=values.shape, steps=0, fields={"u": values}).digest

    base = np.random.default_rng(0).random((5, 5, 5), np.float32)
    nudged, swapped = base.copy(), base.copy()
    nudged[4, 4, 4] = np.nextafter(base[4, 4, 4], np.float32(2))
    swapped[[0, 1]] = base[[1, 0]]
    assert len({digest(values) for values in (base, nudged, swapped, base.T, -base, base.copy())}) == 5


def test_a_time_level_left_at_its_default_is_announced():
    with pytest.warns(UserWarning, match="no values are given for u_prev, so it starts from noise"):
        mw.run("acoustic", grid=(6, 6, 6), steps=1, fields={"u": 0})


def test_a_local_array_of_the_source_is_no_time_level_that_was_given():
    assert not mw.run(ROOT / "docs/examples/wave.f90", grid=(6, 6, 6), steps=1, engine="numpy").notices


@pytest.mark.long
@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_in_the_manual_run(page, folder):
    examples = re.findall(r"```python\n(import .*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        (folder / "example.py").write_text(example)
        done = finish(start([sys.executable, "example.py"], ranks=2))
        assert done.returncode == 0, done.stderr


def test_a_run_in_a_host_script_is_reported_and_refuses_the_options_of_others(folder):
    script = "import mpiwse as mw; print(mw.run('jacobian', grid=(4, 4, 4), steps=1, engine='numpy').digest)"
    done = mpiwse("exec", "--report", "r.json", "-c", script)
    assert [
        each["digest"] for each in json.loads((folder / "r.json").read_text())["stencil_runs"]
    ] == done.stdout.split()
    assert_refused(mpiwse("exec", "--seed", "1", "-c", script), "mpiwse.run cannot honour --seed")
