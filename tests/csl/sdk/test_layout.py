"""`SdkLayout`: regions, params, routes, colours and connections."""

import json
import re

import numpy as np
import pytest

from mpiwse import InputError
from mpiwse.csl.folder import load_program
from mpiwse.csl.sdk.enums import BOTTOM, EAST, FP16TYPE, LEFT, NORTH, RAMP, RIGHT, SOUTH, TOP, WEST, WSE2, WSE3
from mpiwse.csl.sdk.layout.geometry import IntRectangle, IntVector
from mpiwse.csl.sdk.layout.layout import SdkLayout
from mpiwse.csl.sdk.layout.paths import End, find_bundle
from mpiwse.csl.sdk.layout.routes import OPPOSITE, STEPS, Color, get_edge_routing
from mpiwse.csl.sdk.layout.source import rectangles
from mpiwse.csl.sdk.platforms import get_simulator
from tests.csl.sdk.layouts import STAGE, floats, memory, position, stage, started

pytestmark = pytest.mark.usefixtures("folder")
TARGETS = pytest.mark.parametrize("target", [WSE2, WSE3])
PARAMS = """
param word: u32;
param short: i16 = 7;
param real: f32 = 0.5;
export var kept_word = word;
export var kept_short = short;
export var kept_real = real;
"""


def box(left, top, right, bottom):
    return IntRectangle(IntVector(left, top), IntVector(right, bottom))


def test_params_reach_their_pes_by_their_bits_and_the_last_one_counts(folder):
    (folder / "params.csl").write_text(PARAMS)
    layout = SdkLayout(get_simulator(target=WSE2))
    region = layout.create_code_region("params.csl", "all", 7, 5)
    region.place(2, 1)
    words, shorts, reals = np.random.default_rng(1).integers(1 << 32, size=(5, 7)), np.full((5, 7), 7), np.zeros((5, 7))
    for y, x in np.ndindex(5, 7):
        region.set_param(IntVector(x, y), "word", words[y, x])
    region.set_param_range(box(2, 1, 5, 3), "short", 0xFFFE)
    region.set_param(IntVector(4, 2), "short", Color("any", 13))
    region.set_param_all("real", 0)
    region.set_param_range(box(6, 0, 7, 5), "real", np.float32(-2.25).view(np.uint32))
    shorts[1:3, 2:5], shorts[2, 4], reals[:, 6] = -2, 13, -2.25
    runner = started(layout)
    for name, dtype, expected in (("word", "u4", words), ("short", "i2", shorts), ("real", "f4", reals)):
        assert np.array_equal(memory(runner, region, f"kept_{name}", dtype)[..., 0], expected)


@TARGETS
def test_painted_routes_with_edges_broadcast_along_each_row(target):
    layout, line = SdkLayout(target), Color("line")
    region, *_ = stage(layout, "rows", (1, 0), 3, size=(4, 2), offset=10)
    edges = [get_edge_routing(LEFT, [position([RAMP], [EAST])]), get_edge_routing(RIGHT, [position([WEST], [RAMP])])]
    onward = position([WEST]).add_output(RAMP).add_output(EAST)
    region.paint_all(line, [onward], edges)
    onward.set_output([NORTH])
    region.set_param_range(box(0, 0, 1, 2), "tx", line)
    region.set_param_range(box(1, 0, 4, 2), "rx", line)
    region.set_symbol_all("data", floats(2, 12), 12, 2)
    runner = started(layout)
    runner.stop()
    first = floats(2, 12)[:, None, :3]
    assert np.array_equal(memory(runner, region), np.concatenate([first, *[first + 20] * 3], axis=1))


def test_a_symbol_is_cut_into_blocks():
    layout = SdkLayout(WSE3)
    region, *_ = stage(layout, "matrix", (2, 1), 6, size=(4, 2))
    matrix = floats(6, 8)
    region.set_symbol_all("data", np.asfortranarray(matrix), 8, 6)
    found = memory(started(layout), region)
    for y, x in np.ndindex(2, 4):
        assert np.array_equal(found[y, x], matrix[3 * y : 3 * y + 3, 2 * x : 2 * x + 2].ravel())


