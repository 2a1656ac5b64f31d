"""Each case is the body of `fn probe(one: i16) i64`, and must give its value both at compile time and at run time."""

import numpy as np
import pytest

from tests.csl.programs import compile_files, run_body

DECLARATIONS = """
const Point = struct { x: i16, y: i32 };
const Line = struct { ends: [2]Point, is_drawn: bool };
const Suit = enum(i8) { clubs, hearts = 0 - 3, spades, diamonds = 1 };
const Either = union { whole: i32, real: f32 };
const Nibbles = packed struct { low: u4, high: i4, flag: bool, rest: u7 };
const Word = packed union { parts: Nibbles, all: u16 };
const Record = extern struct { tag: i16, weight: f32 };
const SQUARES = squares(6);

fn squares(comptime count: u16) [count]i32 {
  var result: [count]i32;
  for (@range(u16, count)) |i| result[i] = i * i;
  return result;
}
fn Pair(comptime A: type, comptime B: type) type { return struct { first: A, second: B }; }
fn Defaulted(comptime start: i16) type { return struct { x: i16 = start }; }
fn larger(a: anytype, b: @type_of(a)) @type_of(a) { return if (a > b) a else b; }
fn total(comptime T: type, items: [*]const T, count: u16) T {
  var sum: T = 0;
  for (@range(u16, count)) |i| { sum += items[i]; }
  return sum;
}
fn fibonacci(n: i16) i32 { return if (n < 2) n else fibonacci(n - 1) + fibonacci(n - 2); }
fn swap(a: *i16, b: *i16) void { const kept = a.*; a.* = b.*; b.* = kept; }
fn bump(counter: *i16) bool { counter.* += 1; return true; }
fn mirrored(p: Point) Point { return .{ .y = p.x, .x = @as(i16, p.y) }; }
inline fn doubled(n: i16) i16 { return 2 * n; }
noinline fn tripled(n: i16) i16 { return 3 * n; }
fn only_at_compile_time(n: i16) i16 { @comptime_assert(@is_comptime()); return n; }
fn never_used() void { this_is_not_checked(1, 2); }
"""

