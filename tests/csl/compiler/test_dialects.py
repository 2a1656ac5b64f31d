"""The 1.x dialect, and the spellings from before it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from mpiwse.csl.compiler.driver import compile_program
from mpiwse.csl.errors import CompileError
from tests.csl.library.programs import compile_code, run_program
from tests.csl.programs import ARCHITECTURES, Run, compile_files, compile_row, run_body


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_program_in_the_1x_dialect(arch):
    layout = """
    const memcpy = @import_module("<memcpy/get_params>", .{ .width = 2, .height = 1 });
    layout {
      @set_rectangle(2, 1);
      const common: comptime_struct = .{ .scale = 3 };
      for (@range(i16, 2)) |x|
        @set_tile_code(x, 0, "pe.csl", @concat_structs(common, .{ .memcpy_params = memcpy.get_params(x), .x = x }));
      @export_name("main", fn() void);
    }"""
    pe = """
    param memcpy_params: comptime_struct; param scale: i16; param x: i16;
    const sys = @import_module("<memcpy/memcpy>", memcpy_params);
    var out: i16;
    task helper() void { out = scale * (x + 1); }
    fn main() void { helper(); sys.unblock_cmd_stream(); }
    comptime { @export_symbol(main); }"""
    run = Run(compile_files({"layout.csl": layout, "pe.csl": pe}, arch))
    assert run.read_all("out", np.int16).ravel().tolist() == [3, 6]


def test_colours_as_task_ids_with_memcpy_multi_and_rpc():
    layout = """
    color LAUNCH;
    const memcpy = @import_module("<memcpy_multi/get_params>", .{ .width = 1, .height = 1 });
    layout {
      @set_rectangle(1, 1);
      @set_tile_code(0, 0, "pe.csl", .{ .memcpy_params = memcpy.get_params(0), .LAUNCH = LAUNCH });
      @export_name("main", fn() void);
    }"""
    pe = """
    param memcpy_params: comptime_struct; param LAUNCH: color;
    const sys = @import_module("<memcpy_multi/memcpy>", @concat_structs(memcpy_params, .{ .LAUNCH = LAUNCH }));
    const FINISH: color = @get_color(26);
    const LOOP: color = @get_color(3);
    var out: u16;
    task finish() void { sys.unblock_cmd_stream(); }
    task receive(word: u16) void { out = word + @get_color_id(LAUNCH); @activate(FINISH); }
    fn main() void { @mov16(@get_dsd(fabout_dsd, .{ .fabric_color = LOOP, .extent = 1 }), 100); }
    comptime {
      @bind_task(finish, FINISH);
      @bind_task(receive, LOOP);
      @set_local_color_config(LOOP, .{ .routes = .{ .rx = .{ RAMP }, .tx = .{ RAMP } } });
      @export_symbol(main);
      @rpc(LAUNCH);
    }"""
    run = Run(compile_files({"layout.csl": layout, "pe.csl": pe}, "wse2", colors=(("LAUNCH", 8),)))
    assert run.read("out", np.uint16) == 108


@pytest.mark.parametrize(("marker", "product"), [("", 90000), ("const old: comptime_struct = .{};", 90000 - 65536)])
def test_a_known_integer_is_narrowed_only_in_the_1x_dialect(marker, product):
    run = run_body("out = small * WIDE;", f"{marker} const WIDE: i32 = 300; var small: i16 = 300; var out: i32;")
    assert run.read("out", np.int32) == product


OLD = "const old: comptime_struct = .{};"


def spare_colour(pe):
    """The layout, which names the colour, shows no sign of its age."""
    layout = 'layout { @set_rectangle(1, 1); @set_tile_code(0, 0, "pe.csl", .{ .spare = @get_color(40) }); }'
    code = f"param spare: color; export var out: u16 = @get_int(spare); {pe}"
    return compile_files({"layout.csl": layout, "pe.csl": code}, "wse2")


def test_only_an_old_program_may_name_a_colour_that_cannot_be_routed():
    assert Run(spare_colour(OLD), launch=None).read("out", np.uint16) == 40
    for pe in ("", "comptime { mistake(); }"):
        with pytest.raises(CompileError, match=r"^layout.csl:1:\d+: there is no colour 40"):
            spare_colour(pe)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        ("@set_local_color_config(spare, .{ .routes = .{} });", "colour 40 cannot be routed"),
        ("@initialize_queue(@get_input_queue(2), .{ .color = spare });", "a queue's colour must be from 0 to 23"),
        ("_ = @get_dsd(fabin_dsd, .{ .fabric_color = spare, .extent = 1 });", "a DSD's colour must be from 0 to 23"),
        ("_ = @get_color(64);", "there is no colour 64"),
    ],
)
def test_such_a_colour_carries_no_wavelets(use, message):
    with pytest.raises(CompileError, match=message):
        spare_colour(f"{OLD} comptime {{ {use} }}")


def test_an_absent_stream_is_colour_32_to_a_program_that_names_that_colour():
    code = f"""{OLD} const none = @get_color(32);
      fn run() void {{ out[0] = @as(u16, memcpy_params.MEMCPYH2D_2 == none); sys.unblock_cmd_stream(); }}"""
    arrays = {"out": ("u16", 1)}
    assert run_program(compile_code(code, arrays, arch="wse2"), arrays, {})["out"].item() == 1


def test_collectives_with_four_colours_an_axis_and_a_colour_as_callback():
    code = """param given: comptime_struct;
      const row = @import_module("<collectives_2d/pe>", .{ .dim_params = given.x });
      const summed = @get_color(12);
      task finish() void { sys.unblock_cmd_stream(); }
      fn run() void { row.init(); row.reduce_fadds(0, &own, &sums, 2, summed); }
      comptime { @bind_task(finish, summed); }"""
    setup = 'const collectives = @import_module("<collectives_2d/params>");'
    colours = ", ".join(f"@get_color({number})" for number in range(6, 10))
    params = f".given = collectives.get_params(x, y, .{{ .x_colors = .{{ {colours} }} }})"
    arrays = {"own": ("f32", 2), "sums": ("f32", 2)}
    program = compile_code(code, arrays, width=3, setup=setup, params=params, arch="wse2")
    assert run_program(program, arrays, {"own": [1, 5]})["sums"][0, 0].tolist() == [3, 15]


def test_the_switch_commands_under_their_older_name():
    imports = "".join(
        f'const {name} = @import_module("<{name}/memcpy_switches>");' for name in ("memcpy", "memcpy_multi")
    )
    words = ", ".join(
        f"comptime {name}.ctrl({name}.{command}())"
        for name in ("memcpy", "memcpy_multi")
        for command in ("switch_cmd_11", "teardown_cmd_1")
    )
    out = run_body(f"out = [4]u32{{ {words} }};", f"{imports} var out: [4]u32;").read("out", np.uint32).tolist()
    assert out[2:] == out[:2]
    assert out[3] == 0x09DF9249


def test_values_come_from_json_files_which_the_program_keeps():
    settings = {
        "gain:f32": 2,
        "on:bool": True,
        "title:comptime_string": "été",
        "link:color": 7,
        "inner:comptime_struct": {"steps:[2]i16": [-3, 4], "half:comptime_float": 0.5},
    }
    code = """const given = @import_comptime_value(comptime_struct, "data/settings.json");
      const table = @import_comptime_value([2, 3]u16, "table.json");
      export var out = [6]f32{ given.gain, @as(f32, @strlen(given.title)), @as(f32, @get_int(given.link)),
        @as(f32, given.inner.steps[0]), if (given.on) given.inner.half else 0.0, @as(f32, table[1, 0]) };
      fn main() void { sys.unblock_cmd_stream(); }"""
    program = compile_row(code, files={"data/settings.json": json.dumps(settings), "table.json": "[1, 2, 3, 4, 5, 6]"})
    for each in (program, compile_program(Path(program.layout), program.options, program.sources)):
        assert Run(each).read("out", np.float32).tolist() == [2, 5, 7, -3, 0.5, 4]


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("u8", "[1,\n", "v.json:2:1: this is not JSON"),
        ("u8", "256", "v.json: 256 does not fit in 'u8'"),
        ("u8", "1.5", "expected type 'u8', found 'comptime_float'"),
        ("u8", "null", "expected type 'u8', found null"),
        ("color", "99", "there is no colour 99"),
        ("[2, 2]u8", "[[1, 2], [3, 4]]", "needs a flat list of 4 elements, not of 2"),
        ("[2]u8", "7", "expected type '[2]u8'"),
        ("comptime_struct", '{"n": 1}', "the key 'n' must be a name and a type"),
        ("comptime_struct", '{"n:real": 1}', "the key 'n:real' must be"),
        ("comptime_struct", '{"n:u8": 1, "n:i8": 1}', "name the same field"),
    ],
)
def test_a_json_file_that_does_not_fit_its_type_is_refused(kind, text, message):
    with pytest.raises(CompileError, match=rf"^pe0.csl:1:\d+: .*{re.escape(message)}"):
        compile_row(f'comptime {{ _ = @import_comptime_value({kind}, "v.json"); }}', files={"v.json": text})
