"""`exec` and `sdk` with --checkpoint, and `inspect` of what they save, as a user runs them."""

import json
import os
import signal
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest

from mpiwse.cli.cslc import cslc
from mpiwse.common.errors import InputError
from mpiwse.store.stored import open_stored
from mpiwse.tools.csl_variables import SavedLoad
from tests.csl.pausing import final_state
from tests.csl.sdk.sample import PRINTED, PROGRAM
from tests.processes import MPIWSE, ROOT, assert_refused, finish, mpiwse, ranks_of, start, wait_until

pytestmark = pytest.mark.usefixtures("folder")

STENCIL = ROOT / "workloads/csl/stencil"
# It says when it has come to the launch, and waits there while its file `hold` exists.
SCRIPT = """
import os, sys, time
import numpy as np
from cerebras.sdk.runtime.sdkruntimepybind import SdkRuntime
runner = SdkRuntime(sys.argv[1])
runner.load()
runner.run()
try:
    runner.memcpy_h2d(runner.get_id("words"), np.full(6, int(sys.argv[2]), np.uint32), 0, 0, 3, 2, 1)
    open(f"reached-{sys.argv[2]}", "w").close()
    while os.path.exists(f"hold-{sys.argv[2]}"):
        time.sleep(0.25)
    runner.launch("talk", nonblock=False)
except BaseException:
    print("caught")
finally:
    runner.stop()
print("done", sys.argv[2])
"""


def modelled(report):
    return [load["modelled"] for load in json.loads(report.read_text())["loads"]]


def wavelets_in_flight(path):
    with suppress(InputError), open_stored(path, or_script=True) as stored:
        return (
            stored.checkpoint.result["call"]["method"] == "launch" and SavedLoad(stored.checkpoint).wavelets_in_flight()
        )
    return 0


@pytest.mark.long
def test_a_launch_that_is_killed_with_wavelets_in_flight_ends_the_same_on_other_ranks(folder):
    cslc([str(STENCIL / "layout.csl"), "--arch=wse3", "--params=width:5,height:4,z:24", "--memcpy", "--channels=1"])
    # Long enough for several saves within the launch, so that the test cannot miss them all.
    script = [STENCIL / "run.py", "--steps", "400"]
    assert mpiwse("exec", "--checkpoint", "whole", "--report", "whole.json", *script).returncode == 0

    job = start([MPIWSE, "exec", "--checkpoint", "ck", "--every", "0.05s", *script], ranks=2)
    while True:
        wait_until(lambda: wavelets_in_flight(folder / "ck"))
        ranks = ranks_of(job)
        for rank in ranks:
            rank.suspend()
        if wavelets_in_flight(folder / "ck"):
            break
        for rank in ranks:
            rank.resume()
    for rank in ranks:
        with suppress(psutil.NoSuchProcess):
            rank.kill()
    assert finish(job).returncode not in (0, 75)

    done = mpiwse("exec", "--checkpoint", "ck", "--resume", "--report", "ck.json", *script)
    assert done.stdout.endswith("equal to numpy's\n"), done.stderr
    assert "the launch of 'jacobi'" in done.stderr
    assert json.loads((folder / "ck.json").read_text())["loads"][0]["measured"]["legs"] == 2
    assert modelled(folder / "ck.json") == modelled(folder / "whole.json")
    np.testing.assert_equal(final_state(folder / "ck"), final_state(folder / "whole"))


