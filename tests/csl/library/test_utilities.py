"""The small libraries: printing, strings, types, memory, time, place, directions, payloads and memcpy's names."""

import re

import numpy as np
import pytest

from mpiwse.csl.device.device import Device, Region
from mpiwse.csl.errors import CompileError, Fault
from tests.csl.library.programs import (
    assert_values,
    compile_code,
    evaluate,
    imports,
    on_both_machines,
    run_alone,
    run_program,
)
from tests.csl.programs import compile_files


def test_simprint_formats_lines():
    declarations = (
        imports("simprint") + 'const quiet = @import_module("<simprint>", .{ .enable = false }); var n: u16 = 42;'
    )
    body = r"""
      simprint.fmt("{d} {X} {b} {f} {{x}", .{ n, n, n, @as(f16, 2.5) });
      quiet.fmt("hidden {d}", .{ n });
      simprint.print_u32_hex(0xabc);
      simprint.print_string(" π \x00cut");
      simprint.fmt_no_nl("{d}", .{ @as(u32, 100000) });
      simprint.print_string("\n");
      simprint.fmt_with_coords("here", .{});
      simprint.print_string("never ended");"""
    lines = [re.sub(r"^@\d+ ", "", line) for line in run_alone(declarations, body, {}, offsets=(4, 1))["log"]]
    assert lines == ["42 002A 0000000000101010 2.5 {x}", "00000ABC π 100000", "PE(0,0): here"]


def test_strings_are_built_at_compile_time():
    numbers = (0, 7, -10, 12345678901234567890)
    texts = [f"string.comptime_int_to_string({number})" for number in numbers]
    texts += ['string.fmt("{{{d}}:{d}{d}", .{ -3, 40, 5 })', 'string.fmt("", .{})']
    wanted = [*map(str, numbers), "{-3}:405", ""]
    assert_values(
        imports("string"), {f'comptime ({text} == "{want}")': 1 for text, want in zip(texts, wanted, strict=True)}
    )


def test_types_are_classified_and_measured():
    kinds = [
        "u8",
        "i16",
        "u32",
        "f16",
        "bf16",
        "f32",
        "comptime_int",
        "comptime_float",
        "bool",
        "mem1d_dsd",
        "dsr_dest",
    ]
    members = {
        "is_unsigned_int": "u8 u32",
        "is_signed_int": "i16 comptime_int",
        "is_float16": "f16 bf16",
        "is_float": "f16 bf16 f32 comptime_float",
        "is_enabled_float": "f16 f32",
        "is_signed": "i16 comptime_int f16 bf16 f32 comptime_float",
        "is_numeric": "u8 u32 i16 comptime_int f16 bf16 f32 comptime_float",
        "is_dsd": "mem1d_dsd",
        "is_dsr": "dsr_dest",
    }
    expected = {f"types.{test}({kind})": int(kind in true.split()) for test, true in members.items() for kind in kinds}
    expected |= {
        "types.word_size_of([3]f32)": 6,
        "types.byte_size_of(i64)": 8,
        "types.bit_size_of(u5)": 5,
        "types.min_byte_align_of(u16)": 2,
        "types.min_word_align_of(u16)": 1,
        "types.bits_type_of(f32) == u32": 1,
        "types.has_dsr_type(@get_dsr(dsr_src0, 1))": 1,
        "types.has_dsd_type(out[0])": 0,
    }
    assert_values(imports("types"), expected)


ARENA = 'const arena = @import_module("<malloc>", .{ .buffer_num_words = 10, .asserts_enabled = true });'


def test_allocations_do_not_overlap_and_are_freed_together():
    body = """
      const a = arena.malloc_u16(2);
      const b = arena.malloc_u32(3);
      for (@range(u16, 2)) |i| { a[i] = 1 + i; }
      for (@range(u16, 3)) |i| { b[i] = 100000 + @as(u32, i); }
      out[0] = @as(u32, a[1]);
      out[1] = b[0];
      out[2] = @as(u32, arena.has_enough_words(2));
      out[3] = @as(u32, arena.has_enough_double_words(2));
      arena.free();
      out[4] = @as(u32, arena.malloc(u16, 10)[0]);"""
    assert run_alone(ARENA, body, {"out": ("u32", 5)})["out"].tolist() == [2, 100000, 1, 0, 1]


def test_an_exhausted_arena_asserts():
    with pytest.raises(Fault, match="malloc"):
        run_alone(ARENA, "out[0] = arena.malloc_u16(11)[0];", {"out": ("u16", 1)})


TIMED_WORK = """
  const time = @import_module("<time>");
  const timer = @import_module("<timer>", .{ .timerCount = 2 });
  var filler = @zeros([4000]f32);
  const vector = @get_dsd(mem1d_dsd, .{ .base_address = &filler, .extent = 4000 });
  fn work(times: u16) void { for (@range(u16, times)) |i| { @fmuls(vector, vector, vector); } }"""


