"""What rounds, host calls and loads cost in MPI calls, with ranks as threads. None of it may show in the results."""

import weakref
from functools import cache, reduce
from math import inf
from pathlib import Path

import numpy as np
import pytest

from mpiwse.csl.compiler.driver import compile_program
from mpiwse.csl.core.critical_path import longest, path_of_sortable, sortable
from mpiwse.csl.device import stepper
from mpiwse.csl.device.device import Region
from mpiwse.csl.device.distribution import share_out
from mpiwse.csl.device.driver import LoadSettings
from mpiwse.csl.device.meetings import Meetings
from mpiwse.csl.device.part import DevicePart
from mpiwse.csl.device.tile import LoadedTile
from mpiwse.csl.errors import Fault
from mpiwse.csl.program import CompileOptions
from mpiwse.fabric.tiling import Tiling
from mpiwse.fabric.world import World
from mpiwse.machine import load_machine
from mpiwse.runtime.checkpoints import Saves
from tests.csl.core.bench import build, eastward, main
from tests.csl.core.traffic import Traffic
from tests.csl.programs import MEMCPY, compile_files
from tests.fabric.counting import Counts, assert_no_growth, busiest
from tests.fabric.threads import run_ranks

QUEUES = ("real", "bursts", "elastic")
LENGTH = 64
FAILING = main("send(2, 1); while (true) { idle_turns += 1; }"), *[main("")] * 4, main("@assert(receive(2) == 0);")
BODY = 'if (place.get_x_coord() == 1 and place.get_y_coord() == 1) print.print_string("here\\n");'


@pytest.fixture(autouse=True)
def no_meetings_by_the_clock(monkeypatch):
    monkeypatch.setattr(stepper, "_SECONDS_APART", inf)


@cache
def reduction(width, height):
    params = ("width", width), ("height", height), ("length", LENGTH)
    options = CompileOptions("wse3", params, offsets=(4, 1), memcpy=True, channels=1)
    return compile_program(Path(__file__).parents[3] / "workloads/csl/reduction/layout.csl", options)


def cut(monkeypatch, tiles):
    monkeypatch.setattr(Tiling, "choose", lambda extent, ranks: Tiling(extent, tiles if ranks > 1 else (1, 1)))


def loaded(world, program, queues, **settings):
    settings = LoadSettings(load_machine(program.options.arch), queues, **settings)
    return DevicePart(world, Saves(), settings, None if world.rank else program)


def state_of(part):
    """The tile's own numbers, and this rank's share of the maps of a checkpoint."""
    tables, state = part.snapshot()
    maps = {name: (tables[name].where[:2], list(tables[name].runs)) for name in ("cores", "routes")}
    ledger = state["ledger"]
    return [
        state["tile"],
        ledger["now"],
        ledger["spent"],
        [each["spent"] for each in ledger["launches"].values()],
    ], maps


def assert_same_state(states, alone):
    for numbers, maps in states:
        assert numbers == alone[0]
        for name, (where, runs) in maps.items():
            if runs:
                assert np.concatenate(runs).tobytes() == np.concatenate(alone[1][name][1])[where].tobytes()


def summed(world, program, queues):
    """Gives the counts of a copy, a launch and a copy back, and the state after them."""
    part, region = loaded(world, program, queues), Region(0, 0, program.width, program.height)
    values = np.ones((program.height, program.width, LENGTH), np.float32)
    data = {} if world.rank else {"data": values.view(np.uint32)}
    part.obey("start", "")
    world.counts.clear()
    part.obey("copy", "", "values", region, LENGTH, 4, True, **data)
    part.obey("launch", "", "sum", [])
    part.obey("copy", "", "values", region, LENGTH, 4, False, **data)
    assert world.rank or (values == program.width * program.height).all()
    return world.counts.copy(), part


@pytest.mark.parametrize("queues", QUEUES)
@pytest.mark.parametrize("tiles", [(1, 2), (2, 1)])
def test_a_longer_reduction_takes_no_more_collectives(monkeypatch, tiles, queues):
    cut(monkeypatch, tiles)

    def counts(height):
        program = reduction(3, height)
        return busiest(run_ranks(2, lambda world: summed(world, program, queues)[0]))

    short, long = counts(70), counts(700)
    assert long["collectives"] == short["collectives"] <= 8
    if tiles == (1, 2):
        # Only here does no more cross the edge.
        assert long["sends"] <= 1.5 * short["sends"]


@pytest.mark.parametrize(("queues", "tiles"), [("real", (1, 5)), ("bursts", (2, 3)), ("elastic", (3, 2))])
def test_tiles_that_sleep_through_rounds_end_as_on_one_rank(monkeypatch, queues, tiles):
    monkeypatch.setattr("mpiwse.fabric.tiling._BAND_HEIGHT", 2)
    cut(monkeypatch, tiles)
    program = reduction(3, 70)

    def run(world):
        counts, part = summed(world, program, queues)
        return counts["collectives"], state_of(part)

    ((_, alone),) = run_ranks(1, run)
    collectives, states = zip(*run_ranks(tiles[0] * tiles[1], run, seed=1), strict=True)
    assert_same_state(states, alone)
    assert collectives[0] < alone[0][0]["round"]


@cache
def random_traffic():
    traffic = Traffic(3, 4, 3)
    return traffic, traffic.compile("wse3")


@pytest.mark.parametrize(("queues", "ranks"), [("real", 3), ("bursts", 4), ("elastic", 2), ("bursts", 7)])
def test_races_fall_as_on_one_rank(queues, ranks):
    traffic, program = random_traffic()

    def run(world):
        part = loaded(world, program, queues, seed=ranks)
        for name, data in traffic.inputs.items():
            rows = np.ascontiguousarray(data).view(np.uint8).reshape(3, 4, -1)
            part.obey("copy_symbol", "", name, Region(0, 0, 4, 3), rows.shape[2], data=rows)
        part.obey("start", "")
        part.obey("launch", "", "main", [])
        return state_of(part)

    assert_same_state(run_ranks(ranks, run, seed=ranks), run(World()))


