"""The processes that a Devito script starts."""

import json
from pathlib import Path

import pytest

from tests.processes import mpiwse

pytest.importorskip("devito")

SHOTS = """
import multiprocessing, os, pathlib, pickle, subprocess, sys
from concurrent.futures import ProcessPoolExecutor
from devito import Eq, Grid, Operator, TimeFunction

def shot(name, start):
    u = TimeFunction(name="u", grid=Grid((4, 4)))
    u.data[:] = start
    Operator(Eq(u.forward, u + 1), name=name, opt="noop").apply(time_M=3)
    return float(u.data[0].min())

def again(start):
    v.data[:] = start
    inherited.apply(time_M=1)
    return float(v.data[0].min())

# As under joblib and dask, the first that this worker sees of Devito is a pickle.
PLAIN = "import pickle, sys; pickle.load(sys.stdin.buffer); import shots; print(shots.shot('plain', 50))"

if __name__ == "__main__":
    pathlib.Path("records").write_text(os.environ["_MPIWSE_WORKERS"])
    v = TimeFunction(name="v", grid=Grid((4, 4)))
    inherited = Operator(Eq(v.forward, 2 * v), name="inherited", opt="noop")
    print(again(1))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map(again, [2, 3]))
    for start, how in ((10, "spawn"), (20, "forkserver")):
        with ProcessPoolExecutor(1, multiprocessing.get_context(how)) as pool:
            print(pool.submit(shot, how, start).result())
    subprocess.run([sys.executable, "-c", PLAIN], input=pickle.dumps(Operator), check=True)
    print(again(5))
    print("isolated:", file=sys.stderr, flush=True)
    subprocess.run([sys.executable, "-I", "-c", ""], check=True)
"""


@pytest.mark.long
def test_workers_run_on_the_emulator_and_are_reported(folder):
    (folder / "shots.py").write_text(SHOTS)
    options = ["--devito", "--ranks", 2, "--report", "report.json", "--emit", "csl"]
    done = mpiwse("exec", *options, "shots.py", env={"DEVITO_LOGGING": "ERROR"})
    assert done.returncode == 0, done.stderr
    assert list(map(float, done.stdout.split())) == [4, 8, 12, 14, 24, 54, 20]
    operators = json.loads((folder / "report.json").read_text())["operators"]
    assert [(each["name"], each["calls"], each["runs"][0]["ranks"], bool(each["worker"])) for each in operators] == [
        ("inherited", 2, 2, False),
        ("inherited", 2, 1, True),
        ("spawn", 1, 1, True),
        ("forkserver", 1, 1, True),
        ("plain", 1, 1, True),
    ]
    assert operators[-1]["emitted"] == str(folder / "csl/5-plain")
    before, _, after = done.stderr.partition("isolated:")
    assert ("is not reported" in before, "is not reported" in after) == (False, True)
    assert not Path((folder / "records").read_text()).exists()
