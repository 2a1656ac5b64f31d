"""Layout blocks, and params that differ between PEs."""

import numpy as np
import pytest

from mpiwse.csl.errors import CompileError
from tests.csl.programs import MEMCPY, Run, compile_files

WIDTH, HEIGHT = 7, 5
Y, X = np.mgrid[:HEIGHT, :WIDTH]
PLACE = '@set_tile_code(x, y, "pe.csl", .{{ .n = {} }});'


def compiled(layout, declarations="", body="out = n;", size=(WIDTH, HEIGHT), **options):
    files = {
        "layout.csl": f"const W = {size[0]}; const H = {size[1]};\n"
        f'layout {{ @set_rectangle(W, H); @export_name("main", fn() void);\n{layout} }}',
        "pe.csl": f"param n: i32; export var out: i32; {declarations}\n"
        f"fn main() void {{ {body} sys.unblock_cmd_stream(); }}"
        f"{MEMCPY} comptime {{ @export_symbol(main); }}",
    }
    return compile_files(files, **options)


def for_each(statements):
    return f"for (@range(i32, H)) |y| {{ for (@range(i32, W)) |x| {{ {statements} }} }}"


def outputs(program):
    return Run(program).read_all("out", np.int32)[..., 0]


NUMBERED = for_each(PLACE.format("y * W + x"))
LAYOUTS = {
    "independent turns": (for_each(PLACE.format("x * 10 + y")), X * 10 + Y),
    "branches": (
        for_each(f"if (x == 0 or y == H - 1) {{ {PLACE.format('@as(i32, -1)')} }} else {{ {PLACE.format('x % 3')} }}"),
        np.where((X == 0) | (Y == HEIGHT - 1), -1, X % 3),
    ),
    "a running count": (
        "var count: i32 = 0;" + for_each(PLACE.format("count") + "count += x;"),
        np.cumsum(X).reshape(X.shape) - X,
    ),
    "a variable that each turn sets": ("var t: i32;" + for_each("t = x - y;" + PLACE.format("t")), X - Y),
    "a variable that some turns set": (
        "var t: i32 = 0;" + for_each("if (x == 2) t = y + 1;" + PLACE.format("t")),
        Y + (X >= 2),
    ),
    "what an earlier loop left": (
        "var last: i32 = 0; for (@range(i32, 9)) |i| { last = @as(i32, i); }" + for_each(PLACE.format("last + x")),
        8 + X,
    ),
    "a table": (
        "var table: [W]i32; for (@range(i32, W)) |i| table[i] = @as(i32, i * i);" + for_each(PLACE.format("table[x]")),
        X * X,
    ),
    "while loops": (
        f"var y: i32 = 0; var x: i32; while (y < H) : (y += 1) {{ x = 0; while (x < W) {{ {PLACE.format('x * y')} "
        "x += 1; } }",
        X * Y,
    ),
    "a while loop that ends with a variable of its own": (
        f"for (@range(i32, H)) |y| {{ var x: i32 = 0; while (x < W) {{ {PLACE.format('x')} x += 1; "
        "var unused: i32 = 0; unused = 1; } }",
        X,
    ),
    "break and continue": (
        f"for (@range(i32, H)) |y| {{ for (@range(i32, -2, 99, 1)) |x| {{ if (x < 0) continue; if (x == W) break; "
        f"{PLACE.format('x + y')} }} }}",
        X + Y,
    ),
    "triangles": (
        f"for (@range(i32, H)) |y| {{ for (@range(i32, y)) |x| {PLACE.format(1)} "
        f"for (@range(i32, y, W, 1)) |x| {PLACE.format(2)} }}",
        1 + (X >= Y),
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_each_pe_what_turn_by_turn_evaluation_would(name):
    layout, expected = LAYOUTS[name]
    program = compiled(layout)
    assert len(program.images) == 1
    np.testing.assert_array_equal(outputs(program), expected)


N = Y * WIDTH + X
PARITY = "fn parity(k: i32) i32 { if (k % 2 == 0) { return 100; } return k; }"
PROGRAMS = {
    "a first value": ("var first = [2]i32{ 5, n * 2 };", "out = first[1];", N * 2, 1),
    "a statement's branch": ("", "if (n < 3) { out = 1; } else { out = n; }", np.where(N < 3, 1, N), 1),
    "a constant table": ("const table = [3]i32{ 4, 5, 6 };", "out = table[n % 3];", 4 + N % 3, 1),
    "a global's branch": ("const k: i32 = if (n < 3) 7 else n;", "out = k;", np.where(N < 3, 7, N), 1),
    "a comptime call's branches": (PARITY, "out = comptime parity(n);", np.where(N % 2, N, 100), 1),
    "a comptime loop": (
        "fn sum(k: i32) i32 { var s: i32 = 0; for (@range(i32, k % 4)) |i| s += i + k; return s; } const k = sum(n);",
        "out = k;",
        sum((i < N % 4) * (i + N) for i in range(3)),
        1,
    ),
    "the sign of zero": (
        "const zero = @as(comptime_float, n - 1) * 0.0;",
        "out = @bitcast(i32, @as(f32, zero));",
        np.where(N < 1, -(2**31), 0),
        1,
    ),
    "the shape of a DSD": (
        "var a = [6]i32{ 1, 2, 3, 4, 5, 6 };",
        "@mov32(&out, @get_dsd(mem4d_dsd, .{ .tensor_access = |i, j|{2, n % 3 + 1} -> a[3 * i + j] }));",
        4 + N % 3,
        1,
    ),
    "a type": ("var a: [n % 3 + 1]i32;", "out = @as(i32, @element_count(@type_of(a)));", N % 3 + 1, 3),
    "results of two types": (
        "const T = if (n < 9) i8 else i32;",
        "out = @as(T, n + 250);",
        np.where(N < 9, N - 6, N + 250),
        2,
    ),
    "a branch that only some PEs can compile": (
        "",
        "if (n > 0) { out = 70 / n; }",
        70 // np.maximum(N, 1) * (N > 0),
        2,
    ),
    "a guarded global": (
        "const share = 70 / n; const k = if (n > 0) share else -1;",
        "out = k;",
        np.where(N, 70 // np.maximum(N, 1), -1),
        2,
    ),
    "a callee that changes its caller's variable": (
        """fn once(seen: *bool) i32 { if (seen.*) return -1; seen.* = true; return if (n < 9) 1 else 2; }
        fn first() i32 { var seen = false; return once(&seen); }""",
        "out = comptime first();",
        1 + (N >= 9),
        1,
    ),
    "arrays that fit only apart": (
        "var a: [8000]i32; var b: [8000]i32;",
        "if (n < 9) { a[1] = 1; out = a[1]; } else { b[1] = 2; out = b[1]; }",
        1 + (N >= 9),
        2,
    ),
    "a callee that binds a task": (
        """task work() void { out = n; } const id = @get_local_task_id(10);
        fn set_up() void { if (n < 9) { @bind_local_task(work, id); @activate(id); } } comptime { set_up(); }""",
        "out += 1;",
        N * (N < 9) + 1,
        2,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_pes_share_a_variant_unless_they_differ_in_more_than_numbers(name):
    declarations, body, expected, variants = PROGRAMS[name]
    program = compiled(NUMBERED, declarations, body)
    np.testing.assert_array_equal(outputs(program), expected)
    assert len(program.images) == variants


@pytest.mark.long
def test_a_whole_wafer_takes_a_few_steps():
    routes = ".{ .routes = .{ .rx = .{ WEST }, .tx = .{ if (x % 2 == 0) RAMP else EAST } } }"
    layout = for_each(PLACE.format("x + y") + f"@set_color_config(x, y, @get_color(1), {routes});")
    program = compiled(layout, size=(750, 994))
    assert len(program.images) == 1
    image = program.images[0]
    np.testing.assert_array_equal(image.lane_values[image.lane_places[0]], np.add(*np.mgrid[:994, :750]).ravel())
    setups = program.setup_of[program.colors.index(1)]
    assert (setups == np.tile(setups[0, :2], 375)).all()
    assert setups[0, 0] != setups[0, 1]


@pytest.mark.parametrize("fault", ["@comptime_assert(n != 17);", "out = 5 / (n - 17);"])
def test_an_error_names_the_pe_that_has_it(fault):
    with pytest.raises(CompileError, match=r"in the code of PE \(3, 2\), which is placed at layout.csl:3"):
        compiled(NUMBERED, "", fault)


def test_params_and_colours_from_the_command_line():
    source = """param count: u16; param is_on: bool; param scale: f32; param wire: color; param kept = 4;
    layout { @set_rectangle(1, 1); @set_tile_code(0, 0); }
    comptime { @comptime_print(count, is_on, scale, wire, kept); }"""
    params = (("count", 3), ("is_on", 1), ("scale", 2), ("cont", 1))
    program = compile_files({"code.csl": source}, params=params, colors=(("wire", 5),))
    assert program.printed == ["3 true 2.0 5 4"]
    assert program.warnings == ["code.csl has no param 'cont'. Did you mean 'count'?"]


@pytest.mark.parametrize("argument", ["window", ".{ .inner = [1]mem1d_dsd{ window } }", "pointer"])
def test_a_param_that_holds_an_address_in_the_layout_file_is_refused(argument):
    declarations = """var data: [2]f32; fn give() f32 { return 3.0; } const pointer: *const fn() f32 = &give;
      const window = @get_dsd(mem1d_dsd, .{ .base_address = &data, .extent = 2 });"""
    layout = (
        f'{declarations} layout {{ @set_rectangle(1, 1); @set_tile_code(0, 0, "pe.csl", .{{ .p = {argument} }}); }}'
    )
    with pytest.raises(CompileError, match="as a PE's param"):
        compile_files({"layout.csl": layout, "pe.csl": "param p;"})