def test_timestamps_and_timers_count_cycles():
    body = """
      timer.start(0); work(40); timer.start(1); work(40); timer.stop(1); timer.stop(0);
      timer.elapsed(0, &outer); timer.elapsed(1, &inner);
      time.get_timestamp(&total);
      time.enable_tsc(); time.get_timestamp(&cleared);
      time.disable_tsc(); work(1); time.get_timestamp(&stopped);"""
    names = ("outer", "inner", "total", "cleared", "stopped")
    out = run_alone(TIMED_WORK, body, dict.fromkeys(names, ("u16", 3)))
    outer, inner, total, cleared, stopped = (int(out[name] @ [1, 2**16, 2**32]) for name in names)
    assert inner > 2**16
    assert (outer, total) == pytest.approx((2 * inner, 2 * inner), rel=0.01)
    assert cleared <= stopped < 200


def test_performance_counters_run_with_the_timer_and_are_never_cleared():
    body = """
      work(5); time.get_perf_cntr(&before, 0);
      time.enable_tsc(); work(20); time.reset_tsc_counter(); work(20); time.disable_tsc(); work(50);
      time.get_timestamp(&unit); time.get_perf_cntr(&stopped, 0);
      time.enable_tsc(); work(20); time.enable_tsc(); work(20); time.get_perf_cntr(&running, 1);"""
    names = ("before", "unit", "stopped", "running")
    out = run_alone(TIMED_WORK, body, dict.fromkeys(names, ("u16", 3)))
    before, unit, stopped, running = (int(out[name] @ [1, 2**16, 2**32]) for name in names)
    assert before == 0
    assert unit > 2**16
    assert (stopped, running) == pytest.approx((2 * unit, 4 * unit), rel=0.001)


def test_a_performance_counter_is_warned_of_at_its_line_and_must_exist():
    code = imports("time") + "fn run() void {\ntime.get_perf_cntr(&words, 2); sys.unblock_cmd_stream(); }"
    program = compile_code(code, {"words": ("u16", 3)})
    [warning] = program.warnings
    line = int(re.match(r"pe\.csl:(\d+).*performance counters count is not documented", warning)[1])
    assert "get_perf_cntr" in program.sources["pe.csl"].splitlines()[line - 1]
    with pytest.raises(Fault, match=rf"<time>:\d+ \(called at pe.csl:{line}\): @assert failed"):
        run_program(program, {}, {})


def test_each_pe_knows_its_place():
    code = """const place = @import_module("<layout>");
      const config = @import_module("<tile_config>");
      fn run() void {
        out = [4]u16{ place.get_x_coord(), place.get_y_coord(),
                      config.get_fabric_coord(config.fabric_coord.X), config.get_fabric_coord(config.fabric_coord.Y) };
        sys.unblock_cmd_stream();
      }"""
    arrays = {"out": ("u16", 4)}
    out = run_program(compile_code(code, arrays, width=3, height=2), arrays, {})["out"]
    assert out.tolist() == [[[x, y, x, y] for x in range(3)] for y in range(2)]


def test_directions_turn():
    compass = ["NORTH", "EAST", "SOUTH", "WEST"]
    bits = {"WEST": 1, "EAST": 2, "SOUTH": 4, "NORTH": 8, "RAMP": 16}
    turns = {
        "rotate_clockwise": lambda i: i + 1,
        "rotate_counterclockwise": lambda i: i - 1,
        "flip": lambda i: i + 2,
        "flip_vertical": lambda i: 2 - i,
        "flip_horizontal": lambda i: -i,
    }
    expected = {f"directions.dirToTxBits({side})": bit << 5 for side, bit in bits.items()}
    for name, turn in turns.items():
        moves = {side: compass[turn(i) % 4] for i, side in enumerate(compass)} | {"RAMP": "RAMP"}
        expected |= {f"directions.dirToRxBits(directions.{name}({side}))": bits[moved] for side, moved in moves.items()}
    assert_values(imports("directions"), expected)


def payload(commands, ignored, task=31):
    """The eight fields of three bits start at bit 22, and go on at bit 0."""
    fields = sum(
        (command | flag << 2) << 3 * i for i, (command, flag) in enumerate(zip(commands, ignored, strict=True))
    )
    return (fields & 0xFF) << 22 | fields >> 8 | task << 16


def test_control_payloads_have_the_hardware_layout():
    declarations = (
        imports("control", "memcpy/memcpy_switches") + "const op = control.opcode; const id = @get_control_task_id(40);"
    )
    commands, flags = [1, 2, 3, 0, 3, 1, 2, 3], [1, 0, 1, 1, 0, 0, 1, 0]
    listed = ", ".join(f"@as(op, {command})" for command in commands)
    ignored = ", ".join(str(bool(flag)).lower() for flag in flags)
    expected = {
        "control.encode_control_task_payload(id)": 40 << 16,
        "control.encode_single_payload(op.SWITCH_RST, false, id, 0x1234)": payload([2], [0], 40) | 0x1234,
        "control.encode_single_payload(op.SWITCH_ADV, true, {}, 0)": payload([1] + [0] * 7, [1] * 8),
        f"control.encode_payload(8, [8]op{{ {listed} }}, [8]bool{{ {ignored} }}, true, id)": payload(
            commands, flags, 40
        ),
        "control.encode_payload(1, [1]op{ op.SWITCH_ADV }, [1]bool{ false }, true, {})": payload(
            [1] + [0] * 7, [0] + [1] * 7
        ),
        "control.encode_payload(1, [1]op{ op.SWITCH_ADV }, [1]bool{ true }, false, {})": payload([1], [1]),
        "memcpy_switches.ctrl(memcpy_switches.switch_cmd_11())": payload([1, 1] + [0] * 6, [1] * 8),
        "memcpy_switches.ctrl(memcpy_switches.teardown_cmd_1())": 0x09DF9249,
    }
    assert_values(declarations, expected)


