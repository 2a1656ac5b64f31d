"""The programs of `--emit`, against Devito's own kernel, and what their run.py takes and replaces."""

import re
import runpy
import sys

import h5py
import numpy as np
import pytest

from tests.processes import mpiwse

dv = pytest.importorskip("devito")

from mpiwse.devito import Operator  # noqa: E402
from mpiwse.runtime.options import Options, set_options  # noqa: E402
from tests.devito.problems import levels, unit_grid  # noqa: E402


@pytest.fixture
def emitting(folder, monkeypatch):
    monkeypatch.setenv("_MPIWSE_SDK", "{}")
    monkeypatch.setenv("_MPIWSE_WORKERS", str(folder / "workers"))
    set_options(Options(emit=folder / "csl"))


def problem(backward):
    """Two, three and four buffers, so that no count of steps brings all back to their places."""
    grid = unit_grid(4, 3, 5)
    u, v, w = levels("u", grid), levels("v", grid, time_order=2), levels("w", grid, save=dv.Buffer(4))
    new_u, new_v, new_w = (each.backward if backward else each.forward for each in (u, v, w))
    old_v = v.forward if backward else v.backward
    return (u, v, w), [dv.Eq(new_u, u + grid.time_dim), dv.Eq(new_v, v + 0.5 * old_v + u), dv.Eq(new_w, w + v)]


@pytest.mark.long
@pytest.mark.usefixtures("emitting")
@pytest.mark.parametrize(("backward", "steps"), [(False, 5), (True, 7)])
def test_buffers_are_named_as_devito_indexes_them(folder, backward, steps):
    """It is emitted for 5 steps, from a time that starts in no first buffer."""
    first = 11 if backward else 7

    def bounds(steps):
        return {"time_m": first - steps + 1, "time_M": first} if backward else {"time_m": first, "time_M": 6 + steps}

    Operator(problem(backward)[1], opt="noop").apply(**bounds(5))
    functions, equations = problem(backward)
    start = functions[1].data.copy()
    dv.Operator(equations, opt="noop").apply(**bounds(steps))

    set_options(Options())
    host = folder / "csl/run.py"
    host.write_text(host.read_text().replace("STEPS = 5", f"STEPS = {steps}"))
    np.savez("start.npz", v_t0=start[0], v_t2=start[2])
    done = mpiwse("sdk", "--", "bash", "csl/commands.sh", "--input", "start.npz", "--output", "end.npz")
    assert done.returncode == 0, done.stderr
    expected = {f"{each.name}_t{index}": each.data[index] for each in functions for index in range(each.shape[0])}
    with np.load("end.npz") as end:
        assert set(end) == set(expected)
        for name in expected:
            np.testing.assert_allclose(end[name], expected[name], rtol=1e-6, err_msg=name)


@pytest.mark.usefixtures("emitting")
def test_a_single_step_of_a_history_is_not_emitted(folder, capsys):
    u = levels("u", unit_grid(4, 3), save=9)
    Operator(dv.Eq(u.forward, u + 1), opt="noop").apply(time_m=4, time_M=4)
    assert "cannot be emitted for save=" in capsys.readouterr().err
    assert not (folder / "csl").exists()


@pytest.fixture
def host(folder, monkeypatch):
    """The names in a run.py whose one field starts as noise."""
    from mpiwse.csl.sdk import aliases
    from mpiwse.stencil.emit.program import from_template

    monkeypatch.setattr("sys.meta_path", [aliases._IMPORTER, *sys.meta_path])
    fields = "'u': Field('f_u', (2,), (2,), (0, 0, 1, 1), (0, 0), None),"
    (folder / "run.py").write_text(from_template("run.py.in", steps=1, width=1, height=1, fields=fields, unset=["u"]))
    return runpy.run_path("run.py")


def test_run_py_invents_and_misreads_nothing(host, folder):
    with pytest.raises(ValueError, match="--input lacks u"):
        host["starting_values"]({}, [])
    assert host["starting_values"]({}, ["u=2.5"])["u"].tolist() == [2.5, 2.5]
    for given, fills in ((None, []), ({}, ["noise"]), ({}, ["u=noise"])):
        np.testing.assert_array_equal(host["starting_values"](given, fills)["u"], host["noise"]("u", (2,)))
    for attributes, message in (({"scale_factor": 0.1}, "packed"), ({"_FillValue": -9}, "masked cell at (1,)")):
        with h5py.File("in.h5", "w") as file:
            file.create_dataset("fields/u", data=[3, -9]).attrs.update(attributes)
        with pytest.raises(ValueError, match=re.escape(message)):
            host["read_fields"](folder / "in.h5")


def test_run_py_replaces_only_outputs(host, folder):
    np.savez("mine.npz", u=[1])
    with h5py.File("mine.h5", "w") as file:
        file["fields/u"] = [1]
    assert not any(host["may_replace"](folder / name) for name in ("mine.npz", "mine.h5", "run.py", "."))
    for path in (folder / "out.npz", folder / "out.h5"):
        for value in (1, 2):
            assert host["may_replace"](path)
            host["write_fields"](path, {"u": np.full(2, value)})
        assert host["read_fields"](path)["u"].tolist() == [2, 2]