CASES = {
    "precedence": ("return 2 + 3 * one << 2 | 1;", 21),
    "bitwise operators share a level": ("return one * 4 | 1 & 3;", 1),
    "and binds tighter than a comparison": ("return @as(i64, one & 3 == 1);", 1),
    "literals": ("return 0x1F + 0b101 + 0o17 + 1_000 + 'a' + '\\n' + one;", 31 + 5 + 15 + 1000 + 97 + 10 + 1),
    "division truncates": ("return (-7 * one) / 2 * 10 + (-7 * one) % 2;", -31),
    "odd widths wrap": ("var a = @as(u3, one); a += 7; var b = @as(i4, one); b += 7; return @as(i64, a) + b;", -8),
    "widening": ("const a = @as(u8, one) + 254; const b: i16 = a; const c: i64 = b; return c * c * c * c;", 255**4),
    "narrowing keeps the low bits": ("return @as(i8, one * 200);", -56),
    "shifts": ("return (-16 * one >> 2) + @as(i64, @as(u16, -16 * one) >> 2);", -4 + 0xFFF0 // 4),
    "a shift by the whole width": ("return (one << @as(u16, one * 16)) + (-one >> @as(u16, one * 70));", -1),
    "comptime integers do not overflow": ("return (1 << 200) / (1 << 190) + @as(i64, @as(u100, 1 << 99) >> 98);", 1026),
    "floats truncate": ("return @as(i16, @as(f32, one) * -10.8);", -10),
    "bitcast": ("return @bitcast(u32, @as(f32, one));", 0x3F800000),
    "short circuits": (
        "var n: i16 = 0; _ = one == 0 and bump(&n); _ = one == 1 or bump(&n); _ = one == 1 and bump(&n); return n;",
        1,
    ),
    "a branch that is not taken is not checked": ("if (false and nothing) return missing; return one;", 1),
    "while with a step": (
        "var i = one; var sum: i64 = 0; while (i < 10) : (i += 1) { if (i % 3 == 0) continue; sum += i; } return sum;",
        27,
    ),
    "labelled loops": (
        """var sum: i64 = 0;
        outer: for (@range(i16, one, 9, 1)) |i| {
          for (@range(i16, 9)) |j| { if (j == i) continue :outer; if (i == 5) break :outer; sum += 1; }
        }
        return sum;""",
        10,
    ),
    "a block's value": ("return found: { if (one > 1) break :found 7; break :found @as(i32, one) + 10; };", 11),
    "descending range": ("var n: i64 = 0; for (@range(i16, 5, -2, -3 * one)) |i| n = n * 10 + i; return n;", 519),
    "a range up to its type's limit": ("var n: i64 = 0; for (@range(u8, 250, 255, 4)) |i| n += i; return n;", 504),
    "a long range that is left early": ("for (@range(i32, 1 << 30)) |i| if (i == 5) return i; return 0;", 5),
    "an unsigned range downwards": ("var r = @range(u16, 5, 0, -2); var n: i64 = 0; for (r) |i| n += i; return n;", 9),
    "a range across 2**63": (
        "var n: i64 = 0; for (@range(u64, (1 << 63) - 2, (1 << 63) + 2, 1)) |i| n += 1; return n;",
        4,
    ),
    "a pointer to a constant outlives the block that took it": (
        """var p: *const i16; const k = .{ .a = one + 4 };
        if (one == 1) { p = &k.a; }
        var later = [2]i16{ 9, 9 }; later[one] = 8;
        return p.*;""",
        5,
    ),
    "a range's parts": (
        "const r = @range(i16, one, 9, 2); return @range_start(r) * 100 + @range_stop(r) * 10 + @range_step(r);",
        192,
    ),
    "for with an index": ("var n: i64 = 0; for ([3]i16{ 5, one, 7 }) |item, i| n += @as(i64, item) * i; return n;", 15),
    "a loop's element is a copy": (
        """var points = [1]Point{ .{ .x = one, .y = 0 } };
        for (points) |p| { points[0].x = 9; return p.x; }
        return 0;""",
        1,
    ),
    "inline for": ("var n: i64 = one; inline for (@range(u16, 1, 4, 1)) |i| n += @element_count([i]u8); return n;", 7),
    "a loop over a comptime variable": (
        "comptime var a = [2]i16{ 3, 4 }; a[1] = 5; var n: i64 = one; for (a) |item| n *= item; return n;",
        15,
    ),
    "switch": ("return switch (one + 2) { 0, 1 => 10, 2, 3 => 20, else => 30 };", 20),
    "switch on an enum": (
        "return switch (@as(Suit, one + 1)) { Suit.clubs => 1, Suit.spades => 2, Suit.hearts, Suit.diamonds => 3 };",
        2,
    ),
    "enum values": (
        "return @get_int(Suit.hearts) * (100 * one) + @as(i16, Suit.clubs) + @as(i16, Suit.spades) * one;",
        -298,
    ),
    "arrays are values": ("var a = [2]i16{ one, 2 }; var b = a; b[0] = 5; return a[0] * 10 + b[0];", 15),
    "two dimensions": ("var m = @constants([3, 4]i16, one); m[2, one] = 7; return m[2, 1] + m[1, 2];", 8),
    "a table made at compile time": ("return SQUARES[one + 4];", 25),
    "an array type's shape": (
        "const T = [3, 5]u8; return @dimensions(T)[1] * 1000 + @element_count(T) * 10 + @rank(T);",
        5152,
    ),
    "variables start as zero": ("var a: [3]i32; var p: Point; var n: i16; return a[one] + p.y + n;", 0),
    "nested structs": (
        """var line = Line{ .ends = @constants([2]Point, Point{ .x = 1, .y = 2 }), .is_drawn = true };
        line.ends[one].y += 40;
        return line.ends[0].y + line.ends[1].y;""",
        44,
    ),
    "a struct made from itself": (
        "var p = Point{ .x = one, .y = 5 }; p = .{ .x = @as(i16, p.y), .y = p.x }; p = mirrored(p); return p.y;",
        5,
    ),
    "@field": ('var p = Point{ .x = one, .y = 2 }; @field(p, "y") = 8; return @field(p, "x") + p.y;', 9),
    "@has_field": ('return @as(i64, @has_field(Point, "x")) * 10 + @as(i64, @has_field(.{ .a = one }, "x"));', 10),
    "tuples": ("const t = .{ one, 2.5, .{ 3, 4 } }; return t[0] + t[2][1];", 5),
    "unions": ("var u = Either{ .real = 2.0 }; u = Either{ .whole = one }; u.whole += 4; return u.whole;", 5),
    "packed structs": (
        "var n = Nibbles{ .low = 9, .high = -2, .flag = true, .rest = 0 }; n.rest = @as(u7, one); "
        "return @as(i64, @bitcast(u16, n)) * n.high;",
        0x3E9 * -2,
    ),
    "packed unions": ("var w = Word{ .all = @as(u16, one) * 0x1F3 }; w.parts.low += 1; return w.all;", 0x1F4),
    "extern structs": ("var r = Record{ .tag = one, .weight = 2.5 }; return r.tag + @as(i16, r.weight * 2.0);", 6),
    "generic structs": ("const p = Pair(i16, u8){ .first = one, .second = 7 }; return p.first + p.second;", 8),
    "defaults of a generic struct": (
        "const A = Defaulted(1); const B = Defaulted(2); const a = A{}; const b = B{}; return a.x * 10 + b.x;",
        12,
    ),
    "type identity": (
        """const same = Pair(i16, u8) == Pair(i16, u8) and @is_same_type(@element_type([2]u8), u8);
        return @as(i64, same and Pair(i16, u8) != Pair(u8, u8) and Point != struct { x: i16, y: i32 });""",
        1,
    ),
    "anytype": ("return larger(one, 4) + @as(i16, larger(@as(f32, one), 2.5) * 2.0) + larger(10, 20);", 29),
    "many-item pointers": ("var a = [3]i16{ one, 2, 3 }; return total(i16, &a, 3) + total(i32, &SQUARES, 4);", 20),
    "pointers": ("var a = one; var b = [2]i16{ 5, 6 }; swap(&a, &b[1]); return a * 10 + b[1];", 61),
    "pointers to structs": (
        "var p = Point{ .x = 1, .y = 2 }; const q = &p; q.*.x = 3; q.y = one; return p.x + p.y;",
        4,
    ),
    "recursion": ("return fibonacci(9 + one);", 55),
    "inline arguments stay known": ("return @element_count([doubled(4)]u8) + @as(u32, tripled(one));", 11),
    "@type_of runs nothing": (
        "var n = one; const T = @type_of(only_at_compile_time(n)); return @as(T, 3) + n;",
        4,
    ),
    "strings": (
        'const s = @strcat("a\\x00", @get_string_from_byte(66), "é");'
        "return @strlen(s) * 100 + @as(i16, @get_array(s)[2]);",
        566,
    ),
    "the numbers of IDs": ("return @get_int(@get_color(@as(u16, one) + 4)) + @get_int(@get_local_task_id(20));", 25),
    "peer types": ("const small = @as(u8, one); return if (one == 1) small else @as(i32, -70000);", 1),
    "a comptime_struct takes any shape": (
        """comptime var s: comptime_struct = .{ .a = 1 };
        s = @concat_structs(s, .{ .b = 2 });
        s.a = 30;
        comptime var t = @concat_structs(s, .{});
        t = @concat_structs(t, .{ .c = 400 });
        return t.a + t.b + t.c;""",
        432,
    ),
}


@pytest.fixture(scope="module")
def results():
    """The case with `comptime_struct` is compiled apart, since it selects the 1.x dialect."""
    found = {}
    for is_old in (False, True):
        names = [name for name, (body, _) in CASES.items() if ("comptime_struct" in body) == is_old]
        probes = "\n".join(f"fn probe{i}(one: i16) i64 {{ {CASES[name][0]} }}" for i, name in enumerate(names))
        calls = "".join(f"out[{i}, 0] = comptime probe{i}(1); out[{i}, 1] = probe{i}(1);" for i in range(len(names)))
        run = run_body(calls, f"{DECLARATIONS}{probes}\nvar out: [{len(names)}, 2]i64;")
        found |= dict(zip(names, run.read("out", np.int64).reshape(-1, 2).tolist(), strict=True))
    return found


@pytest.mark.parametrize("name", CASES)
def test_compile_time_and_run_time_agree_with_the_expected_value(results, name):
    assert results[name] == [CASES[name][1]] * 2


def test_pointers_to_functions_and_to_anything():
    declarations = """
    var out: [5]i32;
    fn add(a: i32) i32 { return a + 1; }
    fn negate(a: i32) i32 { return -a; }
    var table = [2]*const fn(i32) i32{ add, &negate };
    var words = [2]u32{ 0x00020001, 0x00040003 };
    var aligned: u8 align(64) = 1;
    """
    body = """
    for (table) |function, i| out[i] = function(41);
    const erased: *anyopaque = &words;
    out[2] = @ptrcast([*]u16, erased)[3];
    out[3] = @bitcast(u16, &words[1]) - @bitcast(u16, &words[0]);
    var local: u8 align(128) = 1;
    out[4] = @bitcast(u16, &aligned) % 64 + @bitcast(u16, &local) % 128;
    """
    assert run_body(body, declarations).read("out", np.int32).tolist() == [42, -41, 4, 4, 0]


def test_each_import_is_a_copy_with_its_own_params():
    files = {
        "lib/counter.csl": """param step: i16; param T: type = i16; var count: T = 0;
        const scale = @import_module("scale.csl");
        fn tick() void { count += step * scale.FACTOR; }
        layout { @comptime_assert(false); }""",
        "lib/scale.csl": "const FACTOR = 10;",
    }
    declarations = """const a = @import_module("lib/counter.csl", .{ .step = 1 });
    const b = @import_module("lib/counter.csl", .{ .step = 2, .T = i32 });
    const alias = a;"""
    run = run_body("a.tick(); alias.tick(); b.tick(); b.count += 100000;", declarations, files=files)
    assert (run.read("a.count", np.int16), run.read("b.count", np.int32)) == (20, 100020)


def test_a_module_that_only_a_function_imports_still_binds_its_tasks():
    worker = """export var done: i16 = 0; const id = @get_local_task_id(12);
    task work() void { done = 7; } comptime { @bind_local_task(work, id); }"""
    declarations = 'fn load() imported_module { return @import_module("worker.csl"); } const worker = load();'
    assert run_body("@activate(worker.id);", declarations, files={"worker.csl": worker}).read("done", np.int16) == 7


def test_extern_finds_what_is_exported():
    other = """export var shared: i16 linkname("tally") = 5; export fn twice(n: i16) i16 { return 2 * n; }
    var hidden: i16 = 100; comptime { @export(&hidden, .{ .name = "shown" }); }"""
    declarations = """const other = @import_module("other.csl");
    extern var tally: i16; extern var shown: i16; extern fn double(i16) i16 linkname("twice");"""
    run = run_body("tally = double(tally) + shown;", declarations, files={"other.csl": other})
    assert run.read("tally", np.int16) == 110


def test_exported_symbols_are_found_by_their_ids():
    declarations = """var scalar: i16 = 9; var data = [2]u16{ 3, 4 }; var pointer: [*]u16 = &data; var out: [3]u16;
    comptime { @export_symbol(scalar); @export_symbol(pointer, "data"); }"""
    body = """out[0] = @as(u16, @get_symbol_value(i16, @get_symbol_id(scalar)));
    out[1] = @get_tensor_ptr(@get_symbol_id(pointer))[1];
    out[2] = @as(u16, @has_exported_tensors());"""
    run = run_body(body, declarations, layout='@export_name("scalar", i16, true); @export_name("data", [*]u16, true);')
    assert run.read("out", np.uint16).tolist() == [9, 4, 1]


def test_configuration_registers_keep_what_comptime_wrote():
    declarations = "var out: u16; comptime { @set_config(0x7e00, 40); @set_config(0x7e01, @get_config(0x7e00) + 1); }"
    body = "@set_config_unchecked(0x7e02, @get_config(0x7e01, .{ 0x7e00, 0x7e0f }) + 1);"
    assert run_body(body + "out = @get_config_unchecked(0x7e02);", declarations).read("out", np.uint16) == 42


def test_comptime_print_and_what_the_program_knows_of_its_target():
    source = """layout { @set_rectangle(2, 1); @set_tile_code(0, 0); @set_tile_code(1, 0); }
    const Level = enum(u16) { low, high };
    comptime {
      @comptime_print(.{ .x = 1, .way = NORTH }, [2]f16{ 0.5, 2.0 }, Level.high, "text", *const [2]i16, true);
      @comptime_print(@get_rectangle().width, @get_rectangle().fabric.height, @is_arch("wse2"), @fp16());
    }"""
    program = compile_files({"code.csl": source}, fabric=(9, 4), fp16="bf16")
    assert program.printed == ["{x = 1, way = NORTH} [0.5, 2.0] high text *const [2]i16 true", "2 4 false bf16"]


@pytest.mark.parametrize(
    ("access", "places"),
    [
        ("mem1d_dsd, .{ .tensor_access = |i|{4} -> a[7 - 2 * i] }", [7, 5, 3, 1]),
        ("mem1d_dsd, .{ .tensor_access = |i|{4} -> a[6 * i / 2] }", [0, 3, 6, 9]),
        ("mem1d_dsd, .{ .tensor_access = |i|{4} -> a[i * two + two] }", [2, 4, 6, 8]),
        ("mem1d_dsd, .{ .base_address = &a[1], .offset = two, .stride = 3, .extent = 4 }", [3, 6, 9, 12]),
        ("mem4d_dsd, .{ .tensor_access = |i, j|{2, 2} -> a[i + 5 * j] }", [0, 5, 1, 6]),
        ("mem4d_dsd, .{ .base_address = &a, .extent = .{ 2, 2 }, .stride = .{ 4, -3 } }", [0, 4, 1, 5]),
    ],
)
def test_a_dsd_visits_the_places_that_it_names(access, places):
    declarations = f"var a = [13]i16{{ {', '.join(map(str, range(13)))} }}; var out: [4]i16; var two: i16 = 2;"
    body = f"@mov16(@get_dsd(mem1d_dsd, .{{ .base_address = &out, .extent = 4 }}), @get_dsd({access}));"
    assert run_body(body, declarations).read("out", np.int16).tolist() == places