@pytest.mark.parametrize("queues", QUEUES)
def test_a_fault_finds_every_tile_as_on_one_rank(queues):
    """The first PE is busy in a tile of its own when the last one fails."""
    program = _built(*FAILING)

    def run(world):
        part = loaded(world, program, queues)
        part.obey("start", "")
        with pytest.raises(Fault, match=r"PE \(5, 0\)"):
            part.obey("launch", "", "main", [])
        return state_of(part)

    for ranks in (2, 3):
        assert_same_state(run_ranks(ranks, run), run(World()))


@cache
def _built(*codes):
    return build(*codes, layout=eastward(2, last=len(codes) - 1))


@cache
def costs(side):
    """By what is done: the counts of each rank, with 2x2 PEs in each tile."""
    program, region = reduction(2 * side, 2 * side), Region(1, 1, 2, 2)
    orders = {
        "write": ("copy", "", "values", region, LENGTH, 4, True),
        "read": ("copy", "", "values", region, LENGTH, 4, False),
        "launch": ("launch", "", "sum", []),
    }

    def run(world):
        part, found, meet = loaded(world, program, "bursts"), {"round": Counts()}, Meetings.of_all
        part.obey("start", "")

        def counted_meeting(*arguments):
            before, news = world.counts.copy(), meet(meetings, *arguments)
            found["round"] |= world.counts - before
            return news

        meetings = part._driver.stepper._meetings
        meetings.of_all = counted_meeting
        for name, order in orders.items():
            world.counts.clear()
            part.obey(*order, **({} if name == "launch" else {"data": np.zeros((2, 2, LENGTH), np.uint32)}))
            found[name] = world.counts.copy()
        return found

    found = run_ranks(side**2, run)
    return {name: [each[name] for each in found] for name in found[0]}


def test_a_round_costs_one_reduction_and_messages_to_neighbours():
    assert_no_growth(costs(3)["round"], costs(6)["round"])
    most = busiest(costs(6)["round"])
    assert most["collectives"] == 1 <= most["sends"] <= 4


@pytest.mark.parametrize("copy", ["write", "read"])
def test_a_copy_costs_two_reductions_and_reaches_only_its_holders(copy):
    assert_no_growth(costs(3)[copy], costs(6)[copy])
    assert {each["collectives"] for each in costs(6)[copy]} == {2}
    assert [rank for rank, each in enumerate(costs(6)[copy]) if each["calls"] > 2] == [0, 1, 6, 7]


def test_a_launch_that_prints_costs_no_more_on_more_ranks():
    def counts(side):
        code = 'const print = @import_module("<simprint>"); fn main() void {' + BODY + "sys.unblock_cmd_stream(); }"
        tiles = f'for (@range(i16, {side})) |x| for (@range(i16, {side})) |y| @set_tile_code(x, y, "pe.csl");'
        layout = f'layout {{ @set_rectangle({side}, {side}); {tiles} @export_name("main", fn() void); }}'
        code += MEMCPY + 'const place = @import_module("<layout>"); comptime { @export_symbol(main); }'
        program = compile_files({"layout.csl": layout, "pe.csl": code})

        def run(world):
            part, log = loaded(world, program, "elastic"), []
            part.obey("start", "")
            world.counts.clear()
            part.obey("launch", "", "main", [], log=log.append)
            assert [line.split()[1] for line in log] == ([] if world.rank else ["here"])
            return world.counts.copy()

        return run_ranks(side**2, run)

    assert_no_growth(counts(3), many := counts(6))
    assert busiest(many)["collectives"] <= 5


def test_a_rank_gets_only_its_own_part_of_the_program():
    def shares(side):
        program = reduction(8 * side, 8 * side)
        return run_ranks(side**2, lambda world: (share_out(world, None if world.rank else program)[1], world.counts))

    (_, few), (own, many) = (zip(*shares(side), strict=True) for side in (3, 6))
    few, many = busiest(few[1:]), busiest(many[1:])
    assert many["calls"] == few["calls"]
    # The debugger's table is whole. Any map of four times the PEs would add more.
    assert many["bytes_received"] - few["bytes_received"] < 48**2 - 24**2
    assert own[7].setup_of.shape[1] == own[7].lane_values[0].shape[1] == 64


def test_a_rank_gets_only_its_own_images():
    program = _built(*FAILING)
    shares = run_ranks(3, lambda world: share_out(world, None if world.rank else program)[1])
    files = [{program.images[number].file for number in program.image_of[0, x : x + 2]} for x in (0, 2, 4)]
    assert [{image.file for image in share.images} for share in shares] == files


def test_a_loaded_tile_keeps_no_second_copy_of_its_registers_and_routes():
    _, own = share_out(World(), reduction(3, 70))
    copies = [weakref.ref(array) for array in (own.setup_of, *own.lane_values)]
    tile = LoadedTile(own, load_machine("wse3"), "bursts", "fail", 1)
    del own
    assert (tile.count, [copy() is None for copy in copies]) == (210, [True, True])


def test_paths_sort_as_the_longest_is_chosen():
    chance = np.random.default_rng(0)
    # Lengths tie between scales, and within one.
    tops = chance.integers(0, 4, 400) << 9 | chance.choice([0, 64, 128, 256, 511], 400)
    paths = (tops << 45 | chance.integers(0, 1 << 45, 400)).tolist()
    for some in np.reshape(paths, (-1, 4)).tolist():
        assert path_of_sortable(max(map(sortable, some))) == reduce(longest, some)
