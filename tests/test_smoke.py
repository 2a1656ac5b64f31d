"""Each kind of program once, on two ranks, against a plain evaluation. It uses every dependency, for `.ci/lowest`."""

import csv
import json
import shutil

import h5py
import numpy as np
import pytest

from tests.processes import ROOT, assert_refused, mpiwse, mpiwse_json, run_json


def succeed(*arguments, **options):
    done = mpiwse(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def wave(folder):
    """Copies the manual's wave here, and returns a check of a file against numpy's result."""
    shutil.copytree(ROOT / "docs/examples", folder, dirs_exist_ok=True)
    succeed("exec", "start.py")
    with h5py.File("start.h5") as file:
        u, old, c = (file["fields"][name][...] for name in ("u", "u_prev", "c"))
    inside = np.s_[1:-1, 1:-1, 1:-1]
    for _ in range(30):
        laplacian = sum(np.roll(u, shift, axis) for shift in (-1, 1) for axis in range(3)) - 6 * u
        old[inside] = (2 * u - old + (c / 4) ** 2 * laplacian)[inside]
        u, old = old, u

    def check(name):
        with h5py.File(name) as file:
            np.testing.assert_allclose(file["fields/u"], u, rtol=0, atol=1e-5 * np.abs(u).max())

    return check


@pytest.mark.parametrize(("source", "engine"), [("wave.mlir", "fused"), ("wave.f90", "numpy")])
def test_a_stencil(wave, source, engine):
    assert run_json(source, "--input=start.h5", "--output=out.h5", f"--engine={engine}", ranks=2)["ranks"] == 2
    wave("out.h5")


def test_a_python_stencil_goes_on_from_a_checkpoint_with_the_other_engine(wave):
    run = ["wave.py", "--input=start.h5", "--checkpoint=saved"]
    run_json(*run, "--steps=11", "--engine=numpy", "--ranks=2")
    result = run_json(*run, "--resume", "--output=out.h5", "--verify", ranks=2)
    assert (result["resumed_from"], result["engine"]) == (11, "fused")
    wave("out.h5")
    assert result["digest"] in succeed("inspect", "out.h5").stdout
    succeed("diff", "saved", "out.h5")


def test_a_devito_script(wave, folder):
    done = succeed("exec", "--devito", "--report=report.json", "wave_in_devito.py", ranks=2)
    assert "runs in Devito" not in done.stderr
    assert json.loads((folder / "report.json").read_text())["operators"][0]["runs"]
    wave("devito.h5")


def test_a_csl_program_with_a_profile_and_a_checkpoint(folder):
    program = ROOT / "workloads/csl/gemv/commands.sh"
    done = succeed("sdk", "--ranks=2", "--profile=profile", "--checkpoint=saved", "--", "bash", program)
    assert "numpy" in done.stdout
    assert list(folder.glob("profile/**/*.html"))
    assert list(folder.glob("saved/**/index.h5"))


def test_command_programs(folder):
    succeed("exec", "mapcollect", "--jobs=20", ranks=2)
    script = (
        "import numpy as np, ml_dtypes, scipy.sparse, mpiwse.commands as km\n"
        "values = np.arange(64 * 64).reshape(64, 64).astype(ml_dtypes.bfloat16)\n"
        "with km.Session() as session:\n"
        "    assert (session.tensor(values, 'bfloat16').read() == values).all()\n"
    )
    succeed("exec", "-c", script, ranks=2)


def test_a_study_and_its_report(folder):
    (folder / "study.toml").write_text('workloads = ["acoustic"]\ngrid = "16x16x16"\nsteps = 2\nranks = [1, 2]\n')
    succeed("study", "study.toml", "--out=out")
    with (folder / "out/results.csv").open() as file:
        one, two = csv.DictReader(file)
    assert one["digest"] == two["digest"] != ""
    assert "data:image/svg+xml" in (folder / "out/report.html").read_text()


def test_the_command_line():
    assert {finding["state"] for finding in mpiwse_json("doctor", "--json").values()} == {"ok"}
    assert "--ranks" in succeed("run", "--help").stdout
    assert_refused(mpiwse("run", "acoustic", "--rank=2"), "--ranks")
