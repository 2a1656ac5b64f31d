"""launch/slurm.sh, under a real Slurm."""

import json
from pathlib import Path

import pytest

from tests.processes import MPIWSE, ROOT, assert_refused, finish, run_json, start
from tests.slurm import cancel, describe, needs_slurm, slurm, submit, wait_for, wait_until

SCRIPT = ROOT / "launch/slurm.sh"

pytestmark = [needs_slurm, pytest.mark.usefixtures("folder")]


def log(job):
    return Path(f"slurm-{job}.out").read_text()


def outcome(job):
    facts = wait_for(job)
    return facts["JobState"], facts["ExitCode"], int(facts["Restarts"])


def test_a_job_that_is_warned_of_its_limit_saves_requeues_and_ends_with_the_right_digest(folder):
    problem = ["acoustic", "--grid", "64x64x128", "--steps", "12000"]
    job = submit("--ntasks=2", "--time=60", SCRIPT, *problem, "--every", "500", "--json")
    wait_until(lambda: any(folder.glob(f"mpiwse-{job}/checkpoint-*")))

    # Slurm looks at time limits every 30 seconds. The ranks are held still until then, so a short run will do.
    slurm("scancel", "--signal=STOP", f"{job}.0")
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    wait_until(lambda: "the time limit is near" in log(job))
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=60")
    slurm("scancel", "--signal=CONT", f"{job}.0")

    assert outcome(job) == ("COMPLETED", "0:0", 1), log(job)
    first, second = (json.loads(line) for line in log(job).splitlines() if line.startswith("{"))
    assert first["stopped"]
    assert second["resumed_from"] == first["completed_steps"] < 12000
    assert second["ranks"] == 2
    assert second["digest"] == run_json(*problem)["digest"]


def test_a_host_script_saves_requeues_and_ends(script_that_is_warned_once):
    job = submit("--ntasks=2", SCRIPT, "exec", script_that_is_warned_once)
    assert outcome(job) == ("COMPLETED", "0:0", 1), log(job)
    assert "resuming from" in log(job)
    assert log(job).count("equal to numpy's") == 1


def test_bad_input_is_not_requeued():
    job = submit("--ntasks=2", SCRIPT, "acustic")
    assert outcome(job) == ("FAILED", "2:0", 0)
    assert log(job).count("mpiwse: error:") == 1


def test_ranks_that_cannot_see_each_other_say_so_once():
    done = finish(start(["srun", "--ntasks=2", "--mpi=none", MPIWSE, "run", "acoustic", "--steps", "1"]))
    assert_refused(done, "--mpi=")


def test_every_leg_gets_the_same_words_and_folder_until_one_makes_no_progress(mock_mpiwse, awkward_words, folder):
    arguments = ["plan:save,stall", *awkward_words]
    job = submit(SCRIPT, *arguments)
    assert outcome(job) == ("FAILED", "1:0", 1)
    assert mock_mpiwse() == [["run", "--resume", "--checkpoint", f"mpiwse-{job}", *arguments]] * 2
    assert "no progress" in log(job)
    assert not (folder / "ran").exists()


def test_a_failure_is_not_requeued_even_with_the_status_of_a_lost_host(mock_mpiwse):
    job = submit(SCRIPT, "plan:fail-with-69", "--checkpoint", "my saves")
    assert outcome(job) == ("FAILED", "69:0", 0)
    assert r"--checkpoint my\ saves" in log(job)


def test_a_lost_host_is_tried_again_so_often_from_each_checkpoint(mock_mpiwse):
    job = submit("--export=ALL,MPIWSE_RETRIES=1", SCRIPT, "plan:save-and-lose,lose")
    assert outcome(job) == ("FAILED", "69:0", 1), log(job)
    assert "a host was lost; requeueing" in log(job)
    assert "lost again with no new checkpoint" in log(job)


def test_a_cancelled_job_saves_and_stays_cancelled(mock_mpiwse, folder):
    job = submit(SCRIPT, "plan:wait")
    wait_until((folder / "waiting").exists)
    cancel(job)
    wait_until(lambda: "Slurm has ended this leg" in log(job))
    state, _, restarts = outcome(job)
    assert (state, restarts) == ("CANCELLED", 0)
    assert (folder / f"mpiwse-{job}/checkpoint-1").is_dir()


def test_a_warning_during_start_up_is_neither_fatal_nor_lost(mock_mpiwse):
    # The job's environment has defaults that are not for this job.
    job = submit("--export=ALL,SLURM_CLUSTERS=other,SCANCEL_PARTITION=other", SCRIPT, "plan:start-slowly,finish")
    wait_until(mock_mpiwse)
    slurm("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: describe(job)["Restarts"] == "1" or "failed" in log(job), seconds=40)
    assert "requeueing" in log(job)
