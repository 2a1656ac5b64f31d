"""`--profile` and `mpiwse sdk --report`, as a user runs them."""

import json
import sys

import pytest

from mpiwse.common.resources import shipped
from tests.csl.profile.reading import read_trace
from tests.processes import assert_refused, mpiwse

STENCIL = shipped("workloads") / "csl/stencil"
STALL = """
from cerebras.sdk.runtime.sdkruntimepybind import *
runner = SdkRuntime("out")
runner.load()
runner.run()
runner.launch("jacobi", 1000, nonblock=False)
"""


@pytest.mark.long
def test_every_script_of_a_command_is_reported_and_profiled_whatever_its_ranks_and_its_end(folder):
    (folder / "r.json").touch()
    (folder / "stall.py").write_text(STALL)
    script = f"""WIDTH=6 HEIGHT=3 Z=16 STEPS=2 bash "{STENCIL}/commands.sh"
        cs_python --ranks 3 "{STENCIL}/run.py" --name out --steps 2
        "{sys.executable}" stall.py"""
    flags = "--report r.json --max-cycles 5000 --profile p --profile-colors 0 --profile-pes 1,1,9,1"
    done = mpiwse("sdk", *flags.split(), "--", "bash", "-ec", script)
    assert done.returncode == 1, done.stderr
    report = json.loads((folder / "r.json").read_text())
    assert (report["status"], report["ranks"]) == (1, 3)
    assert [(load["ranks"], load["failed"]) for load in report["loads"]] == [(1, 0), (3, 0), (1, 1)]

    alone, on_three, stopped = (folder / "p" / number for number in "123")
    assert (folder / "p/index.html").read_text().count("<li>") == 3
    assert [path.name for path in alone.glob("routes-*")] == ["routes-0.png"]
    for path in alone.iterdir():
        assert path.read_bytes() == (on_three / path.name).read_bytes(), path.name
    tasks = [span["name"] for span in read_trace(alone / "trace.json")["PE (2, 1) tasks"] if span["cat"] == "task"]
    assert tasks[:3] == ["launch jacobi", "along_y", "update"]
    tracks = read_trace(stopped / "trace.json")
    assert [name for name in tracks if name.endswith("tasks")] == [f"PE ({x}, 1) tasks" for x in range(1, 6)]
    assert "--max-cycles" in (stopped / "index.html").read_text()


def test_a_filter_needs_a_profile(folder):
    assert_refused(mpiwse("exec", "--profile-cycles", "1:5", "-c", ""), "Add --profile DIR")
