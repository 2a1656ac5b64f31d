"""For more seeds: MPIWSE_SEEDS=5000 pytest tests/csl/compiler/test_mutations.py."""

import os
import random
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from mpiwse.common.errors import Error
from mpiwse.common.text import read_text
from mpiwse.csl.compiler import unit
from mpiwse.csl.compiler.driver import compile_program
from mpiwse.csl.device.device import Device
from mpiwse.csl.errors import CompileError
from mpiwse.csl.program import CompileOptions
from tests.csl.compiler.mutations import ODD_DECLARATIONS, mutated, odd_call
from tests.csl.compiler.test_features import CASES, DECLARATIONS
from tests.csl.programs import ARCHITECTURES, MEMCPY

WORKLOADS = {
    "gemv": {"width": 3, "height": 2, "rows": 2, "columns": 3},
    "pipeline": {"workers": 2, "block": 3, "rounds": 2},
    "reduction": {"width": 3, "height": 3, "length": 4},
    "stencil": {"width": 3, "height": 3, "z": 5},
}
ONE_FILE = """layout { @set_rectangle(2, 1); @set_tile_code(0, 0, "pe.csl", .{ .one = 1 });
@set_tile_code(1, 0, "pe.csl", .{ .one = 2 }); @export_name("main", fn() void); }"""
VECTOR = "var a = @zeros([4]f32); const v = @get_dsd(mem1d_dsd, .{ .tensor_access = |i|{4} -> a[i] });"
LIBRARY_USES = {
    "math": ("", "out = m.max(m.abs(out), m.sqrt(2.0)) + m.exp(out) + m.floor(out) + m.pow(out, 2.0) + m.sign(out);"),
    "control": ("", "_ = m.encode_payload(2, .{ m.opcode.NOP, m.opcode.TEARDOWN }, .{ true, false }, true, {});"),
    "simprint": ("", 'm.fmt("{d} {f} {X}", .{ one, out, @as(u32, 9) }); m.print_string("text");'),
    "string": ("", '@comptime_print(m.fmt("{d} {d}", .{ -12, 5 }));'),
    "dsd_ops": (
        "",
        "_ = m.add(f32, f32, v, v, v, .{}); _ = m.fmac(f32, f32, v, v, v, out, .{}); _ = m.neg(f32, v, v, .{});",
    ),
    "malloc": (".buffer_num_words = 20", "m.malloc_f32(3)[1] = 1.0; _ = m.has_enough_words(3); m.free();"),
    "random": ("", "m.set_global_prng_seed(3); out = m.random_f32(0.0, 1.0) + m.random_normal_f32();"),
    "debug": ('.key = "k", .buffer_size = 30', 'm.trace(out); m.trace_string("abc"); m.trace_timestamp();'),
    "complex": ("", "const z = m.get_complex(out, 1.0); _ = m.multiply_complex(z, m.add_complex(z, z));"),
}


@cache
def workload(name):
    return {
        path.name: path.read_text() for path in sorted(Path(__file__).parents[3].glob(f"workloads/csl/{name}/*.csl"))
    }


def with_main(declarations, body):
    ending = f"{MEMCPY} export var out: f32; comptime {{ @export_symbol(main); }}"
    return f"param one: i16; {declarations}\nfn main() void {{ {body} sys.unblock_cmd_stream(); }}\n{ending}"


def damaged_library(generator, patch):
    name, (params, body) = generator.choice(list(LIBRARY_USES.items()))
    text = mutated(generator, read_text(unit.LIBRARY / f"{name}.csl"))
    patch.setattr(unit, "read_text", lambda path: text if path == unit.LIBRARY / f"{name}.csl" else read_text(path))
    declarations = f'{VECTOR} const m = @import_module("<{name}>", .{{ {params} }});'
    return {"layout.csl": ONE_FILE, "pe.csl": with_main(declarations, body)}, ()


def damaged_builtin(generator, _):
    call = odd_call(generator)
    where = generator.choice(("main", "main", "main", "comptime", "comptime", "global", "layout"))
    if where == "layout":
        return {"layout.csl": f"const one = 1; {ODD_DECLARATIONS} {ONE_FILE[:-1]} _ = {call}; }}", "pe.csl": ""}, ()
    ending = {"comptime": f"comptime {{ _ = {call}; }}", "global": f"const result = {call};"}.get(where, "")
    body = {"main": f"const result = {call};", "global": "_ = result;"}.get(where, "")
    return {"layout.csl": ONE_FILE, "pe.csl": with_main(ODD_DECLARATIONS + ending, body)}, ()


def damaged_workload(generator, _):
    name = generator.choice(list(WORKLOADS))
    files, target = dict(workload(name)), generator.choice(list(workload(name)))
    files[target] = mutated(generator, files[target])
    return files, tuple(WORKLOADS[name].items())


def damaged_feature(generator, _):
    declarations, body = DECLARATIONS, generator.choice(list(CASES.values()))[0]
    for _ in range(generator.randint(1, 2)):
        body = mutated(generator, body)
    if generator.random() < 0.3:
        declarations = mutated(generator, declarations)
    call = generator.choice(("probe(one)", "comptime probe(one)"))
    probe = f"{generator.choice(('', 'inline'))} fn probe(one: i16) i64 {{ {body} }}"
    return {"layout.csl": ONE_FILE, "pe.csl": with_main(declarations + probe, f"out = @as(f32, {call});")}, ()


def outcome(files, params, arch):
    try:
        program = compile_program(Path("layout.csl"), CompileOptions(arch=arch, params=params, memcpy=True), files)
    except CompileError as error:
        return "refused" if error.span else pytest.fail(f"this has no place: {error}")
    try:
        device = Device(program, log=lambda line: None, max_cycles=20_000)
        device.start()
        for export in program.exports:
            if export.is_function:
                device.launch(export.name, [2] * len(export.parameters))
        device.stop()
    except Error:
        return "failed"
    return "ran"


@pytest.mark.long
@pytest.mark.parametrize("damage", [damaged_workload, damaged_feature, damaged_library, damaged_builtin])
def test_damaged_source_gives_a_result_or_an_error_of_ours(damage, monkeypatch):
    monkeypatch.setattr(unit, "MOST_STEPS", 5000)
    outcomes = Counter()
    for seed in range(int(os.environ.get("MPIWSE_SEEDS", 40))):
        generator = random.Random(seed)
        with monkeypatch.context() as patch:
            outcomes[outcome(*damage(generator, patch), generator.choice(ARCHITECTURES))] += 1
    assert outcomes["refused"]
    assert outcomes["ran"]


@pytest.mark.long
@pytest.mark.parametrize("damage", [damaged_workload, damaged_library])
def test_the_sources_run_when_they_are_left_whole(damage, monkeypatch):
    monkeypatch.setitem(globals(), "mutated", lambda generator, source: source)
    for seed in range(12):
        assert outcome(*damage(random.Random(seed), monkeypatch), ARCHITECTURES[seed % 2]) == "ran", seed