@TARGETS
def test_random_connections_deliver_each_senders_data(target):
    """Twelve pairs on a small field, so that paths cross each other."""
    rng, layout, sinks = np.random.default_rng(int(target)), SdkLayout(target), []
    places = [(1 + 3 * int(n % 5), 1 + 3 * int(n // 5)) for n in rng.permutation(25)]
    for n in range(12):
        out, into = rng.choice([TOP, BOTTOM, LEFT, RIGHT], 2)
        _, _, tx = stage(layout, f"from{n}", places[2 * n], 5, tx=out, offset=n + 1)
        sink, rx, _ = stage(layout, f"to{n}", places[2 * n + 1], 5, rx=into)
        layout.connect(tx, rx)
        sinks.append(sink)
    runner = started(layout)
    assert [memory(runner, sink).ravel().tolist() for sink in sinks] == [[n + 1] * 5 for n in range(12)]


def test_wide_ports_keep_their_lanes_in_order_round_bends_and_through_regions():
    layout, pairs = SdkLayout(WSE3), []
    column, row = (1, 3), (3, 1)
    for n, (start, out, end, into, sizes) in enumerate(
        [
            ((0, 0), RIGHT, (4, 2), LEFT, (column, column)),
            ((0, 10), RIGHT, (3, 6), BOTTOM, (column, row)),
            ((12, 0), BOTTOM, (8, 3), RIGHT, (row, column)),
            ((10, 12), TOP, (14, 7), LEFT, (row, column)),
            ((0, 15), RIGHT, (1, 15), LEFT, (column, column)),
            ((4, 15), RIGHT, (6, 15), LEFT, (column, column)),
        ]
    ):
        source, _, tx = stage(layout, f"from{n}", start, 2, tx=out, size=sizes[0])
        sink, rx, _ = stage(layout, f"to{n}", end, 2, rx=into, size=sizes[1])
        source.set_symbol_all("data", floats(6) + 10 * n, 2 * source.width, source.height)
        layout.connect(tx, rx)
        pairs.append(sink)
    wall, *_ = stage(layout, "wall", (5, 15), 2, size=column)
    wall.paint_all(wall.color("own", 0), [position([WEST], [RAMP])])
    runner = started(layout)
    for n, sink in enumerate(pairs):
        assert np.array_equal(memory(runner, sink).ravel(), floats(6) + 10 * n)


def test_a_chain_of_like_regions_may_share_its_colours_names():
    layout, colors = SdkLayout(WSE2), (Color("in"), Color("out"))
    links = [stage(layout, f"link{n}", (0, 0), 2, TOP, BOTTOM, offset=1, colors=colors) for n in range(4)]
    first, last = stage(layout, "first", (5, 5), 2, tx=BOTTOM), stage(layout, "last", (0, 0), 2, rx=TOP)
    chain = [first, *links, last]
    assert layout.vstack([region for region, _, _ in chain]) == 6
    for n in range(5):
        layout.connect(chain[n][2], chain[n + 1][1])
    assert started(layout).read_symbol(5, 10, "data", "float32").tolist() == [4, 4]


def test_one_name_is_one_colour_in_regions_painted_side_by_side():
    layout = SdkLayout(WSE3)
    left, right = stage(layout, "left", (0, 0), 1, offset=3)[0], stage(layout, "right", (0, 0), 1, size=(2, 1))[0]
    assert layout.hstack([left, right], IntVector(1, 2)) == 3
    right.paint(IntVector(1, 0), right.color("other"), [position([NORTH], [SOUTH])])
    left.paint_all(Color("link"), [position([RAMP], [EAST])])
    right.paint(IntVector(0, 0), Color("link"), [position([WEST], [RAMP])])
    left.set_param_all("tx", Color("link"))
    right.set_param(IntVector(0, 0), "rx", Color("link"))
    assert memory(started(layout), right).ravel().tolist() == [3, 0]


def test_colours_keep_given_values_and_switches_get_colours_that_have_one(folder):
    names = [f"c{n}" for n in range(20)]
    (folder / "colors.csl").write_text(
        "".join(f"param {name}: u16;\n" for name in names) + f"export var all = [20]u16{{ {', '.join(names)} }};"
    )
    layout = SdkLayout(target=WSE3)
    region = layout.create_code_region("colors.csl", "many", 1, 1)
    colors = [region.color(name, 2 if name == "c1" else None) for name in names]
    for color in colors:
        region.set_param_all(color)
    for color in colors[8:]:
        region.paint_all(color, [position([WEST], [RAMP]), position([EAST], [NORTH])])
    numbers = started(layout).read_symbol(0, 0, "all", "uint16").tolist()
    assert len(set(numbers)) == 20
    assert numbers[1] == colors[1].get_value() == 2
    assert set(numbers[8:]) <= {*range(10), 12, 13, 16, 17, 20, 21}
    assert (colors[0].get_global_name(), colors[0].get_local_param_name()) == ("many_c0", "c0")


def test_a_checkerboard_needs_no_line_for_each_pe(folder):
    layout, color = SdkLayout(WSE2), Color("pairs", 4)
    region, *_ = stage(layout, "board", (3, 2), 1, size=(40, 30))
    for y, x in np.ndindex(30, 40):
        is_sender = (x + y) % 2 == 0
        route = (
            position([RAMP], [WEST if y % 2 else EAST]) if is_sender else position([EAST if y % 2 else WEST], [RAMP])
        )
        region.paint(IntVector(x, y), color, [route])
        region.set_param(IntVector(x, y), "tx" if is_sender else "rx", color)
        if is_sender:
            region.set_param(IntVector(x, y), "offset", np.float32(x).view(np.uint32))
            region.paint(IntVector(x, y), Color("sparse", 5), [position([WEST], [RAMP])])
    region.set_symbol_all("data", floats(30, 40), 40, 30)
    expected = floats(30, 40)
    sent = expected + np.arange(40)
    expected[::2, 1::2], expected[1::2, ::2] = sent[::2, ::2], sent[1::2, 1::2]
    assert np.array_equal(memory(started(layout), region)[..., 0], expected)
    assert len((folder / "out/sdk_layout.csl").read_text().splitlines()) < 50
    program = load_program(folder / "out")
    assert np.array_equal(program.setup_of[program.colors.index(5), 2:, 3:] > 0, np.indices((30, 40)).sum(0) % 2 == 0)


def test_libs_the_half_format_and_a_fabric_file(folder):
    (folder / "lib").mkdir()
    (folder / "lib/mine.csl").write_text("const value = 1.5;")
    (folder / "half.csl").write_text('export var half: @fp16() = @import_module("<mine>").value;')
    (folder / "fabric.json").write_text(json.dumps({"arch": "wse3"}))
    layout = SdkLayout("fabric.json", msg_level="ERROR")
    layout.create_code_region("half.csl", "half", 1, 1)
    runner = started(layout, libs=["lib"], f16_type=FP16TYPE.BF16)
    assert runner.read_symbol(0, 0, "half", "uint16") == np.float32(1.5).view(np.uint32) >> 16
    assert load_program(folder / "out").options.arch == "wse3"


def test_rectangles_cover_any_grid_exactly():
    rng = np.random.default_rng(2)
    for _ in range(100):
        grid = rng.integers(3, size=rng.integers(1, 6, 2)).repeat(rng.integers(1, 3), axis=0)
        covered = np.zeros_like(grid)
        for window in rectangles(grid):
            covered[window] += grid[window][0, 0]
        assert np.array_equal(covered, grid)


def test_a_path_is_unbroken_and_as_short_as_a_flood_finds():
    rng, found = np.random.default_rng(3), 0
    for _ in range(200):
        ends = [End(tuple(rng.integers(8, size=2).tolist()), int(rng.integers(4))) for _ in range(2)]
        free = {pe for pe in np.ndindex(8, 8) if rng.random() > 0.2} - {end.pe for end in ends}
        reached, length = {ends[0].outside} & free, 1
        while ends[1].outside not in reached and length < 64:
            reached |= {(x + dx, y + dy) for x, y in reached for dx, dy in STEPS.values()} & free
            length += 1
        path = find_bundle([tuple(ends)], free.__contains__)
        if path != []:
            assert len(path) == length if path else length == 64
        pe, side = ends[0]
        for hop in path or ():
            assert (hop.pe, hop.rx) == (End(pe, side).outside, OPPOSITE[side])
            pe, side = hop.pe, hop.tx
        assert path is None or (End(pe, side).outside, OPPOSITE[side]) == ends[1]
        found += bool(path)
    assert found > 50


class Pair:
    """A source and a sink, each of two PEs, that are not connected yet."""

    def __init__(self):
        self.layout = SdkLayout(WSE2)
        self.source, _, self.tx = stage(self.layout, "source", (0, 0), 4, tx=RIGHT, size=(1, 2))
        self.sink, self.rx, _ = stage(self.layout, "sink", (4, 0), 4, rx=LEFT, size=(1, 2))

    def port(self, edge=LEFT, size=4, color=None, prefix=""):
        return self.sink.create_input_port(color or Color("more"), edge, [position(tx=[RAMP])], size, prefix)

    def outlet(self, edge=RIGHT, color=None):
        return self.source.create_output_port(color or Color("less"), edge, [position([RAMP])], 4)


ROUTE = [position([WEST], [RAMP])]


@pytest.mark.parametrize(
    ("mistake", "phrase"),
    [
        (lambda p: SdkLayout(3), "takes a platform"),
        (lambda p: SdkLayout(STAGE.with_name("..") / "sample.py"), "Pass an SdkTarget"),
        (lambda p: Color("c", 24), "from 0 to 23"),
        (lambda p: p.layout.create_code_region("absent.csl", "more", 1, 1), "there is no file 'absent.csl'"),
        (lambda p: p.layout.create_code_region(STAGE, "sink", 1, 1), "a region 'sink' already"),
        (lambda p: p.layout.create_code_region(STAGE, "more", 1, 10**9), "do not fit"),
        (lambda p: p.sink.place(0, 1), "'source' and 'sink' overlap"),
        (lambda p: p.sink.place(4, 995), "reaches beyond"),
        (lambda p: p.sink.paint(IntVector(1, 0), Color("c"), ROUTE), "(1, 0) is not inside region 'sink'"),
        (lambda p: p.sink.paint((0, 0), Color("c"), ROUTE), "IntVector"),
        (lambda p: p.sink.paint_range(box(0, 1, 1, 3), Color("c"), ROUTE), "just beyond its lower right"),
        (lambda p: p.sink.paint_all(Color("c"), ROUTE * 5), "1 to 4 positions"),
        (lambda p: p.sink.paint_all(Color("c"), ROUTE[0]), "a list of RoutingPosition"),
        (lambda p: p.sink.paint_all(Color("c"), [*ROUTE, position([EAST], [SOUTH])]), "which a WSE-2 cannot"),
        (lambda p: [p.sink.paint_all(Color(name, 3), ROUTE) for name in "ab"], "painted on the same PE"),
        (lambda p: [p.sink.paint_all(Color("c", n), ROUTE) for n in (1, 2)], "has the value 1 already"),
        (lambda p: [p.sink.paint_all(Color(f"c{n}"), ROUTE) for n in range(24)], "no number is left"),
        (lambda p: p.sink.set_param_all("count", -1), "by its bits"),
        (lambda p: p.sink.set_param_all("count", 1 << 16), "does not fit the param 'count'"),
        (lambda p: p.sink.set_symbol_all("data", np.zeros(8), 4, 2), "but is float64"),
        (lambda p: p.sink.set_symbol_all("data", floats(3), 1, 3), "does not divide"),
        (lambda p: p.sink.set_symbol_all("data", floats(10), 5, 2), "gives each PE 20 bytes"),
        (lambda p: p.sink.set_symbol_all("date", floats(8), 4, 2), "Did you mean 'data'"),
        (lambda p: p.sink.create_input_port(Color("c"), TOP, ROUTE, 1), "only set_output"),
        (lambda p: [p.port(), p.port(TOP)], "Give this one a prefix"),
        (lambda p: [p.port(), p.port(TOP, prefix="top")], "different inputs on PE (4, 0)"),
        (lambda p: p.layout.connect(p.rx, p.tx), "tx must be an output port"),
        (lambda p: p.layout.connect(p.tx, Pair().rx), "another layout"),
        (lambda p: p.layout.connect(p.tx, p.port(size=5)), "data_size is 4"),
        (lambda p: p.layout.connect(p.tx, p.port(TOP)), "number of PEs is 2"),
        (lambda p: [p.layout.connect(p.tx, rx) for rx in (p.rx, p.port())], "takes only one"),
        (lambda p: p.layout.connect(p.outlet(LEFT), p.rx), "there is no path"),
        (lambda p: p.layout.connect(p.tx, p.port(RIGHT)), "lanes cannot cross"),
        (lambda p: p.layout.connect(p.outlet(color=Color("a", 1)), p.port(color=Color("b", 2))), "values 1 and 2"),
        (lambda p: p.layout.create_input_stream(p.rx), "a port of one PE"),
        (lambda p: p.layout.create_input_stream(p.port(TOP), IntVector(0, 0)), "a PE that no region has"),
        (lambda p: p.layout.create_input_stream_from_loc(IntVector(2, 0), Color("c")), "where no region is"),
        (lambda p: p.layout.create_output_stream_from_loc(IntVector(0, 0), Color("c")), "Paint it so"),
    ],
)
def test_a_mistake_names_its_fix_and_leaves_no_program(folder, mistake, phrase):
    def build():
        pair = Pair()
        mistake(pair)
        pair.layout.compile("out")

    with pytest.raises(InputError, match=re.escape(phrase)):
        build()
    assert not (folder / "out/bin").exists()
