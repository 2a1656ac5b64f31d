"""The forecast of the emulator's own time, against the messages of real ranks and sums done by hand."""

import json
import tracemalloc
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import mpiwse as mw
from mpiwse.fabric.host import Supply
from mpiwse.fabric.network import Network
from mpiwse.fabric.tiling import Tiling
from mpiwse.runtime.options import Options
from mpiwse.stencil.engines.arrangement import Arrangement
from mpiwse.stencil.engines.execution import Execution
from mpiwse.stencil.plan.lowering import lower
from mpiwse.stencil.plan.plan import Fold, Loop
from mpiwse.stencil.run import trial
from mpiwse.stencil.run.forecast import forecast, step_of
from mpiwse.stencil.run.job import prepare
from mpiwse.stencil.run.replay import message_seconds, reduction_seconds
from mpiwse.stencil.run.trial import Call, Exchange, time_a_pass
from mpiwse.stencil.run.workloads import Problem
from tests.fabric.threads import run_ranks
from tests.processes import assert_refused, mpiwse_here

SMALL = ("run", "acoustic", "--grid", "48x48x8", "--steps", "1000", "--engine", "numpy", "--dry-run")
SLOW = Network(latency=1e-3, bandwidth=1e8, overhead=1e-4, copy=1e9, ranks_per_node=1)
RELAX = """program relax
real :: u(40, 40) = 1, v(40, 40) = 0, change
integer :: t, turn
do t = 1, 5
  {loop}
    v(2:39, 2:39) = 0.25 * (u(1:38, 2:39) + u(3:40, 2:39) + u(2:39, 1:38) + u(2:39, 3:40))
    {measure}
    u(2:39, 2:39) = v(2:39, 2:39)
  end do
end do
end program
"""


@pytest.fixture(autouse=True)
def clocks(monkeypatch):
    """Each stretch between two calls takes a millisecond, and packing takes none of it."""
    clock = SimpleNamespace(thread_time=count(step=1e-3).__next__, perf_counter=count(step=1e9).__next__)
    monkeypatch.setattr(trial, "time", clock)
    monkeypatch.setattr(trial, "_MOST_PASSES", 3)


def job_of(workload, grid, ranks, engine="numpy"):
    return prepare(Problem(workload, grid=grid, steps=48), Options(engine=engine), ranks, Supply(2**21, 2**30))


def step_on_slow(job):
    return step_of(lower(job.program), job.tiling, job.engine, Supply(2**21, 2**30), SLOW)


@pytest.mark.parametrize("engine", ["numpy", "fused"])
def test_the_messages_that_are_noted_are_those_that_the_busiest_rank_sends(engine):
    job = job_of("acoustic", "146x100x8", 9, engine)

    def third_pass(world):
        kernels = job.engine.load()(job.plan, job.layouts, job.blocking)
        execution = Execution(job.plan, world, job.layouts, job.blocking, kernels)
        execution.advance(48)
        execution.advance(48)
        world.counts.clear()
        execution.advance(48)
        return world.counts["bytes_sent"], world.counts["sends"]

    timed = time_a_pass(job.tiling, job.tiling.busiest, Arrangement(job.plan, job.blocking, job.layouts), job.engine)
    sizes = [size for call in timed.calls for _, size in call.exchange.sends]
    assert (sum(sizes), len(sizes)) == max(run_ranks(9, third_pass))


def along_x(size):
    messages = ((-1, 0), size), ((1, 0), size)
    return Exchange(messages, messages)


@pytest.mark.parametrize(
    ("size", "beside", "expected"),
    [
        # Two short messages: the core's 0.22 ms passes within the 1 ms and 0.2 ms that they take.
        (1e4, 0, (0.22, 0.98, 0)),
        # Two long ones: the core's 2.2 ms within 1 ms and 20 ms.
        (1e6, 0, (2.2, 1, 17.8)),
        (1e6, 10e-3, (2.2, 1, 7.8)),
        (1e6, 1, (2.2, 0, 0)),
    ],
)
def test_computing_hides_the_waits_but_not_the_cores_own_work(size, beside, expected):
    calls = [Call(5, "start", along_x(size)), Call(beside, "wait"), Call(5, "other")]
    spent = message_seconds(calls, Tiling((90, 90), (3, 1)), SLOW)
    assert [1e3 * spent[part] for part in ("messages", "latency", "bandwidth")] == pytest.approx(expected)


def test_only_what_leaves_a_node_shares_its_bandwidth():
    def waiting(per_node):
        network = Network(0, 1e6, 0, 1e30, per_node)
        calls = [Call(0, "start", along_x(1e6)), Call(0, "wait")]
        return message_seconds(calls, Tiling((90, 90), (6, 4)), network)["bandwidth"]

    # One tile has two faces, a row of four has eight, and so have two rows. Half the tiles have four.
    assert [waiting(per_node) for per_node in (1, 4, 8, 12, 24)] == pytest.approx([2, 8, 8, 4, 0], abs=0.01)


