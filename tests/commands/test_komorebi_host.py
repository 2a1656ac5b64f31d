"""The package that scripts know as `komorebi`. The kernels are Python here, since only the host side is at stake."""

import json
import sys
from fractions import Fraction
from importlib import import_module

import numpy as np
import pytest

import mpiwse.commands as released
from mpiwse.commands.komorebi.modules import MODULES
from mpiwse.csl.sdk import aliases
from mpiwse.tools import doctor
from tests.commands.helpers import on_ranks
from tests.processes import mpiwse


@pytest.fixture
def km(monkeypatch):
    monkeypatch.setattr("sys.meta_path", [aliases._IMPORTER, *sys.meta_path])
    yield import_module("komorebi")
    for name in MODULES:
        sys.modules.pop(name, None)


@pytest.fixture
def session(km):
    with km.Session() as opened:
        yield opened


@pytest.fixture
def program(km):
    return km.Program(
        "tests",
        {
            "echo": lambda cores, word: word,
            "spin": lambda cores, cycles: cores.spend(cycles),
            "stall": lambda cores, rank: cores.stall(cores.rank == rank),
        },
    )


def test_exec_serves_it_before_an_installed_namesake_and_never_recommends_that(tmp_path):
    (tmp_path / "komorebi.py").write_text("raise SystemExit('the unrelated package')")
    code = """
import subprocess, sys
import komorebi as km
print(km.Pattern("AB").word, flush=True)
subprocess.run([sys.executable, "-c", "from komorebi.layout import Group; print(Group(1, 2).indices)"])
from komorebi import islands
"""
    done = mpiwse("exec", "-c", code, env={"PYTHONPATH": ":".join([str(tmp_path), *sys.path])})
    assert done.stdout == "514\nrange(1, 3)\n"
    assert done.stderr.splitlines()[-1].startswith("ModuleNotFoundError: komorebi.islands is not emulated")
    assert "pip" not in done.stderr
    assert "aliases.py" not in done.stderr


def test_every_name_resolves(km):
    for name in MODULES:
        exec(f"from {name} import *", {})
    errors = [name for name in km.__all__ if name not in ("merge", "Session", *km.program.__all__)]
    assert len(errors) == 21
    assert all(issubclass(getattr(km, name), km.KomorebiError) for name in errors)
    assert km.CommandTimeout is released.CommandTimeout is km.errors.CommandTimeout


@pytest.mark.parametrize(
    ("code", "feature"),
    [
        ("program.overlay('a', {})", "Program.overlay: overlays"),
        ("program.slots(2)", "overlays"),
        ("program.dynamic('echo', parts='parts')", "parts=.*overlays"),
        ("run.add('a', {})", "overlays"),
        ("program.thread(cluster=1)", "X280 threads"),
        ("program.ports()", "X280 threads"),
        ("run.submit('echo', cluster=1)", "X280 threads"),
        ("km.Session(cards=[0, 1])", "several cards"),
        ("km.Session(card=0, islands=2)", "islands"),
        ("session.tensor([1], 'uint8', split=0)", "several cards"),
        ("session.load([program, program])", "several programs"),
        ("session.load({program: (0, 8)})", "several programs"),
        ("km.merge(program, program)", "several programs"),
        ("run.chain([])", "chains"),
        ("km.session.compute_config({})", "tt-metal's devices"),
        ("km.handler(print)", "class notation"),
        ("km.engines.stream.Stream().encode()", "as bytes"),
        ("run.upload(b'0', kind='graph')", "as bytes"),
        ("session.tensor(np.ones((32, 64)), 'bfloat16', 'tile', page_tiles=2)", "several tiles"),
        ("session.tensor(np.ones((32, 64)), 'bfloat16', 'tile', transposed_tiles=True)", "transposed tiles"),
        ("run.stop()['x280_cores']", "figure 'x280_cores'"),
    ],
)
def test_what_is_not_emulated_is_refused_by_name(km, session, program, code, feature):
    with pytest.raises(km.ProgramError, match=f"{feature}.* not emulated"):
        eval(code, {"km": km, "np": np, "session": session, "program": program, "run": session.load(program)})


def test_other_names_say_that_they_are_not_emulated(km, session):
    for owner in (km, km.layout, session, session.empty(1, "uint8")):
        with pytest.raises(AttributeError, match=r"komorebi.*\.novelty is not emulated"):
            _ = owner.novelty


