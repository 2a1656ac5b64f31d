"""The one-node Slurm cluster that `.ci/slurm` starts. To use it by hand:

    export SLURM_CONF=/run/mpiwse-slurm/slurm.conf

A test marked `@needs_slurm` reaches that cluster and no other, and so does every process that it starts.
"""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

CONF = Path("/run/mpiwse-slurm/slurm.conf")
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY"}

needs_slurm = pytest.mark.usefixtures("slurm_cluster")


@pytest.fixture
def slurm_cluster(monkeypatch, tmp_path):
    """Points Slurm's commands at the test cluster, and afterwards cancels the jobs that worked under `tmp_path`."""
    # A user's defaults, or the job that the tests run in, belong to another cluster.
    for name in list(os.environ):
        if re.match("(SLURM|SBATCH|SRUN|SALLOC|SQUEUE|SCANCEL|SCONTROL)_", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SLURM_CONF", str(CONF))
    if not CONF.exists() or subprocess.run(["scontrol", "ping"], capture_output=True, timeout=60).returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs the cluster that .ci/slurm starts")
    yield
    jobs = (line.split(" ", 1) for line in slurm("squeue", "--noheader", "--format=%A %Z").splitlines())
    cancel(*(job for job, folder in jobs if Path(folder).is_relative_to(tmp_path)))


def slurm(*command):
    """The output of one of Slurm's commands, which must succeed."""
    assert os.environ.get("SLURM_CONF") == str(CONF), "the test needs the mark needs_slurm"
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def submit(*arguments):
    return slurm("sbatch", "--parsable", *arguments).strip()


def cancel(*jobs):
    if jobs:
        slurm("scancel", "--quiet", *jobs)


def describe(job):
    """What `scontrol show job` says, such as JobState, ExitCode and Restarts. Values end at their first space."""
    return dict(re.findall(r"(\S+?)=(\S*)", slurm("scontrol", "show", "job", job)))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s:\n{slurm('squeue', '--long')}"
        time.sleep(0.25)
    return result


def wait_for(job, seconds=120):
    """Describes the job once it has ended for good."""
    return wait_until(lambda: (facts := describe(job))["JobState"] in ENDED and facts, seconds)
