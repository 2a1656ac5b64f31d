"""Studies that really run, here and under Slurm."""

import csv
import os
import signal
from html.parser import HTMLParser

import numpy as np
import psutil
import pytest

import mpiwse as mw
from mpiwse.common.errors import InputError
from mpiwse.fabric.launcher import launch_command, mpi_library
from mpiwse.study import runner as conducting
from mpiwse.study.folder import Folder
from mpiwse.study.measurement import Order, measure, stamp_of
from mpiwse.study.page import render_page
from mpiwse.study.runner import conduct
from mpiwse.study.spreadsheet import results_csv
from tests.processes import MPIWSE, assert_refused, finish, mpiwse, start
from tests.slurm import cancel, needs_slurm, slurm, wait_until

AWKWARD = """=1+1 <script>alert("it's $x_$ 100%j") $(touch ran).py"""
# Only in a run, and not when the study checks it, this fails or waits if a file beside it says so.
STENCIL = """
import os, pathlib, sys, time
import mpiwse as mw

here = pathlib.Path(__file__).parent
if "--json" in sys.argv:
    if (here / "fail").exists():
        raise ValueError("told to fail")
    if (here / "wait").exists():
        (here / "draft").write_text(str(os.getpid()))
        (here / "draft").rename(here / "waiting")
        time.sleep(100)

@mw.stencil(grid=(10, 8, 6), steps=2)
def shift(u):
    u.next[1:, :, :] = u[:-1, :, :]
"""


def write_study(folder, *lines):
    (folder / AWKWARD).write_text(STENCIL)
    (folder / "study.toml").write_text("\n".join(lines).replace("AWKWARD", f"'''{AWKWARD}'''"))