@pytest.mark.parametrize(
    "code",
    [
        "km.Session(kernel_bytes=100)",
        "km.Session(channel=1)",
        "km.Session(log='file')",
        "session.load(program, batch=0)",
        "session.load(program, settle_microseconds=-1)",
        "session.load(program, host_depth=48)",
        "km.Program('p', opt={'reader': 'O9'})",
        "km.Program('p', opt={'mover': 'O2'})",
        "km.Program('p', noc={'reader': 1})",
        "km.Program('p', buffers=[km.Buffer(0, 'float16', 64, 1), km.Buffer(1, 'bfloat16', 64, 1)])",
        "km.BufferPair(1, 1, 'uint32', 64, 2)",
        "km.BufferPair(0, 1, 'uint32', 64, (1, 2, 3))",
        "km.Pattern('ABC')",
        "km.Pattern('A' * 25)",
        "km.program.Dynamic(handler=1, counters=3).check(3, 2**32, 4)",
        "km.program.Dynamic(handler=1, max_live=256, queue_messages=128).check(8, 2**32, 4)",
        "km.layout.partition(range(5), 2, 2)",
        "km.formats.tilize(np.ones((32, 40)))",
    ],
)
def test_bad_options_are_refused(km, session, program, code):
    with pytest.raises(ValueError) as caught:  # noqa: PT011
        eval(code, {"km": km, "np": np, "session": session, "program": program})
    assert isinstance(caught.value, km.KomorebiError)


def test_the_options_of_hardware_change_nothing(km):
    def microseconds(opened=(), made=(), loaded=()):
        with km.Session(**dict(opened)) as session:
            run = session.load(km.Program("p", {"spin": lambda cores: cores.spend(900)}, **dict(made)), **dict(loaded))
            return run.wait(run.submit("spin")).us

    lines = []
    assert microseconds() == microseconds(
        {"cards": [1], "pll_mhz": 1000, "kernel_bytes": 2**17, "channel": 0, "log": lines.append},
        {"opt": {"movement": "Os"}, "noc": {"reader": 1, "writer": 0}, "guard": False},
        {"batch": 8, "settle_us": 0, "recover": False},
    )
    assert lines == ["p: loaded on 120 cores of an emulated blackhole"]


def test_patterns_and_pairs(km):
    pattern = km.Pattern("AAAB")
    assert (pattern.word, pattern.define(), str(pattern), pattern.share("A")) == (
        0x804,
        "0x804",
        "AAAB",
        Fraction(3, 4),
    )
    assert [pattern.blocks("B", count) for count in range(9)] == [0, 0, 0, 0, 1, 1, 1, 1, 2]
    assert km.Pattern("B" * 24).word == 0xFFFFFF18
    program = km.Program("p", buffers=[km.BufferPair(0, 1, "uint32", 64, (2, 6)), km.Buffer(16, "uint32", 64, 1)])
    assert [(buffer.index, buffer.pages) for buffer in program.buffers] == [(0, 2), (1, 6), (16, 1)]


def test_reads_give_lists_of_pages_in_faces(km, session):
    values = np.arange(64 * 96, dtype=np.float32).reshape(64, 96) % 251
    tiles, rows = session.tensor(values, "bfloat16", "tile"), session.tensor(values, "float16")
    (pages,) = session.read(tiles)
    faces = [
        values[y + dy :, x + dx :][:16, :16] for y in (0, 32) for x in (0, 32, 64) for dy in (0, 16) for dx in (0, 16)
    ]
    assert np.array_equal(km.formats.bf16_values(pages.view(np.uint16)).ravel(), np.ravel(faces))
    assert np.array_equal(km.formats.tilize(values).ravel(), np.ravel(faces))
    assert np.array_equal(km.formats.untilize(np.array(faces), 64, 96), values)
    assert np.array_equal(km.dram.untilize_bf16(pages, 64, 96), values)
    assert np.array_equal(km.formats.to_bytes(values, "bfloat16", "tile")[0], tiles.read_bytes())
    assert np.array_equal(km.formats.transposed_tiles(values)[32:, 64:], values[32:, 64:].T)
    assert [each.shape for each in session.read(tiles, rows)] == [(6, 2048), (64, 192)]
    assert np.array_equal(session.read(tiles, first=4)[0], pages[4:])
    chunks = list(session.read_chunks(tiles, 4 * 2048 + 1))
    assert [first for first, _ in chunks] == [0, 4]
    assert np.array_equal(np.concatenate([some for _, some in chunks]), pages)
    assert np.array_equal(session.read_tiles_bf16(tiles, 4, 2), [values[32:, 32:64], values[32:, 64:]])
    assert rows.read().dtype == np.float32
    # A tie goes to the even one.
    assert km.formats.bf16_bits([1 + 2**-8, 1 + 3 * 2**-8]).tolist() == [0x3F80, 0x3F82]


