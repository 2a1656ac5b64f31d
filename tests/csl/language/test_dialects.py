"""The 1.x dialect, and the spellings from before it."""

import numpy as np
import pytest

from tests.csl.programs import ARCHITECTURES, Run, compile_files, run_body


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