def rows_in(out):
    with (out / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def assert_name_stays_text(out):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed((out / "report.html").read_text())
    assert "script" not in tags
    assert any(text.startswith(f"{AWKWARD} on wse3") for text in texts)
    assert f"'{AWKWARD}" in [row["workload"] for row in rows_in(out)]
    assert not list(out.parent.rglob("ran"))


@pytest.fixture
def study(folder, monkeypatch):
    """Conducts study.toml in this process, without the seconds that plots take."""
    monkeypatch.setattr(conducting, "render_page", lambda *_: "")
    return lambda: conduct(folder / "study.toml", folder / "out", print)


@pytest.mark.long
def test_a_weak_scaling_study_on_one_core(folder):
    write_study(folder, "workloads = [AWKWARD]", 'scaling = "weak"', "ranks = [1, 2]", "output = true")
    out = folder / "out"
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    one_core = {min(os.sched_getaffinity(0))}
    done = mpiwse("study", "study.toml", "--out", "out", preexec_fn=lambda: os.sched_setaffinity(0, one_core))
    assert done.returncode == 0, done.stderr

    rows = rows_in(out)
    assert [(row["grid"], row["ranks"], row["steps"], row["oversubscribed"]) for row in rows] == [
        ("10x8x6", "1", "2", "false"),
        ("10x16x6", "2", "2", "true"),
    ]
    for row, points in zip(rows, (9 * 8 * 6, 9 * 16 * 6), strict=True):
        assert float(row["gpts_per_s"]) == pytest.approx(points * 2 / float(row["seconds"]) / 1e9)
        assert float(row["io_seconds"]) > 0
        assert row["host"] == os.uname().nodename
        assert "numpy" in row["versions"]
    assert "1 run had more ranks than cores" in (out / "report.html").read_text()
    assert_name_stays_text(out)
    assert not list(out.rglob("*.h5"))
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.long
def test_only_what_failed_or_is_new_runs_again(folder, study):
    write_study(folder, "workloads = [AWKWARD, 'jacobian']", 'grid = "10x8x6"', "steps = 2")
    (folder / "fail").touch()
    assert_refused(mpiwse("study", "study.toml", "--out", "out"), "1 run failed", "told to fail", status=1)
    failed, finished = rows_in(folder / "out")
    assert (failed["status"], failed["seconds"], finished["status"]) == ("failed", "", "ok")
    assert "told to fail" in failed["error"]
    assert "told to fail" in (folder / "out/report.html").read_text()

    (folder / "fail").unlink()
    assert len(study().finished) == 2
    assert rows_in(folder / "out")[1] == finished

    write_study(folder, "workloads = ['jacobian']", 'grid = "10x8x6"', "steps = 2")
    study()
    assert rows_in(folder / "out") == [finished]


def test_a_run_gets_the_input_and_parameters_of_the_study(folder, study, monkeypatch):
    options = {"grid": "9x9x9", "steps": 2, "engine": "numpy"}
    mw.run("diffusion", **options, output="in.h5")
    expected = mw.run("diffusion", **options, input="in.h5", parameters={"nu": 0.5})
    write_study(folder, "workloads = 'diffusion'", "grid = '9x9x9'", "steps = 2", "input = 'in.h5'", "set.nu = 0.5")
    monkeypatch.chdir(folder.parent)
    assert [run.digest for run in study().finished] == [expected.digest]


def test_a_field_that_the_input_lacks_is_filled_as_the_study_says(folder, study):
    np.save(folder / "u.npy", np.linspace(0, 1, 729, dtype=np.float32).reshape(9, 9, 9))
    (folder / "scale.py").write_text(
        "import mpiwse as mw\n@mw.stencil(grid=(9, 9, 9), steps=1)\n"
        "def scale(u, c):\n    u.next[:, :, :] = u[:, :, :] * c[:, :, :]\n"
    )
    lines = ["workloads = 'scale.py'", "input = 'u.npy'"]
    write_study(folder, *lines)
    with pytest.raises(InputError, match="fill = "):
        study()
    for value in (2, 3):
        write_study(folder, *lines, f"fill = 'c={value}'")
        fields = {"u": np.load("u.npy"), "c": np.full((9, 9, 9), value, np.float32)}
        assert study().finished[0].digest == mw.run("scale.py", fields=fields, engine="numpy").digest


def test_a_host_that_cannot_see_the_folder_is_named(folder, monkeypatch):
    # Its second rank works elsewhere, where the same name is another folder.
    (mpiexec, *_), environment = launch_command(2, [])
    launcher = ["sh", "-c", f'exec {mpiexec} -n 1 "$@" : -n 1 -wdir elsewhere "$@"', "sh"]
    (folder / "elsewhere").mkdir()
    order = Order("key", ["jacobian", "--grid=8x8x8", "--output=out.h5"], {}, False, launcher)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with (store := Folder(folder / "out")).claimed():
        assert f"rank 1 on {os.uname().nodename} cannot see" in measure(order, 1, store)["error"]


@pytest.mark.long
def test_a_signal_ends_the_run_and_keeps_what_had_finished(folder, study):
    write_study(folder, "workloads = ['jacobian', AWKWARD]", 'grid = "10x8x6"', "steps = 2")
    (folder / "wait").touch()
    first = start([MPIWSE, "study", "study.toml", "--out", "out"])
    try:
        wait_until(lambda: (folder / "waiting").exists() or first.poll() is not None)
        with pytest.raises(InputError, match="another study is using"):
            study()
    finally:
        first.send_signal(signal.SIGTERM)
    assert finish(first).returncode == 130
    assert not psutil.pid_exists(int((folder / "waiting").read_text()))
    (kept,) = rows_in(folder / "out")
    assert "incomplete: 1 run to come" in (folder / "out/report.html").read_text()

    (folder / "wait").unlink()
    assert len(study().finished) == 2
    assert rows_in(folder / "out")[0] == kept


def test_a_file_that_changed_since_the_start_is_not_measured_under_its_old_key(folder):
    source = folder / "shift.py"
    source.write_text(STENCIL)
    order = Order("key", [str(source)], {str(source): stamp_of(str(source))}, False, [])
    source.write_text(STENCIL + "# Edited while the job was queued.")
    store = Folder(folder / "out")
    with store.claimed():
        assert "changed after the study had started" in measure(order, 1, store)["error"]
    assert store.finished("key", 1) is None


def test_another_table_in_the_folder_is_not_replaced(folder, study):
    write_study(folder, "workloads = [AWKWARD]")
    (folder / "out").mkdir()
    (folder / "out/results.csv").write_text("mine")
    with pytest.raises(InputError, match="not from a study"):
        study()
    assert (folder / "out/results.csv").read_text() == "mine"


@pytest.mark.parametrize("name", ["results.csv", "report.html"])
def test_what_the_user_adds_to_a_table_or_page_is_kept(folder, name):
    store = Folder(folder)
    ours = results_csv([]) if name == "results.csv" else render_page("Study", [])
    with store.claimed():
        store.publish(name, ours)
        store.publish(name, ours + "\n")
        for mine in (ours + "my notes", "mine"):
            (folder / name).write_text(mine, newline="")
            with pytest.raises(InputError, match="Move it"):
                store.publish(name, ours)
            assert (folder / name).read_bytes() == mine.encode()
    with pytest.raises(InputError, match="Move it"), store.claimed():
        pass


def test_a_study_is_refused_under_a_launcher(folder):
    write_study(folder, "workloads = [AWKWARD]")
    assert_refused(mpiwse("study", "study.toml", "--out", "out", ranks=2), "starts its own ranks")


def jobs_in(folder):
    listed = (line.split(" ", 1) for line in slurm("squeue", "--noheader", "--format=%A %Z").splitlines())
    return sorted(job for job, where in listed if where == str(folder))


@needs_slurm
def test_a_study_submitted_to_slurm_produces_its_report(folder):
    launcher = f"srun --mpi={'pmix' if mpi_library().vendor == 'Open MPI' else 'pmi2'}"
    table = ["[slurm]", 'partition = "test"', "time = 5", f'launcher = "{launcher}"', "options = []"]
    write_study(folder, "workloads = [AWKWARD]", "ranks = [1, 2]", *table)
    out = folder / "100%j 'of' $(touch ran)"
    assert mpiwse("study", "study.toml", "--out", out).returncode in (0, 75)
    wait_until(lambda: not jobs_in(folder))

    outcome = conduct(folder / "study.toml", out, print)
    assert (outcome.failed, outcome.waiting, jobs_in(folder)) == ([], [], [])
    one, two = rows_in(out)
    assert (one["ranks"], two["ranks"]) == ("1", "2")
    assert one["digest"] == two["digest"] != ""
    assert len(list(out.rglob("*.log"))) == 2
    assert_name_stays_text(out)


@needs_slurm
def test_a_queued_job_is_not_submitted_again_and_one_that_vanished_has_failed(folder, study, monkeypatch):
    write_study(folder, "workloads = [AWKWARD]", "repeats = 2", "[slurm]", 'options = ["--hold"]')
    done = mpiwse("study", "study.toml", "--out", "out")
    assert done.returncode == 75, done.stderr
    (job,) = jobs_in(folder)
    with monkeypatch.context() as patch:
        patch.setenv("SQUEUE_STATES", "RUNNING")
        assert len(study().waiting) == 2
    # A controller that is down is not an empty queue.
    (folder / "squeue").write_text("#!/bin/sh\necho Unable to contact slurm controller >&2\nexit 1\n")
    (folder / "squeue").chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        with pytest.raises(InputError, match="Unable to contact"):
            study()
    assert (jobs_in(folder), rows_in(folder / "out")) == ([job], [])

    cancel(job)
    wait_until(lambda: not jobs_in(folder))
    assert [run.error for run in study().failed] == [f"Slurm job {job} left the queue without a result."] * 2
    assert jobs_in(folder) == []

    assert len(study().waiting) == 2
    assert len(jobs_in(folder)) == 1


@needs_slurm
def test_each_job_that_sbatch_refuses_is_recorded(folder, study):
    write_study(folder, "workloads = [AWKWARD]", "ranks = [1, 2]", "[slurm]", 'partition = "absent"')
    outcome = study()
    assert [run.ranks for run in outcome.failed] == [1, 2]
    assert "invalid partition" in outcome.failed[0].error