@pytest.mark.parametrize(("along", "noc"), [("row", 0), ("row", 1), ("column", 0), ("column", 1)])
def test_the_layout_agrees_with_what_python_kernels_see(km, session, along, noc):
    rect, group, nocs = (4, 1, 5, 3), km.layout.Group(14, 40), session.nocs()
    seen = session.empty((120, 3), "uint32", shard_grid=session.grid)

    def look(cores, address):
        line = cores.broadcast(along, rect, noc=noc)
        sender = np.where(line.member, line.cast(word=cores.core)[1], 0)
        cores.l1(address)[:] = np.stack([sender, *cores.partition(103)], axis=1)

    run = session.load(km.Program("look", {"look": look}))
    run.submit("look", (group.first, group.count), [seen.address], exclusive=True)
    run.stop()
    words = km.layout.broadcast_args(
        nocs.grid, nocs.panels, group, rect, along, noc, nocs.noc0, nocs.noc_xy, (1, 5, 2, 3)
    )
    assert nocs.panels == [(0, 5), (6, 11)]
    for rank, (core, mine) in enumerate(words.items()):
        part = group.partition(range(103), rank)
        sender, second = mine["sender"], 12 * (mine["mc_start"] >> 16) + (mine["mc_start"] & 0xFFFF)
        assert seen.read()[core].tolist() == [sender, part.start, len(part)]
        if sender:
            assert sender + mine["rank"] * (second - sender) == core
            assert mine["receivers"] + 1 == sum(other["sender"] == mine["sender"] for other in words.values())
        else:
            assert mine["rank"] == 0xFF


def test_counters_and_harvested_columns(km):
    tiles = km.layout.counter_tiles(10, 7, 2)
    assert (tiles.workers, tiles.serves) == (range(10, 15), {15: [10, 12, 14], 16: [11, 13]})
    assert km.layout.panels(km.layout.blackhole_noc0_x(0b100)) == [(0, 1), (2, 5), (6, 12)]


def test_the_figures_of_a_run(session, program):
    run = session.load(program, trace=8, depth=3)
    handles = [run.submit("spin", (4 * job, 4), [50_000]) for job in range(4)]
    run.wait(handles)
    queued = run.submit("echo", 2, [7], queued=True, result=True)
    assert (run.group(queued), run.sequence(queued), run.stopped) == ((None, 2), None, False)
    assert run.drain() == 1
    result, states, trace = run.stop(), run.state(), run.trace()
    assert [run.sequence(handle) for handle in (*handles, queued)] == [1, 2, 3, 4, 5]
    assert run.group(queued) == (0, 2)
    # With EXIT.
    assert (result["commands"], result["events"], result["rejected"], result["max_busy"]) == (6, 6, 0, 3)
    assert result["last"] / 50 == pytest.approx(result["modelled"]["microseconds"], abs=0.02)
    assert [(core["completed"], core["runs"]) for core in states[1:17:5]] == [(2, 3), (1, 2), (1, 2), (0, 1)]
    phases = trace.phases(handles[0])
    assert phases["count"] == 4
    assert phases["last_seen"] < 50_000 / 1350 < phases["last_done"] <= phases["leader_sent"]
    # The fourth had to wait for a slot.
    assert trace.lead(handles[0], handles[1]) > 0 > trace.lead(handles[0], handles[3])
    assert trace.phases(99) is None
    assert 0 < run.native_s < run.wait_s
    assert run.submit_s > 0
    untraced = session.load(program)
    untraced.stop()
    assert untraced.trace() is None


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_timeout_can_be_written_as_json(km, program, ranks):
    def script(_):
        with km.Session() as session:
            run = session.load(program, deadline=0.01)
            run.submit("stall", (58, 4), [3])
            run.drain()
            with pytest.raises(km.CommandTimeout) as caught:
                run.stop()
            return json.loads(json.dumps(caught.value.cores)), run.drain_given_up, run.result(), run.state()

    cores, given_up, result, states = on_ranks(ranks, script)
    assert [(core["core"], core["reader"], core["writer"]["where"]) for core in cores] == [(61, None, "stall")]
    assert (given_up, result["error_name"]) == (1, "deadline")
    assert [core["core"] for core in states if core["writer"]] == [61]
    fine, stalled = map(km.errors.describe_core, states[60:62])
    assert fine == "core 60 has given nothing up"
    assert stalled.startswith("core 61 ")
    assert "writer gave up (deadline) in stall" in stalled


