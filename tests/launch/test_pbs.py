"""launch/pbs.sh, against the mocks of qsub and qstat."""

import json
import os
import signal
import time

import pytest

from tests.processes import ROOT, finish, run_json, start


class Queue:
    def __init__(self, path):
        self.path = path

    def __len__(self):
        return len(list(self.path.glob("*.sh")))

    def submit(self, *arguments):
        return finish(start([ROOT / "launch/pbs.sh", *arguments]))

    def options(self, number):
        return json.loads((self.path / f"{number}.server.json").read_text())

    def start(self, number):
        """As PBS does: from a copy of the script, in another directory."""
        variables = {"PBS_JOBID": f"{number}.server", "PBS_NODEFILE": str(self.path / "nodes")}
        return start(["/bin/bash", self.path / f"{number}.server.sh"], env=variables, cwd=self.path)

    def drain(self):
        jobs = []
        while len(jobs) < len(self):
            assert len(jobs) < 20, "the chain of jobs does not end"
            jobs.append(finish(self.start(len(jobs) + 1)))
        return jobs


@pytest.fixture
def queue(folder, install, monkeypatch, tmp_path):
    path = tmp_path / "queue"
    path.mkdir()
    (path / "nodes").write_text("localhost\nlocalhost\n")
    monkeypatch.setenv("MOCK_QUEUE", str(path))
    monkeypatch.setenv("PATH", str(install("qsub", "qstat")), prepend=os.pathsep)
    return Queue(path)


def statuses(jobs):
    return [job.returncode for job in jobs]


@pytest.mark.long
def test_a_chain_of_jobs_ends_with_the_digest_of_an_unbroken_run(queue):
    # A leg takes at least one pass, and this engine's are of one step.
    problem = ["acoustic", "--grid", "24x24x32", "--steps", "3", "--engine", "numpy"]
    assert queue.submit("-l", "walltime=01:00:00", "--", *problem, "--max-time", "0.001s", "--json").returncode == 0
    jobs = queue.drain()
    assert set(statuses(jobs[:-1])) == {75}
    assert jobs[-1].returncode == 0, jobs[-1].stderr
    result = json.loads(jobs[-1].stdout)
    assert result["ranks"] == 2
    assert "2 rank(s) on 1 host(s)" in jobs[0].stderr
    assert result["resumed_from"] > 0
    assert result["digest"] == run_json(*problem)["digest"]


@pytest.mark.long
def test_a_chain_of_jobs_ends_a_host_script(queue, script_that_is_warned_once):
    assert queue.submit("-l", "walltime=01:00:00", "--", "exec", script_that_is_warned_once).returncode == 0
    first, second = queue.drain()
    assert statuses([first, second]) == [75, 0], second.stderr
    assert "resuming from" in second.stderr
    assert "on 2 ranks" in second.stderr
    assert "equal to numpy's" in second.stdout


def test_every_job_gets_the_same_words_and_folder(queue, mock_mpiwse, awkward_words, folder):
    options = ["-l", "walltime=08:09:00", "-N", "it's $(mine)"]
    arguments = ["plan:save,save,finish", *awkward_words]
    assert queue.submit(*options, "--", *arguments).stdout == "1.server\n"
    assert statuses(queue.drain()) == [75, 75, 0]
    added = ["run", "--resume", "--checkpoint", "mpiwse-1", "--ranks", "2", "--max-time", "29220s"]
    assert mock_mpiwse() == [added + arguments] * 3
    assert queue.options(3) == options
    assert not (folder / "ran").exists()


@pytest.mark.long(quick=1)
@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("-W depend=afterok:7.server -q long -a 1200 -h -z", "-q long"),
        ("-Wdepend=afterok:7,afterany:8,umask=022,block=true -a1200", "-W umask=022"),
        ('-W stagein="a@h:a,b@h:b",depend=on:2', '-W stagein="a@h:a,b@h:b"'),
        ("-hVa 1200 -N -h -A depend=x", "-V -N -h -A depend=x"),
        ("-o run.log -e logs/", "-o run.log.2 -e logs/"),
    ],
)
def test_options_that_are_for_one_job_go_only_to_the_first(queue, mock_mpiwse, first, later):
    queue.submit(*first.split(), "--", "plan:save,finish")
    assert statuses(queue.drain()) == [75, 0]
    assert [queue.options(1), queue.options(2)] == [first.split(), later.split()]


