import json
import os
import pty
import select
import signal
import sys
import threading
import time

import psutil
import pytest

import mpiwse as mw
from mpiwse.fabric.network import parse_network
from mpiwse.tools import doctor
from tests.fabric.threads import run_ranks
from tests.processes import MPIWSE, assert_refused, finish, mpiwse, mpiwse_here, ranks_of, run_json, start

SMALL = ("acoustic", "--grid", "20x16x12", "--steps", "5")
SOURCE = """import mpiwse as mw
print("loading")  # Wärme \u2207\u00b2
@mw.stencil(grid=(12, 10), steps=3)
def heat(u, k=0.1):
\tu.next[1:-1, 1:-1] += k * mw.laplacian(u)
"""
NO_MPI = {"MPI4PY_LIBMPI": "libnothing.so"}


@pytest.mark.long
def test_json_has_the_promised_keys_however_the_ranks_are_started():
    alone = run_json(*SMALL, "--verify")
    assert (alone["workload"], alone["machine"], alone["engine"]) == ("acoustic", "wse3", "fused")
    assert (alone["grid"], alone["pes"], alone["steps"], alone["resumed_from"]) == ([20, 16, 12], [20, 16], 5, None)
    assert alone["measured"]["gpts_per_s"] == pytest.approx(16 * 12 * 8 * 5 / alone["measured"]["seconds"] / 1e9)
    assert alone["modelled"]["gpts_per_s"] == pytest.approx(16 * 12 * 8 * 0.85 / alone["modelled"]["cycles_per_step"])
    # With no PATH, mpiexec must be found from the MPI library alone.
    others = [run_json(*SMALL, "--ranks", "2", env={"PATH": "/usr/bin:/bin"}), run_json(*SMALL, ranks=3)]
    others.append(run_json(*SMALL, "--tiles", "1X2", "--engine", "numpy"))
    assert [(other["ranks"], other["tiles"]) for other in others] == [(2, [2, 1]), (3, [3, 1]), (2, [1, 2])]
    assert all((other["digest"], other["modelled"]) == (alone["digest"], alone["modelled"]) for other in others)


def test_the_summary_labels_its_figures():
    lines = mpiwse_here("run", *SMALL, "--verify").stdout.splitlines()
    assert lines[0] == "acoustic on wse3: grid 20x16x12 on 20x16 PEs, 5 steps"
    assert {"measured", "modelled", "verified", "digest"} <= {line.split()[0] for line in lines}


def test_a_dry_run_of_a_full_wafer_on_many_ranks_needs_no_mpi():
    plan = run_json("uvkbe", "--size", "large", "--ranks", "1024", "--machine", "wse2", "--dry-run", env=NO_MPI)
    assert plan["forecast"]["timed_tile"] == [24, 32]
    assert (plan["grid"], plan["tiles"], plan["digest"]) == ([750, 994, 600], [32, 32], None)
    assert 1 < plan["bytes_per_rank"] / (6 * 4 * 750 * 994 * 600 / 1024) < 1.5


@pytest.mark.long
def test_one_rank_needs_no_mpi_and_two_say_how_to_get_it():
    assert run_json(*SMALL, "--verify", env=NO_MPI)["verification"]["passed"]
    assert_refused(mpiwse("run", *SMALL, "--ranks", "2", env=NO_MPI), "pip install mpich")
    assert "absent  MPI" in mpiwse("doctor", env=NO_MPI).stdout


@pytest.mark.long
def test_files_as_people_save_them(folder):
    saved = {
        "plain.py": SOURCE.encode(),
        "from windows.py": SOURCE.replace("\n", "\r\n").encode("utf-8-sig"),
        "NOTEPAD.PY": SOURCE.replace("\n", "\r\n").encode("utf-16"),
        "old.py": SOURCE.encode("cp1252", "replace"),
    }
    for name, content in saved.items():
        (folder / name).write_bytes(content)
    assert len({mw.run(name, engine="numpy").digest for name in saved}) == 1

    done = mpiwse(
        "run", "from windows.py", "--set", "k = 0.2", "--grid", "12,10", "--ranks", "2", "--json", "--output", "o ut.h5"
    )
    assert json.loads(done.stdout)["parameters"] == {"k": 0.2}
    assert done.stderr == "loading\n"
    assert (folder / "o ut.h5").is_file()


