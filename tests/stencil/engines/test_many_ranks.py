"""Halos, overlap and the depth of a pass, with a thread for each rank."""

import random
import sys
from dataclasses import replace

import numpy as np
import pytest

import mpiwse as mw
from mpiwse.fabric import exchange
from mpiwse.fabric.host import Supply
from mpiwse.fabric.network import Network
from mpiwse.fabric.tiling import Tiling
from mpiwse.fabric.world import World
from mpiwse.runtime.options import Options
from mpiwse.stencil.engines import ENGINES, fused
from mpiwse.stencil.engines.arrangement import arrange
from mpiwse.stencil.engines.blocking import Blocking, choose_blocking, layouts_for
from mpiwse.stencil.engines.execution import Execution
from mpiwse.stencil.engines.pass_cost import pass_cost
from mpiwse.stencil.plan.lowering import lower
from mpiwse.stencil.run.job import prepare
from mpiwse.stencil.run.workloads import Problem, load_program
from tests.fabric.counting import assert_no_growth, busiest
from tests.fabric.threads import run_ranks
from tests.stencil.oracle import random_stencil

SUPPLY = Supply(2**24, 2**34)


def two_stars(u, v, k):
    def star(a):
        return a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2]

    u.next[1:-1, 1:-1] = (star(v) + star(k)) / 8
    v.next[1:-1, 1:-1] = star(u) / 4


def periodic(u):
    u.next = (np.roll(u, 1, 0) + np.roll(u, -1, 1) + np.flip(u, 0)) / 3


def shared_root(u):
    root = np.sqrt(np.sqrt(u + 1) / (u + 2))
    u.next[1:-1, 1:-1] = root[:-2, 2:] + root[1:-1, 1:-1]


def plan_of(workload, grid=None, steps=None):
    workload = mw.stencil(grid=grid)(workload) if grid and callable(workload) else workload
    return lower(load_program(Problem(workload, grid=grid, steps=steps), lambda _: None))


def started(world, plan, tiling, blocking, engine="numpy"):
    layouts = layouts_for(plan, tiling, blocking)
    execution = Execution(plan, world, layouts, blocking, ENGINES[engine].load()(plan, layouts, blocking))
    for number, array in enumerate(execution.named_arrays().values()):
        values = 1 + np.random.default_rng(number).random(array.layout.box.shape)
        array[array.owned][...] = values[array.owned.slices(array.layout.box.lo)]
    execution.set_up()
    return execution


def assert_same_as_one_rank(plan, tiles, blocking, engine, seed):
    def run(world, tiles, blocking, engine):
        execution = started(world, plan, Tiling(plan.program.grid[:2], tiles), blocking, engine)
        while execution.step < plan.program.steps:
            execution.advance(plan.program.steps)
        return execution.named_arrays()

    alone = run(World(), (1, 1), Blocking(1, (1, 1), (0, 0)), "numpy")
    if engine == "fused":
        plan = arrange(plan, Tiling(plan.program.grid[:2], tiles), SUPPLY, fuses=True).plan
    for arrays in run_ranks(tiles[0] * tiles[1], lambda world: run(world, tiles, blocking, engine), seed=seed):
        for name, array in arrays.items():
            assert array[array.owned].tobytes() == alone[name][array.owned].tobytes()


@pytest.mark.parametrize("seed", range(2, 8))
def test_overlap_and_depth_change_no_bit(monkeypatch, seed):
    rng, plan = random.Random(seed), plan_of(random_stencil(seed))
    monkeypatch.setattr(exchange, "_MESSAGE_CELLS", rng.choice([30, 2**18]))
    monkeypatch.setattr(exchange, "MOST_BYTES_IN_FLIGHT", rng.choice([1000, 2**25]))
    tiles = rng.choice([(2, 2), (3, 2), (2, 1)]) if plan.program.grid[1] > 1 else (3, 1)
    least = choose_blocking(plan, Tiling(plan.program.grid[:2], tiles), 0)
    halo = tuple(room and room + rng.choice([0, 2, 9]) for room in least.halo)
    assert_same_as_one_rank(plan, tiles, Blocking(rng.randint(1, 3), (1, 1), halo, overlaps=True), "numpy", seed)


def test_ranks_that_count_in_bands_change_no_bit():
    tiling = Tiling((6, 26), (2, 13))
    assert tiling.place_of(6) == (1, 0)
    plan = plan_of(periodic, (6, 26, 3), 2)
    assert_same_as_one_rank(plan, tiling.tiles, choose_blocking(plan, tiling, 0), "numpy", 1)


@pytest.mark.parametrize("workload", ["acoustic", shared_root])
def test_the_fused_engine_takes_up_its_front_where_it_stopped(monkeypatch, workload):
    monkeypatch.setattr(fused, "_CELLS_BETWEEN_TESTS", 100)
    blocking = Blocking(3, (2, 5), (6, 6), overlaps=True)
    assert_same_as_one_rank(plan_of(workload, (30, 34, 40), 7), (2, 2), blocking, "fused", 1)


