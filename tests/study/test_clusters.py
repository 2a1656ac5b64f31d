"""Studies beyond this computer, against mocks of Slurm's commands and of a launcher."""

import os

import pytest

from mpiwse.study import runner as conducting
from mpiwse.study.cores import allotted_cores, cores_for

# A job is listed only if its cluster is the one that squeue asks.
SBATCH = """for a; do [[ $a != --job-name=* ]] || echo "${a#*=}" >>"queue-$GOES_TO"; done
[ "$GOES_TO" = here ] && echo 7 || echo "7;$GOES_TO"
"""
SQUEUE = """cluster=${SLURM_CLUSTERS:-here}
for a; do [[ $a != --clusters=* ]] || cluster=${a#*=}; done
[[ $* != *--states=all* ]] || cat ended
cat "queue-$cluster"; true
"""


def install(folder, name, script):
    (folder / name).write_text(f"#!/bin/bash\n{script}")
    (folder / name).chmod(0o755)
    return str(folder / name)


@pytest.fixture
def study(folder, monkeypatch):
    install(folder, "sbatch", SBATCH)
    install(folder, "squeue", SQUEUE)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("GOES_TO", "far")
    monkeypatch.setattr(conducting, "render_page", lambda *_: "")

    def study(options="--exclusive"):
        (folder / "study.toml").write_text(f"workloads = 'jacobian'\ngrid = '8x8x8'\n[slurm]\noptions = '{options}'")
        return conducting.conduct(folder / "study.toml", folder / "out", print)

    return study


@pytest.mark.parametrize(
    ("options", "variable"), [("--exclusive", "SBATCH_CLUSTERS"), ("--clusters=near,far", "UNUSED")]
)
def test_a_job_is_followed_on_the_cluster_that_took_it(folder, study, monkeypatch, options, variable):
    monkeypatch.setenv(variable, "near,far")
    study(options)
    monkeypatch.delenv(variable)
    assert len(study(options).waiting) == 1
    assert len((folder / "queue-far").read_text().split()) == 1

    (folder / "queue-far").unlink()
    assert "left the queue" in study(options).failed[0].error


@pytest.mark.parametrize("options", ["-M far", "-Mfar", "--clusters far", "--cluster=far --cluster-constraint=x"])
def test_a_job_is_found_if_sbatch_says_nothing(folder, study, options):
    install(folder, "sbatch", SBATCH.splitlines()[0])
    study(options)
    assert len(study(options).waiting) == 1


def test_a_local_job_is_not_lost_to_a_later_default(study, monkeypatch):
    monkeypatch.setenv("GOES_TO", "here")
    study()
    monkeypatch.setenv("SLURM_CLUSTERS", "far")
    assert len(study().waiting) == 1


def test_the_host_on_which_a_job_left_no_log_is_named(folder, study):
    study()
    (folder / "ended").write_text((folder / "queue-far").read_text().strip() + " node17\n")
    (folder / "queue-far").unlink()
    error = study().failed[0].error
    assert "node17" in error
    assert str(folder / "out") in error


def test_the_cores_of_a_job_on_several_nodes(folder, monkeypatch):
    (folder / "nodes").write_text("a\na\nb\nb\nb\n")
    monkeypatch.setenv("PBS_NODEFILE", str(folder / "nodes"))
    assert allotted_cores() == 5
    monkeypatch.setenv("SLURM_JOB_CPUS_PER_NODE", "128(x2),64")
    assert allotted_cores() == 320


def test_the_launcher_is_asked_for_the_cores_of_all_its_hosts(folder, monkeypatch):
    # Two ranks on each of three hosts that are like this one.
    launcher = install(folder, "launch", """for h in a a b b c c; do "${@:3}" | awk -v h=$h '{ $2 = h } 1'; done""")
    monkeypatch.setenv("MPIWSE_MPIEXEC", launcher)
    here = allotted_cores()
    assert cores_for(here, []) == here
    assert cores_for(here + 1, []) == 3 * here
    assert cores_for(here + 1, ["false"]) == here
