"""A command that fails is an error once: where the script waits for it, or else where the run ends."""

import json
import sys

import pytest

import mpiwse.commands as km
from tests.processes import assert_refused, finish, mpiwse, start

STALLS = km.Program("stalls", {"stall": lambda cores: cores.stall(cores.leader)})


@pytest.fixture
def session():
    with km.Session() as opened:
        yield opened


def stalling_graph():
    graph = km.Graph()
    graph.command("stall", (0, 4))
    return graph


@pytest.mark.parametrize("end", ["stop", "close", "leave", "exit", "save"])
def test_a_timeout_that_nobody_waited_for_is_raised_where_the_run_ends(session, tmp_path, end):
    run = session.load(STALLS, deadline=0.001)
    run.submit("stall", (0, 4))
    run.drain()
    ends = {
        "stop": run.stop,
        "close": session.close,
        "leave": lambda: session.__exit__(None, None, None),
        "exit": lambda: session.__exit__(SystemExit, SystemExit(0), None),
        "save": lambda: session.save(tmp_path / "state.h5"),
    }
    with pytest.raises(km.CommandTimeout, match="command 1 timed out"):
        ends[end]()
    assert not list(tmp_path.iterdir())
    if end == "save":
        run.event(1)
    else:
        assert run.stop()["error_name"] == "deadline"


def test_a_rejected_job_that_nobody_waited_for_is_raised(session):
    run = session.load(km.Program("slow", {"slow": lambda cores: cores.spend(10**5)}))
    for _ in range(80):
        run.submit("slow", 120, queued=True)
    with pytest.raises(km.CommandRejected):
        run.stop()


@pytest.mark.parametrize(("deadline", "error"), [(1e-5, km.EngineError), (0.1, km.CommandTimeout)])
def test_a_graph_that_nobody_waited_for_fails_before_or_after_the_stop_cancels_it(session, deadline, error):
    run = session.load(STALLS, deadline=deadline)
    run.start(run.upload(stalling_graph()))
    with pytest.raises(error, match="timed out"):
        run.stop()


def test_a_failure_that_the_script_has_seen_is_not_raised_again(session):
    run = session.load(STALLS, deadline=0.001)
    with pytest.raises(km.CommandTimeout):
        run.wait([run.submit("stall", (first, 4)) for first in (0, 4)])
    looked_at = run.submit("stall", (8, 4))
    run.drain()
    assert run.event(looked_at).kind == "timeout"
    with pytest.raises(km.EngineError):
        run.wait_engine(run.start(run.upload(stalling_graph())))
    assert run.run_hostfed(stalling_graph()).status == "error"
    result = run.stop()
    assert (result["error_name"], result["timeouts"]) == ("none", 5)


LEFT = """
import mpiwse.commands as km
run = km.Session().load(km.Program("p", {"stall": lambda cores: cores.stall(cores.leader)}), deadline=0.001)
run.submit("stall")
unclosed = open("notes.txt", "w")
unclosed.write("kept")
"""


@pytest.mark.long
def test_a_script_that_leaves_its_run_behind_fails_with_it(folder):
    assert_refused(mpiwse("exec", "--report", "r.json", "-c", LEFT, ranks=2), "timed out", status=1)
    report = json.loads((folder / "r.json").read_text())
    assert (report["status"], report["command_runs"][0]["error_name"]) == (1, "deadline")
    assert (folder / "notes.txt").read_text() == "kept"
    assert_refused(finish(start([sys.executable, "-c", LEFT])), "timed out", status=1)