@pytest.mark.parametrize("option", [["--checkpoint", "my [saves]"], ["--checkpoint=my [saves]"]])
def test_progress_is_looked_for_in_the_chosen_folder(queue, mock_mpiwse, folder, option):
    queue.submit("plan:save,finish", *option)
    jobs = queue.drain()
    assert statuses(jobs) == [75, 0]
    assert "no walltime" in jobs[0].stderr
    assert (folder / "my [saves]/checkpoint-2").is_dir()


def test_a_short_job_keeps_most_of_its_time(queue, mock_mpiwse):
    queue.submit("-l", "walltime=00:02:00", "--", "plan:finish")
    queue.drain()
    assert mock_mpiwse()[0][-3:-1] == ["--max-time", "90s"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("plan", "expected", "phrase"),
    [
        ("save,fail", [75, 1], "failed"),
        ("fail-with-69", [69], "failed"),
        ("stall", [1], "no progress"),
        ("save,stall", [75, 1], "no progress"),
    ],
)
def test_a_leg_that_fails_or_stalls_ends_the_chain(queue, mock_mpiwse, plan, expected, phrase):
    queue.submit(f"plan:{plan}")
    jobs = queue.drain()
    assert statuses(jobs) == expected
    assert phrase in jobs[-1].stderr
    assert "--checkpoint mpiwse-1" in jobs[-1].stderr


@pytest.mark.long(quick=1)
@pytest.mark.parametrize(
    ("plan", "expected"),
    [("lose,save-and-lose,finish", [69, 69, 0]), ("save-and-lose,lose", [69, 69]), ("save-and-lose,fail", [69, 1])],
)
def test_a_lost_host_is_tried_again_so_often_from_each_checkpoint(queue, mock_mpiwse, monkeypatch, plan, expected):
    monkeypatch.setenv("MPIWSE_RETRIES", "1")
    queue.submit(f"plan:{plan}")
    jobs = queue.drain()
    assert statuses(jobs) == expected
    assert "a host was lost; job 2.server goes on" in jobs[0].stderr


@pytest.mark.long
def test_a_run_that_turns_non_finite_after_a_save_ends_the_chain(queue, folder):
    (folder / "grow.py").write_text(
        "import mpiwse as mw\n@mw.stencil(grid=(8, 8, 8), steps=40)\n"
        "def grow(u):\n    u.next[:, :, :] = u[:, :, :] * 1e9\n"
    )
    queue.submit("grow.py", "--every=1", "--engine=numpy")
    assert statuses(queue.drain()) == [1]
    assert list(folder.glob("mpiwse-1/checkpoint-*"))


def test_bad_input_ends_the_chain(queue):
    queue.submit("acustic")
    (job,) = queue.drain()
    assert job.returncode == 2
    assert "acoustic" in job.stderr


def test_a_deleted_job_saves_and_ends_the_chain(queue, mock_mpiwse, folder):
    queue.submit("plan:wait")
    job = queue.start(1)
    deadline = time.monotonic() + 60
    while not (folder / "waiting").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    os.killpg(job.pid, signal.SIGTERM)
    assert finish(job).returncode == 75
    assert (folder / "mpiwse-1/checkpoint-1").is_dir()
    assert len(queue) == 1


def test_a_refused_resubmission_says_how_to_go_on(queue, mock_mpiwse):
    queue.submit("plan:save")
    (queue.path / "closed").touch()
    (job,) = queue.drain()
    assert "Queue is not enabled" in job.stderr
    assert "--checkpoint mpiwse-1" in job.stderr


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ([], "usage"),
        (["-q", "long", "acoustic"], "usage"),
        (["-J", "1-4", "--", "acoustic"], "arrays"),
        (["-VI", "--", "acoustic"], "interactive"),
    ],
)
def test_a_wrong_command_submits_nothing(queue, arguments, phrase):
    done = queue.submit(*arguments)
    assert done.returncode == 2
    assert phrase in done.stderr
    assert len(queue) == 0
