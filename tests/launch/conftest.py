import json
import sys
from pathlib import Path

import pytest

from mpiwse.cli.cslc import cslc
from tests.processes import ROOT

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def _installed_mpiwse(monkeypatch):
    monkeypatch.setenv("MPIWSE_VENV", str(Path(sys.executable).parents[1]))


@pytest.fixture
def install(tmp_path):
    """Makes programs of the scripts in mocks/, and returns their folder."""

    def install(*names):
        programs = tmp_path / "my tools" / "bin"
        programs.mkdir(parents=True, exist_ok=True)
        for name in names:
            (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" "{HERE / "mocks" / name}.py" "$@"\n')
            (programs / name).chmod(0o755)
        return programs

    return install


@pytest.fixture
def mock_mpiwse(folder, install, monkeypatch):
    """Puts mocks/mpiwse.py in the place of mpiwse. Returns a function that lists the arguments of each leg so far."""
    monkeypatch.setenv("MPIWSE_VENV", str(install("mpiwse").parent))
    (folder / "legs").touch()
    return lambda: [json.loads(line) for line in (folder / "legs").read_text().splitlines()]


@pytest.fixture
def awkward_words():
    return ["a b", "it's", '"q"', "$HOME", "$(touch ran)", "`touch ran`", "*", "", "a,b=c", "\\", "x\n#PBS -h", "é;<p>"]


@pytest.fixture
def script_that_is_warned_once(folder):
    """A host script of a compiled CSL program. It gets SIGUSR1 in its first leg."""
    program = ROOT / "workloads/csl/stencil"
    cslc([str(program / "layout.csl"), "--arch=wse3", "--params=width:4,height:4,z:8", "--memcpy", "--channels=1"])
    (folder / "run.py").write_text(
        "import os, runpy, signal\n"
        "if not os.path.exists('warned'):\n"
        "    os.mkdir('warned')\n"
        "    signal.raise_signal(signal.SIGUSR1)\n"
        f"runpy.run_path({str(program / 'run.py')!r}, run_name='__main__')\n"
    )
    return "run.py"