@pytest.mark.long
def test_a_signal_to_any_rank_saves_and_no_handler_of_the_script_runs(folder, compiled):
    (folder / "run.py").write_text(SCRIPT)
    (folder / "hold-7").touch()
    options = ["exec", "--checkpoint", "ck", "--resume", "--report", "report.json", "run.py", compiled]
    job = start([MPIWSE, *options, 7], ranks=2)
    wait_until((folder / "reached-7").exists)
    max(ranks_of(job), key=lambda rank: rank.pid).send_signal(signal.SIGTERM)
    (folder / "hold-7").unlink()
    done = finish(job)
    assert (done.returncode, done.stdout) == (75, ""), done.stderr
    assert done.stderr.count("stopped by a signal") == 1
    assert json.loads((folder / "report.json").read_text())["status"] == 75
    assert not list(folder.glob("ck/.*"))

    refused = mpiwse(*options, 8)
    assert_refused(refused, "sends other data", "called at run.py:9: runner.memcpy_h2d")
    assert refused.stdout == ""
    assert mpiwse(*options, 7).stdout == "done 7\n"

    shown = json.loads(mpiwse("inspect", "ck", "--pe", "2,1", "--field", "words", "--json").stdout)
    assert shown["variables"]["words"]["value"] == [7, 0, 0, 0]
    assert "saved in   call 5, stop()" in mpiwse("inspect", "ck").stdout
    assert_refused(mpiwse("inspect", "ck", "--pe", "0,0", "--field", "wrds"), "Did you mean 'words'")
    assert_refused(mpiwse("run", "jacobian", "--checkpoint", "ck", "--resume"), "checkpoint of a CSL program")


@pytest.mark.long
@pytest.mark.parametrize("whom", ["sdk", "group"])
def test_a_command_of_several_scripts_is_stopped_by_a_signal_and_resumed(folder, compiled, whom):
    (folder / "run.py").write_text(SCRIPT)
    (folder / "hold-2").touch()
    # With no `set -e`, the shell goes on and hides the status.
    lines = f"cs_python run.py '{compiled}' 1; '{sys.executable}' run.py '{compiled}' 2; "
    lines += f"cs_python '{PROGRAM}/run.py' '{compiled}'; true"
    command = ["sdk", "--checkpoint", "ck", "--resume", "--", "bash", "-c", lines]
    job = start([MPIWSE, *command])
    wait_until((folder / "reached-2").exists)
    (os.kill if whom == "sdk" else os.killpg)(job.pid, signal.SIGUSR1)
    wait_until((folder / "ck/.mpiwse-command-request").exists)
    (folder / "hold-2").unlink()
    done = finish(job)
    assert (done.returncode, done.stdout) == (75, "done 1\n"), done.stderr
    assert not list(folder.glob("ck/**/.*"))
    if whom == "sdk":
        assert_refused(mpiwse(*(word for word in command if word != "--resume")), "Add --resume")
        done = mpiwse(*command)
        assert (done.returncode, done.stdout) == (0, f"done 1\ndone 2\n{PRINTED}"), done.stderr
        assert done.stderr.count("resuming from") == 2


@pytest.mark.long
def test_max_time_stops_a_script_and_sim_log_is_whole_in_the_end(folder, compiled):
    script = [PROGRAM / "run.py", compiled]
    assert mpiwse("exec", *script).stdout == PRINTED
    log = (folder / "sim.log").read_text()
    assert mpiwse("exec", "--checkpoint", "ck", "--max-time", "0", *script).returncode == 75
    for _ in range(2):
        assert mpiwse("exec", "--checkpoint", "ck", "--resume", *script).stdout == PRINTED
        assert (folder / "sim.log").read_text() == log != ""


@pytest.mark.long
def test_a_script_that_ends_too_soon_is_not_blamed_on_a_line_of_ours(folder, compiled):
    (folder / "run.py").write_text(SCRIPT)
    assert mpiwse("exec", "--checkpoint", "ck", "run.py", compiled, 7).returncode == 0
    (folder / "run.py").write_text(SCRIPT.partition("try:")[0] + "sys.exit()")
    done = mpiwse("exec", "--checkpoint", "ck", "--resume", "run.py", compiled, 7)
    assert_refused(done, "ended")
    assert "called at" not in done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--resume"], "needs --checkpoint"), (["--checkpoint", "ck", "--every", "500"], "with its unit")],
)
def test_wrong_options_are_refused(options, words):
    assert_refused(mpiwse("sdk", *options, "--", "true"), words)