COLORS = ".MEMCPYH2D_3 = @get_color(4), .MEMCPYD2H_2 = @get_color(5)"
AS_COLOR = "sys.{}"
DIALECTS = {
    "numbers": ("memcpy", ".MEMCPYH2D_3 = 4, .MEMCPYD2H_2 = 5", "given", "@get_color(@bitcast(u16, sys.{}))"),
    "colours": ("memcpy", COLORS, "given", AS_COLOR),
    "older name": ("memcpy_multi", COLORS, "@concat_structs(given, .{ .LAUNCH = @get_color(8) })", AS_COLOR),
    "added on the PE": ("memcpy_multi", "", f"@concat_structs(given, .{{ {COLORS} }})", AS_COLOR),
}


@on_both_machines
@pytest.mark.parametrize("dialect", DIALECTS)
def test_streams_in_each_dialect_of_memcpy(dialect, arch):
    library, streams, argument, color = DIALECTS[dialect]
    layout = f"""const memcpy = @import_module("<{library}/get_params>", .{{ .width = 1, .height = 1, {streams} }});
      layout {{ @set_rectangle(1, 1); @set_tile_code(0, 0, "pe.csl", .{{ .given = memcpy.get_params(0) }}); }}"""
    pe = f"""param given: comptime_struct;
      const sys = @import_module("<{library}/memcpy>", {argument});
      const inward = {color.format("MEMCPYH2D_3")};
      const outward = {color.format("MEMCPYD2H_2")};
      const input = @get_input_queue(2);
      const output = @get_output_queue(3);
      task double(value: u32) void {{
        @mov32(@get_dsd(fabout_dsd, .{{ .fabric_color = outward, .output_queue = output, .extent = 1 }}), 2 * value);
      }}
      comptime {{
        @initialize_queue(input, .{{ .color = inward }});
        if (@is_arch("wse3")) @initialize_queue(output, .{{ .color = outward }});
        @bind_data_task(double, @get_data_task_id(if (@is_arch("wse2")) inward else input));
      }}"""
    device = Device(compile_files({"layout.csl": layout, "pe.csl": pe}, arch=arch))
    out = np.zeros((1, 1, 3), np.uint32)
    device.start()
    device.stream_in(4, Region(0, 0, 1, 1), np.array([[[1, 20, 300]]], np.uint32))
    device.stream_out(5, Region(0, 0, 1, 1), out)
    device.close()
    assert out.ravel().tolist() == [2, 40, 600]


def test_the_empty_library_stands_in_for_a_module():
    assert evaluate('const maybe = @import_module(if (true) "<empty>" else "missing.csl");', ["3"]) == [3]


@pytest.mark.parametrize(
    ("library", "body", "message"),
    [
        ("kernels/fft/fft3d", "", "fft3d_layout"),
        ("simprint", 'simprint.fmt("{d} {d}", .{ @as(u16, 1) });', "one argument for each field"),
        ("simprint", 'simprint.fmt("{q}", .{ @as(u16, 1) });', "fields of <simprint>"),
        ("simprint", 'simprint.fmt("{f}", .{ @as(u16, 1) });', "needs a value of type"),
        ("simprint", 'simprint.fmt("open {", .{});', "one letter in braces"),
    ],
)
def test_refusals_name_their_cause(library, body, message):
    with pytest.raises(CompileError, match=message):
        run_alone(imports(library), body, {}, arch="wse3")


@pytest.mark.parametrize(
    ("setup", "free", "reserved", "what"),
    [
        ("@set_local_color_config(@get_color(N), .{ .routes = .{ .rx = .{RAMP}, .tx = .{RAMP} } });", 20, 21, "colour"),
        ("@bind_local_task(idle, @get_local_task_id(N));", 26, 28, "task ID"),
        ("@bind_control_task(idle, @get_control_task_id(N));", 38, 37, "task ID"),
        ("@initialize_queue(@get_input_queue(N), .{ .color = @get_color(0) });", 2, 1, "input queue"),
    ],
)
def test_what_memcpy_keeps_for_itself_is_warned_of(setup, free, reserved, what):
    def warnings(number):
        code = f"const N = {number}; fn run() void {{}} task idle() void {{}} comptime {{ {setup} }}"
        return compile_code(code, {}, arch="wse3", memcpy=True).warnings

    assert warnings(free) == []
    [warning] = warnings(reserved)
    assert f"memcpy uses {what} {reserved}," in warning