def test_a_node_has_less_to_send_as_its_tiles_shrink():
    def waiting(side):
        faces = tuple((offset, 1e6 / side) for offset in ((-1, 0), (1, 0), (0, -1), (0, 1)))
        calls = [Call(0, "start", Exchange(faces, faces)), Call(0, "wait")]
        return message_seconds(calls, Tiling((999, 999), (side, side)), Network(0, 1e6, 0, 1e30, 64))["bandwidth"]

    # A node of 8x8 tiles has 32 faces.
    assert [waiting(32), waiting(64)] == pytest.approx([1, 0.5], abs=0.01)


def test_a_sum_goes_through_the_tiles_and_a_maximum_through_a_tree():
    tiling, calls = Tiling((90, 90), (8, 4)), [Call(9, "link"), Call(2e-3, "other")]
    total, largest = (Fold("s", None, "u", op, (0, 1, 2), "") for op in ("add", "max"))
    assert reduction_seconds(calls, [largest], tiling, SLOW) == pytest.approx(5e-3)
    assert reduction_seconds(calls, [Loop((total,), 2, None, None, "")], tiling, SLOW) == pytest.approx(2 * 35e-3)


@pytest.mark.parametrize("ranks", [1, 4, 9])
def test_a_large_tile_is_scaled_up_from_one_that_fits_the_bound(ranks, monkeypatch):
    job = job_of("acoustic", "360x360x40", ranks)
    whole = step_on_slow(job)
    monkeypatch.setattr(trial, "MOST_BYTES", 2**20)
    tracemalloc.start()
    part = step_on_slow(job)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 2**20 < job.planned.bytes_per_rank
    assert part.parts["messages"] == pytest.approx(whole.parts["messages"], rel=0.1, abs=1e-9)
    # On this clock the smaller tile takes 3 ms, whatever its size.
    assert part.parts["cells"] == pytest.approx(3e-3 * np.prod(whole.timed_tile) / np.prod(part.timed_tile), rel=0.05)


def test_a_long_loop_is_cut_short_and_counted_whole(folder):
    def step(loop, measure=""):
        (folder / "relax.f90").write_text(RELAX.format(loop=loop, measure=measure))
        return step_on_slow(job_of("relax.f90", None, 4)).parts

    assert step("do turn = 1, 240000")["latency"] == pytest.approx(1000 * step("do turn = 1, 240")["latency"], rel=0.01)
    assert step("change = 1; do while (change > -1)", "change = sum(abs(u - v))")["reductions"] > 4e-3


def test_the_text_the_json_and_python_agree():
    options = ("--ranks", 9, "--network", "latency=50ms,ranks-per-node=2")
    printed = json.loads(mpiwse_here(*SMALL, *options, "--json").stdout)
    found = mw.run("acoustic", grid="48x48x8", steps=1000, engine="numpy", dry_run=True, ranks=9, network=options[-1])
    assert printed["forecast"]["seconds"] == pytest.approx(found.forecast.seconds)
    assert (printed["measured"]["seconds"], found.measured) == (None, None)
    # 3 ms of computing, and 50 of which the core's own work hides a little. One rank computes for 1 ms.
    assert found.forecast.seconds == pytest.approx(1000 * found.forecast.seconds_per_step) == pytest.approx(52, abs=1)
    assert found.forecast.efficiency == pytest.approx(1 / found.forecast.seconds / 9)
    assert (found.forecast.limit, found.forecast.nodes, found.forecast.timed_tile) == ("latency", 5, (16, 16))
    assert found.forecast.shares["cells"] == pytest.approx(found.forecast.efficiency)
    assert sum(found.forecast.shares.values()) == pytest.approx(1)
    text = mpiwse_here(*SMALL, *options).stdout
    assert f"forecast  {found.forecast.seconds:.3g} ms a step" in text
    assert all(
        words in text for words in ("emulator itself", "limited by latency", "bandwidth, overhead, copy assumed")
    )


def test_ranks_that_forecast_together_get_one_answer():
    job = job_of("acoustic", "48x48x8", 9)
    first, second = run_ranks(2, lambda world: forecast(job, world))
    assert (first, first.timed_cores) == (second, 2)


def test_without_ranks_or_steps_nothing_is_run(monkeypatch):
    monkeypatch.setattr(trial, "Execution", None)
    assert set(json.loads(mpiwse_here(*SMALL, "--json").stdout)["forecast"].values()) == {None}
    assert "forecast" not in mpiwse_here(*SMALL, "--ranks", 4, "--steps", 0).stdout


@pytest.mark.parametrize("words", [SMALL, (*SMALL[:-1], "--ranks", 1), (*SMALL, "--ranks", 2, "--engine", "csl")])
def test_a_network_that_would_be_ignored_is_refused(words):
    assert_refused(mpiwse_here(*words, "--network", "latency=1us"), "--dry-run --ranks N")