@pytest.mark.long
def test_list_and_doctor(monkeypatch):
    listed = json.loads(mpiwse_here("list", "--json").stdout)
    assert {w["name"]: w["grid"][2] for w in listed["workloads"]}["seismic"] == 450
    assert all(item["name"] in mpiwse_here("list").stdout for item in (listed["workloads"][0], *listed["machines"]))
    done = mpiwse_here("doctor")
    assert done.returncode == 0
    assert "starts 2 ranks that see each other" in done.stdout
    assert "makes kernels that run" in done.stdout
    assert "network" not in done.stdout
    monkeypatch.setenv("MPIWSE_MPIEXEC", "false")
    assert mpiwse_here("doctor").returncode == 2


def test_doctor_on_two_nodes_prints_what_a_dry_run_takes(monkeypatch):
    def examine(world):
        here.world = world
        return doctor.examine()[-1]

    here = threading.local()
    monkeypatch.setattr(doctor, "current_world", lambda: here.world)
    for check in ("_mpi", "_launcher", "_hdf5", "_kernels", "_cpp"):
        monkeypatch.setattr(doctor, check, lambda: ("ok", ""))
    subject, state, detail = run_ranks(4, examine, per_node=2)[0]
    network, assumed = parse_network(detail)
    assert (subject, state, network.ranks_per_node, assumed) == ("network", "ok", 2, ())


ENDLESS = [MPIWSE, "run", "jacobian", "--grid", "40x40x40", "--steps", "1e9", "--ranks", "2"]


@pytest.mark.long
def test_a_batch_log_gets_plain_lines_from_ranks_of_one_thread_that_end_on_interrupt():
    process = start(ENDLESS)
    try:
        line = process.stderr.readline()
        ranks = ranks_of(process)
        busy = [sum(thread.user_time > 0.2 for thread in rank.threads()) for rank in ranks]
        assert all(rank.environ()["OPENBLAS_NUM_THREADS"] == os.environ.get("OMP_NUM_THREADS", "1") for rank in ranks)
    finally:
        process.send_signal(signal.SIGINT)
        done = finish(process)
    assert line.startswith("mpiwse: running: step ")
    assert line.endswith(" left\n")
    assert busy == [1, 1]
    assert done.returncode
    assert "Traceback" not in done.stderr
    assert not psutil.wait_procs(ranks, timeout=20)[1]


@pytest.mark.long
def test_a_terminal_gets_a_bar_even_through_mpiexec():
    ours, theirs = pty.openpty()
    process = start(ENDLESS, stderr=theirs, env={"TERM": "xterm", "PYTHONIOENCODING": "utf-8"})
    os.close(theirs)
    screen, deadline = b"", time.monotonic() + 100
    try:
        while screen.count(b"left") < 2 and time.monotonic() < deadline:
            if select.select([ours], [], [], 1)[0]:
                screen += os.read(ours, 4096)
    finally:
        process.terminate()
        finish(process)
        os.close(ours)
    assert "\u2501".encode() in screen
    assert b"\n" not in screen


def test_an_exception_in_a_script_on_one_rank_ends_them_all(folder):
    (folder / "script.py").write_text(
        "import mpiwse as mw\nmw.run('jacobian', grid=(8, 8, 8))\nfrom mpi4py import MPI\n"
        "assert MPI.COMM_WORLD.rank == 0, 'only here'\nmw.run('jacobian', grid=(8, 8, 8))\n"
    )
    done = finish(start([sys.executable, "script.py"], ranks=2))
    assert done.returncode == 1
    assert done.stderr.count("AssertionError: only here") == 1