def test_forgetting_hides_no_failure(km, session, program):
    run = session.load(program, deadline=0.01)
    handles = [run.submit("echo", (0, 1), [1]), run.submit("stall", (1, 1), [0])]
    run.drain()
    run.forget(handles)
    assert run.event(handles[0]) is None
    with pytest.raises(km.CommandTimeout):
        run.stop()


def test_graphs_and_streams_in_both_spellings(km, session, program):
    graph = km.engines.graph.Graph(deadline_us=1000)
    given, taken = graph.bindings("given"), graph.reg()
    graph.command(program.handler("echo"), (0, 1), args=[given], result=taken)
    run = session.load(program)
    result = run.run_hostfed(graph, {"given": 9})
    assert result.regs[taken.index] == result.registers[taken] == 9
    assert run.wait_engine(run.start(run.upload(graph), {"given": 4}, timeout=1.0)).regs == (4, 4)

    stream = km.engines.stream.Stream(req=2, max_steps=1000)
    stream.jmp(stream.label())
    handle = run.start(run.upload(stream))
    with pytest.raises(km.EngineError) as caught:
        run.wait_engine(handle)
    assert (caught.value.event.reason_name, caught.value.handle) == ("steps", handle)

    slow = km.engines.graph.Graph(req=3)
    slow.command("spin", (0, 1), args=[10**8])
    with pytest.raises(km.WaitTimeout) as caught:
        run.wait_engine(run.start(run.upload(slow)), timeout=1e-4)
    assert isinstance(caught.value, km.EngineTimeout)


def test_constants_are_read_as_the_compiler_reads_them(km, tmp_path):
    header = tmp_path / "shared.h"
    header.write_text("""
#ifndef SHARED_H
#define SHARED_H
#define KM_TEST_ROWS (3u + \\
                      4)  // constexpr uint32_t kHidden = 1;
#define KM_TEST_TWICE(x) (2 * (x))
constexpr uint32_t kMask = 0x1FUL << 4 | 1'000 % 7;
constexpr uint32_t kWords = KM_TEST_ROWS / 2 + km::kBroadcastArgs * sizeof(uint16_t);
enum { kFirst, kFifth = kFirst + 4, kSixth, };
#if 0
constexpr uint32_t kSide = 1;
#else
constexpr uint32_t kSide = 2;
#endif
typedef struct { uint32_t a, b; /* uint32_t c; */ uint32_t d; } words_t;
struct Mixed { uint32_t a; float b; };
#endif
""")
    found = km.abi.constants(header, known=km.abi.headers().constants)
    assert found == {"KM_TEST_ROWS": 7, "kMask": 502, "kWords": 31, "kFirst": 0, "kFifth": 4, "kSixth": 5, "kSide": 2}
    assert km.abi.struct_fields(header, "words_t") == ["a", "b", "d"]
    for name in ("Mixed", "Absent"):
        with pytest.raises(km.abi.HeaderError, match=name):
            km.abi.struct_fields(header, name)


@pytest.mark.parametrize(
    "text",
    [
        "constexpr uint32_t kA = 1 - 2;",
        "constexpr uint32_t kA = 1 << 40;",
        "constexpr uint32_t kA = 010;",
        "constexpr uint32_t kA = kUnknown;",
        "constexpr uint32_t kA = 1 / 0;",
        "enum { kA }; enum { kB, kA };",
        "#ifdef FAST\nconstexpr uint32_t kA = 1;\n#endif",
    ],
)
def test_a_constant_that_is_not_certain_is_refused(km, tmp_path, text):
    (tmp_path / "bad.h").write_text(text)
    with pytest.raises(km.abi.HeaderError, match=r"bad\.h"):
        km.abi.constants(tmp_path / "bad.h")


def test_the_layout_has_every_word_of_our_header(km, session):
    nocs, headers = session.nocs(), km.abi.headers()
    fields = km.abi.struct_fields(headers.device[-1], "BroadcastArgs")
    words = km.layout.broadcast_args(
        nocs.grid, nocs.panels, km.layout.Group(0, 8), (0, 0, 6, 1), "row", 0, nocs.noc0, nocs.noc_xy, (0, 0, 0, 0)
    )
    assert len(fields) == headers["kBroadcastArgs"]
    assert all(core.keys() >= set(fields) for core in words.values())


def test_doctor_does_not_fail_for_want_of_a_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    state, detail = doctor._cpp()
    assert state == "absent"
    assert "install" in detail