def counts_of_a_pass(plan, tiling, blocking):
    def run(world):
        execution = started(world, plan, tiling, blocking)
        for _ in range(1 + blocking.steps):
            world.counts.clear()
            execution.advance(1000)
        return world.counts.copy()

    return run_ranks(tiling.count, run)


@pytest.mark.parametrize(
    ("workload", "steps", "sends", "columns"),
    [(two_stars, 1, 4, 2 * 4 * 8), (two_stars, 2, 8, 2 * (4 * 16 + 4)), (periodic, 1, None, None)],
)
def test_a_pass_has_one_message_for_each_neighbour_however_many_ranks(workload, steps, sends, columns):
    blocking, counts = Blocking(steps, (1, 1), (steps, steps), overlaps=True), []
    for side in (3, 6) if sends else (4, 6):
        plan, tiling = plan_of(workload, (8 * side, 8 * side, 6)), Tiling((8 * side, 8 * side), (side, side))
        counts.append(counts_of_a_pass(plan, tiling, blocking))
        most, cost = busiest(counts[-1]), pass_cost(plan, tiling, blocking)
        assert not most["collectives"]
        if sends:
            assert (most["sends"], most["bytes_sent"]) == (cost.messages, cost.bytes) == (sends, columns * 6 * 4)
            assert cost.cells == 2 * 6 * (8**2 + (steps - 1) * 10**2)
            # The second stage overwrites what the first reads, and so draws back twice as far.
            assert steps > 1 or 4**2 / 8**2 < cost.overlapping < 6**2 / 8**2
    assert_no_growth(*counts)


@pytest.mark.parametrize("engine", ["numpy", "fused"])
def test_messages_are_moved_on_between_pieces_of_the_interior(engine):
    plan, looks = plan_of("jacobian", (66, 40, 400)), []

    class Slow(World):
        """Its messages come only to whoever waits for them."""

        def start_exchange(self, sends, receives):
            return self

        def test(self):
            looks.append(np.count_nonzero(target[target.owned] != before))

        def wait(self):
            self.test()

    (world := Slow()).size = 2
    execution = started(world, plan, Tiling((66, 40), (2, 1)), Blocking(1, (2, 64), (1, 0), overlaps=True), engine)
    (target,) = (array for array in execution._buffers.values() if array is not execution.named_arrays()["u"])
    before = target[target.owned].copy()
    execution.advance(1)
    assert len(set(looks)) > 3
    assert looks[-1] >= 31 * 38 * 398


def chosen(grid, tiles, network, workload="acoustic"):
    return arrange(plan_of(workload, grid), Tiling(grid[:2], tiles), SUPPLY._replace(network=network), fuses=True)[1]


def test_a_slower_network_gets_a_deeper_pass_and_overlap():
    fast, slow = (chosen((96, 128, 604), (4, 4), Network(latency, 1e11)) for latency in (1e-6, 6e-3))
    assert fast.steps == 1
    assert slow.steps > 3
    assert slow.halo == (2 * slow.steps, 2 * slow.steps)
    assert chosen((96, 128, 604), (4, 4), Network(1e-4, 1e11)).overlaps
    # Where a message is all the core's own work, there is no wait to fill.
    assert not chosen((96, 128, 604), (4, 4), Network(1e-4, 1e9, 1e-4, 1e9, 1)).overlaps


@pytest.mark.parametrize("grid", [(48, 32, 604), (100, 100, 604), (750, 994, 604)])
def test_within_a_node_the_cache_decides(grid):
    plan, tiling = plan_of("acoustic", grid), Tiling.choose(grid[:2], 2)
    arranged, blocking, _ = arrange(plan, tiling, SUPPLY, fuses=True)
    assert blocking == choose_blocking(arranged, tiling, SUPPLY.cache_bytes)


@pytest.mark.parametrize("workload", ["acoustic", periodic])
def test_planning_for_16384_ranks_is_no_more_work_than_for_64(workload):
    def lines_run(side):
        """To prepare a run, and to schedule a rank's passes and exchanges. Only the tiling's own choice may grow."""
        plan, tiling, lines = plan_of(workload, (6 * side, 6 * side, 8)), Tiling((6 * side,) * 2, (side,) * 2), 0

        def trace(frame, event, _):
            nonlocal lines
            lines += 1
            return trace

        class Deaf(World):
            def exchange(self, sends, receives):
                pass

        (world := Deaf()).size, before = side**2, sys.gettrace()
        sys.settrace(trace)
        try:
            plan, blocking, layouts = arrange(plan, tiling, SUPPLY._replace(network=Network()), fuses=False)
            blocking = replace(blocking, overlaps=False)
            Execution(plan, world, layouts, blocking, ENGINES["numpy"].load()(plan, layouts, blocking)).advance(1)
        finally:
            sys.settrace(before)
        return lines

    assert lines_run(128) <= 1.05 * lines_run(8)


def test_a_prime_count_of_ranks_leaves_a_few_idle_with_a_notice():
    job = prepare(Problem("jacobian", grid=(750, 994, 8)), Options(dry_run=True), 4099, SUPPLY)
    assert any("64x64 tiles, and 3 ranks will be idle" in notice for notice in job.planned.notices)
