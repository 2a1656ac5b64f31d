"""C++ kernels of each tier, beside Python kernels or plain numpy, and with groups that span ranks."""

import numpy as np
import pytest

import mpiwse.commands as km
from mpiwse.commands.formats import narrow, widen
from mpiwse.commands.komorebi import abi, layout
from mpiwse.commands.komorebi import session as komorebi
from tests.commands.cpp import IDLE, KERNELS, alike_on_ranks, needs_compiler, with_idle
from tests.commands.helpers import zeros
from tests.processes import ROOT, mpiwse

pytestmark = [needs_compiler, pytest.mark.filterwarnings("error::mpiwse.commands.HazardWarning")]
OPERATIONS = "add subtract multiply rows columns transpose row_sums column_maxima gate scaled_root packed_onto copied"
OPERATIONS += " faces_swapped faces_transposed reciprocal_sums moved"


def load_scalar(session):
    cores = session.grid[0] * session.grid[1]
    log, rows = (session.tensor(zeros(4, cores), "uint32", shard_grid=session.grid) for _ in range(2))
    program = km.Program(
        "scalar",
        with_idle(reader=KERNELS / "scalar/reader.cpp", writer=KERNELS / "scalar/writer.cpp"),
        handlers=KERNELS / "scalar/handlers.h",
        args=lambda core: ([1, 2, 3], [log.address, core], [4]),
        compile_args={"writer": [1000]},
        defines={"FIRST_COUNT": 50},
    )
    return session.load(program), log, rows


@pytest.fixture(scope="module")
def scalar():
    with km.Session() as session:
        yield session, *load_scalar(session)


def test_each_core_has_its_own_l1_statics_and_stack():
    def script():
        with km.Session() as session:
            run, log, rows = load_scalar(session)
            run.wait(run.submit("share", (35, 50), [rows.address, 123]))
            shares = session.read(rows).view(np.uint32).tolist()
            sequences = [run.wait(run.submit("count", (k, 60), [rows.address], result=True)).result for k in (0, 30)]
            figures = run.stop()["modelled"]
            return shares, sequences, rows.read().tolist(), log.read().tolist(), list(run.state()), figures

    shares, sequences, rows, log, states, _ = alike_on_ranks(script, 2, 3)
    parts = np.array_split(np.arange(123), 50)
    assert [row[:3] for row in shares[35:85]] == [[part[0], len(part), 8] for part in parts]
    assert not np.any(shares[:35] + shares[85:])
    assert sequences == [2, 3]
    counts = [(core < 60) + (30 <= core < 90) for core in range(120)]
    assert [row[:2] for row in rows[:90]] == [[count, 50 + count] for count in counts[:90]]
    # Written before the first command and after the last.
    commands = [count + (35 <= core < 85) for core, count in enumerate(counts)]
    assert [row[:2] for row in log] == [[1000 + core, count] for core, count in enumerate(commands)]
    assert [state["commands"] for state in states] == commands


def test_handler_0_blocks_and_graphs_reach_the_kernels(scalar):
    _, run, _, _ = scalar
    assert run.wait(run.submit(0, (3, 2), [40, *[0] * 8, 2], result=True)).result == 42
    words = np.arange(256, dtype=np.uint32) * 7
    assert run.wait(run.submit("block", (0, 1), block=words, result=True)).result == words @ np.arange(1, 257)
    assert run.wait(run.submit("block", (0, 1), result=True)).result == 0
    graph = km.Graph()
    graph.command("hash", group=(7, 1), args=[0], result=graph.register())
    assert run.run_hostfed(graph).registers[0] == 1 + 4 + 8


def test_integers_are_the_cards(scalar):
    result = scalar[1].wait(scalar[1].submit("hash", (0, 1), [255], result=True)).result
    assert result == (255 * 2654435761 % 2**32 >> 8) + 1 + 4 + 8


def test_loops_cost_cycles_and_the_kernels_overlap(scalar):
    session, run, _, _ = scalar

    def cycles(writer_turns, reader_turns):
        event = run.wait(run.submit("spin", (0, 1), [writer_turns, reader_turns]))
        return event.microseconds * session.clock_hz / 1e6

    # The card takes 8 cycles a turn.
    assert 4 < cycles(100_000, 0) / 100_000 < 16
    assert cycles(200_000, 0) / cycles(100_000, 0) == pytest.approx(2, rel=0.02)
    assert cycles(100_000, 100_000) == pytest.approx(max(cycles(100_000, 0), cycles(0, 100_000)), rel=0.01)


def test_a_kernel_sees_anothers_write_at_its_time(scalar):
    session, run, _, rows = scalar
    session.write(rows, np.zeros((120, 16), np.uint8))
    run.wait(run.submit("flag", (0, 1), [rows.address]))
    written, delay = session.read(rows).view(np.int32)[0, :2]
    assert written
    assert abs(delay) < 100


def test_a_poll_ends_with_its_condition_or_its_limit(scalar):
    session, run, _, _ = scalar
    met, cut = (run.wait(run.submit("sleep", (0, 1), [10**8, limit], result=True)).result for limit in (0, 10))
    assert (met, cut) == (0, 2)
    slept = run.wait(run.submit("sleep", (0, 1), [10**8, 0])).microseconds * session.clock_hz / 1e6
    assert slept == pytest.approx(10**8, rel=0.01)


def test_cores_write_to_each_others_l1():
    def script():
        with km.Session() as session:
            run, _, rows = load_scalar(session)
            start = session.microseconds
            total = run.wait(run.submit("ring", (30, 60), [rows.address], exclusive=True, result=True)).result
            took = session.microseconds - start
            # To a core that is in no command.
            run.wait(run.submit("poke", (0, 1), [rows.address + 12, 119, 77]))
            return total, took, session.read(rows).view(np.uint32)[119].tolist()

    total, took, last = alike_on_ranks(script, 3)
    assert (total, last) == (sum(range(30, 90)), [0, 0, 0, 77])
    # 60 hops, and the host's round trip.
    assert took < 131 + 60 * 0.5


@pytest.mark.parametrize("way", ["semaphore", "retried poll", "own loop"])
def test_a_wait_for_another_cores_write_ends_at_its_time(way):
    def script():
        with km.Session() as session:
            run, _, rows = load_scalar(session)
            words = [rows.address, 20 * 1024, ["semaphore", "retried poll", "own loop"].index(way)]
            event = run.wait(run.submit("relay", (58, 4), words, exclusive=True))
            return event.microseconds * session.clock_hz / 1e6, session.read(rows).view(np.uint32)[58:62, 1].tolist()

    cycles, retries = alike_on_ranks(script, *[2] * (way == "retried poll"))
    assert cycles - 3500 == pytest.approx(4 * 20 * 1024, rel=0.03)
    assert retries == pytest.approx([0, 5, 10, 15] if way == "retried poll" else [0] * 4, abs=1)


def test_kernels_share_no_inline_variable_and_no_state_of_the_c_library(scalar):
    session, run, _, rows = scalar
    run.wait(run.submit("own", (0, 3), [rows.address, 7]))
    first, *others = session.read(rows).view(np.uint32)[:3].tolist()
    assert (first[:2], first[3], others) == ([1, 1], 3 + 29, [first] * 2)


def test_the_host_moves_some_pages_of_a_narrow_tensor_in_l1():
    def script():
        with km.Session() as session:
            rows = session.tensor(np.arange(50 * 4).reshape(50, 4), "uint32", shard_grid=(5, 10))
            run, _, _ = load_scalar(session)
            run.wait(run.submit("count", (60, 3), [rows.address]))
            session.write(rows, np.full((13, 16), 1, np.uint8), first=14)
            some = session.read(rows, 20, 12).view(np.uint32).tolist()
            run.stop()
            return some, rows.read().tolist()

    expected = np.arange(50 * 4).reshape(50, 4)
    expected[25:28, :2], expected[14:27] = [1, 51], 0x01010101
    assert alike_on_ranks(script, 3) == (expected[20:32].tolist(), expected.tolist())


def test_a_corner_of_a_wafer_runs_them_too():
    with km.Session(machine="wse3", grid=(20, 30)) as session:
        run, _, rows = load_scalar(session)
        run.wait(run.submit("count", None, [rows.address]))
        assert (session.read(rows).view(np.uint32)[:, :2] == [1, 51]).all()
        with pytest.raises(km.KernelFailed, match=r"only km::l1\(address\) can"):
            run.wait(run.submit("share", None, [rows.address, 5]))


def tiles_program(source, target, through=2, **compute):
    buffers = [km.Buffer(0, source.dtype, source.page_bytes, 4), km.Buffer(16, target.dtype, target.page_bytes, 1)]
    return km.Program(
        "tiles",
        KERNELS / "tiles",
        [*buffers, km.Buffer(1, source.dtype, source.page_bytes, through)],
        compile_args={"reader": source.tensor_args(), "writer": target.tensor_args()},
        compute=compute,
        handlers=KERNELS / "tiles/handlers.h",
    )


def random_tiles(session, count, dtype="bfloat16"):
    return session.tensor(np.random.default_rng(count).normal(size=(count, 32, 32)), dtype, "tile")


def python_sum(cores, source, count, target):
    cores.write(target, cores.rank, cores.sum_tiles(cores.read(source, cores.rank[:, None] * count + np.arange(count))))


def python_product(cores, source, count, target):
    total = None
    for tile in range(0, count, 2):
        total = cores.matmul(*(cores.read(source, cores.rank * count + tile + k) for k in (0, 1)), total)
    cores.write(target, cores.rank, total)


@pytest.mark.parametrize(("has_fp32", "fidelity"), [(False, "LoFi"), (True, "HiFi2"), (True, "HiFi4")])
def test_sums_and_products_are_those_of_python_kernels(has_fp32, fidelity):
    compute = {"fp32_dest_acc_en": has_fp32, "math_fidelity": fidelity}

    def script(in_python=False):
        with km.Session() as session:
            source, target = random_tiles(session, 300), session.empty((50, 32, 32), "bfloat16", "tile")
            python = km.Program("tiles", {"sum": python_sum, "product": python_product}, compute=compute)
            run, results = session.load(python if in_python else tiles_program(source, target, **compute)), []
            for name in ("sum", "product"):
                event = run.wait(run.submit(name, (35, 50), [source.address, 6, target.address]))
                results += session.read(target).tobytes(), event.ticks
            return results

    ours = alike_on_ranks(script, *[3] * (fidelity == "LoFi"))
    assert ours[::2] == script(in_python=True)[::2]
    assert any(ours[0])


def operate(dtype, values, operation, **compute):
    with km.Session() as session:
        source, target = session.tensor(values, dtype, "tile"), session.empty((32, 32), dtype, "tile")
        run = session.load(tiles_program(source, target, **compute))
        results = {}
        for name in operation.split():
            run.wait(
                run.submit("operation", (0, 1), [source.address, 2, target.address, OPERATIONS.split().index(name)])
            )
            results[name] = target._allocation.paging.from_pages(
                target._allocation.paging.from_faces(session.read(target))
            )
        return results


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_tile_operations_agree_with_numpy(dtype):
    def rounded(values):
        return widen(narrow(np.asarray(values, np.float32), dtype)).astype(np.float64)

    # Few bits, so that the matrix unit cuts none.
    a, b = np.random.default_rng(1).integers(-60, 60, (2, 32, 32)) / 16
    b[::16], first, faces = 0.5, np.arange(32) == 0, a.reshape(2, 16, 2, 16)
    expected = {
        "add": a + b,
        "subtract": a - b,
        "multiply": a * b,
        "rows": a + b[:1],
        "columns": a * b[:, :1],
        "transpose": b.T,
        "row_sums": a.sum(1, keepdims=True) / 2 * first,
        "column_maxima": a.max(0) / 2 * first[:, None],
        "scaled_root": 3 * rounded(np.sqrt(abs(a))),
        "packed_onto": 2 * a,
        "copied": a,
        "faces_swapped": faces.swapaxes(0, 2).reshape(32, 32),
        "faces_transposed": faces.swapaxes(1, 3).reshape(32, 32),
        "reciprocal_sums": np.where(first, 1 / rounded(a.sum(1, keepdims=True) / 2), 0),
        "moved": b,
    }
    results = operate(dtype, [a, b], OPERATIONS)
    for name, values in expected.items():
        assert np.array_equal(results[name], rounded(values)), name
    assert np.allclose(results["gate"], a / (1 + np.exp(-a)) * b, rtol=2**-6)
    b[16, 20] = 0
    with pytest.raises(km.KernelFailed, match="scaler needs one value"):
        operate(dtype, [a, b], "row_sums")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("void f(int n) { MATH((n = 1)); PACK(({ ++n; })); }", r"MATH\(\) and PACK\(\) each give `n`"),
        ("void f() { exp_tile_init<true, 0x3F000000>(); }", "exp_tile_init"),
    ],
)
def test_what_would_give_other_values_than_the_card_does_not_compile(tmp_path, text, message):
    (path := tmp_path / "compute.cpp").write_text(f"{text}\nvoid kernel_main() {{}}")
    with km.Session(grid=(1, 1)) as session, pytest.raises(km.ProgramError, match=message):
        session.load(km.Program("refused", with_idle(compute=path)))


def test_a_function_costs_more_than_an_addition():
    with km.Session() as session:
        source, target = random_tiles(session, 128), session.empty((32, 32), "bfloat16", "tile")
        run = session.load(tiles_program(source, target))
        words = [source.address, 128, target.address, OPERATIONS.split().index("gate")]
        # Komorebi's gate example, which also takes silu(a) * b of 64 tiles.
        assert run.wait(run.submit("operation", (0, 1), words)).microseconds == pytest.approx(75.0, rel=0.25)


def test_float32_keeps_its_bits_only_if_it_is_unpacked_whole():
    values = np.random.default_rng(2).normal(size=(2, 32, 32)).astype(np.float32)
    whole = operate("float32", values, "copied", fp32_dest_acc_en=True, unpack_to_dest_mode={0: "UnpackToDestFp32"})
    assert np.array_equal(whole["copied"], values[0])
    cut = operate("float32", values, "copied", fp32_dest_acc_en=True)["copied"]
    assert np.array_equal(cut.view(np.uint32), values[0].view(np.uint32) >> 13 << 13)
    integers = values.view(np.int32)
    assert np.array_equal(operate("int32", integers, "copied")["copied"], integers[0])


def copy(pages, tiles=64, without_barrier=0):
    with km.Session() as session:
        source, target = random_tiles(session, tiles, "float32"), session.empty((tiles, 32, 32), "float32", "tile")
        run = session.load(tiles_program(source, target, pages))
        event = run.wait(run.submit("copy", (0, 1), [source.address, tiles, target.address, without_barrier]))
        return event.microseconds, np.array_equal(session.read(source), session.read(target))


@pytest.mark.parametrize(("pages", "on_the_card"), [(1, 54.6), (2, 32.9), (8, 32.6)])
def test_the_depth_of_a_buffer_matters_as_on_the_card(pages, on_the_card):
    assert copy(pages) == (pytest.approx(on_the_card, rel=0.15), True)


@pytest.mark.parametrize(
    ("which", "text"), [(1, "before a read into them has landed"), (2, "before a write from them")]
)
def test_a_missing_barrier_is_a_hazard(which, text):
    with pytest.warns(km.HazardWarning, match=text):
        _, is_right = copy(1, 4, which)
    assert which == 2 or not is_right


def test_a_transfer_past_the_end_of_its_buffer_is_a_hazard():
    with km.Session() as session:
        source = random_tiles(session, 1, "float32")
        program = tiles_program(source, source)
        program.buffers[-1] = km.Buffer(1, "bfloat16", 2048, 1)
        run = session.load(program)
        with pytest.warns(km.HazardWarning, match="4096 bytes on core 0 that passes the end of buffer 1"):
            run.wait(run.submit("copy", (0, 1), [source.address, 1, source.address]))


def test_a_core_reads_what_it_has_written_to_itself():
    with km.Session() as session:
        source, target = random_tiles(session, 1), session.empty((32, 32), "bfloat16", "tile")
        run = session.load(tiles_program(source, target))
        run.wait(run.submit("within", (0, 1), [source.address, 0, target.address]))
        assert np.array_equal(session.read(target), session.read(source))


def test_cores_share_a_page_by_parts():
    def script():
        with km.Session() as session:
            source, target = random_tiles(session, 2), session.empty((32, 32), "bfloat16", "tile")
            run = session.load(tiles_program(source, target))
            run.wait(run.submit("parts", (45, 30), [source.address, 0, target.address]))
            return [page.reshape(32, 64).tolist() for page in (session.read(source)[1], session.read(target)[0])]

    source, target = alike_on_ranks(script, 2)
    assert target == [*source[:30][::-1], [0] * 64, [0] * 64]


def test_cores_that_race_for_a_page_are_a_hazard():
    with km.Session() as session:
        source = random_tiles(session, 4)
        run = session.load(tiles_program(source, source))
        with pytest.warns(km.HazardWarning, match="writes page 1 of tensor"):
            run.wait(run.submit("sum", (0, 2), [source.address, 2, source.address]))


def test_both_movers_carry_one_stream():
    with km.Session() as session:
        pages = np.arange(8 * 24 * 1024).reshape(8, 24, 1024)
        source, target = session.tensor(pages, "uint32"), session.empty((24, 8, 1024), "uint32")
        buffers = [km.Buffer(half, "uint32", 4096, 16) for half in (0, 1)]
        kernels = {"movement": KERNELS / "movement.cpp", "compute": IDLE}
        run = session.load(km.Program("move", kernels, buffers, compile_args={"movement": source.tensor_args()}))
        both, one = (
            run.wait(run.submit(1, (0, 1), [source.address, target.address, 8, 24, pattern])).microseconds
            for pattern in (0x202, 0x001)
        )
        run.stop()
        assert np.array_equal(target.read(), pages.swapaxes(0, 1))
        assert 1.6 < one / both < 2


def load_channels(session, window=2, line_of=lambda core: [0] * 14):
    source, target = random_tiles(session, 130), session.empty((120, 32, 32), "bfloat16", "tile")
    sizes = {0: 1, 1: 12, 2: window, 3: 1, 16: 1}
    program = km.Program(
        "channels",
        KERNELS / "channels",
        [km.Buffer(index, "bfloat16", 2048, pages) for index, pages in sizes.items()],
        lambda core: (line_of(core), [], [window]),
        {"reader": source.tensor_args(), "writer": target.tensor_args()},
        {"fp32_dest_acc_en": True},
        handlers=KERNELS / "channels/handlers.h",
    )
    return session.load(program, deadline=0.01), source, target


def python_reduce(cores, source, target, form, turns):
    for turn in range(turns):
        total = cores.reduce(cores.read(source, cores.rank + turn), form=form, buffer=1)
        cores.write(target, turn, total, where=cores.leader)


def python_all_reduce(cores, source, target, form, _):
    cores.write(target, cores.rank, cores.all_reduce(cores.read(source, cores.rank), form=form, buffer=1))


def test_reduces_are_those_of_python_kernels():
    def script(in_python=False):
        with km.Session() as session:
            run, source, target = load_channels(session)
            if in_python:
                run.stop()
                kernels = {"reduce": python_reduce, "all_reduce": python_all_reduce}
                run = session.load(km.Program("channels", kernels, [km.Buffer(1, "bfloat16", 2048, 12)]))
            results = []
            for name in ("reduce", "all_reduce"):
                for form, group in [(0, (54, 13)), (1, (3, 101)), (1, (9, 1))]:
                    event = run.wait(run.submit(name, group, [source.address, target.address, form, 3], True))
                    results.append((session.read(target).tobytes(), event.microseconds))
            return results

    (ours, our_times), (python, its_times) = (
        zip(*it, strict=True) for it in (alike_on_ranks(script, 2, 5), script(True))
    )
    assert ours == python
    # A Python kernel's repeated reduce waits for no credits.
    assert our_times[3:] == pytest.approx(its_times[3:], rel=0.25)


@pytest.mark.parametrize("window", [1, 3])
def test_broadcasts_down_each_column(window):
    def line_of(core):
        row, column = divmod(core, 12)
        return [1, 120 << 16, row, 9, column, column | 1 << 16, column | 9 << 16, 0, 2, window, 1, 2**32 - 1, 0, 0]

    def script():
        with km.Session() as session:
            words = session.tensor(zeros(4), "uint32", shard_grid=session.grid)
            run, source, target = load_channels(session, window, line_of)
            # The second starts at the first slot again.
            times = [
                run.wait(run.submit("cast", None, [source.address, target.address, words.address, blocks], True)).ticks
                for blocks in (4, 5)
            ]
            run.stop()
            return source.read().tolist(), target.read().tolist(), words.read()[:, 0].tolist(), times

    source, target, words, _ = alike_on_ranks(script, 3)
    for core in range(120):
        column = core % 12
        total = np.cumsum(np.array(source[column : column + 5], np.float32), 0)[-1]
        assert np.array_equal(target[core], widen(narrow(total, "bfloat16")))
        assert words[core] == np.polyval(column + np.arange(5), 3)


def test_komorebis_figures_count_blocks_and_messages():
    with komorebi.Session() as session:
        words, nocs = session.tensor(zeros(4), "uint32", shard_grid=session.grid), session.nocs()
        arguments = (0, 0, 6, 1), "row", 1, nocs.noc0, nocs.noc_xy, (0, 2, 2, 1)
        lines = layout.broadcast_args(nocs.grid, nocs.panels, layout.Group(0, 6), *arguments)
        fields = abi.struct_fields(abi.headers().device[-1], "BroadcastArgs")
        run, source, target = load_channels(session, 2, lambda core: [lines[core % 6][field] for field in fields])
        run.submit("cast", (0, 6), [source.address, target.address, words.address, 3], exclusive=True)
        run.stop()
        first = [state["broadcasts"][0] for state in run.state()[:7]]
        assert [each["blocks"] for each in first] == [3] * 6 + [0]
        assert first[0]["wait_cycles"] > 0
        assert words.read()[:6, 0].tolist() == [np.polyval([5, 6, 7], 3)] * 6

        program = km.Program("walk", with_idle(compute=KERNELS / "messages.cpp"), handlers=KERNELS / "messages.cpp")
        run = session.load(program.dynamic("walk", "rest"))
        run.submit("walk", (0, 5), [words.address, 2, 4])
        run.stop()
        assert [sum(state["dynamic"][key] for state in run.state()) for key in ("head", "sent")] == [3 * 2 * 6] * 2


def test_an_emit_waits_at_a_core_of_a_later_command():
    def script():
        with km.Session() as session:
            run, source, target = load_channels(session)
            run.submit("send", (0, 30), [source.address, 0, 85, 5], exclusive=True)
            run.submit("receive", (85, 30), [0, target.address, 0, 5], exclusive=True)
            run.stop()
            return np.array_equal(target.read()[:30], source.read()[:30])

    assert alike_on_ranks(script, 3)


def test_mistakes_with_channels_are_named():
    with km.Session() as session:
        run, source, target = load_channels(session)
        addresses = [source.address, target.address]
        for name, group, words, text in [
            ("receive", (5, 1), [0, 2], r"reader gave up \(deadline\) in port 2, wanting 1 at reader.cpp:\d+ \(0 of 1"),
            ("reduce", (0, 14), [0, 1], r"\(bad_item\) in port at reader.cpp:\d+ \(buffer 1 has 12 slots, and 13 are"),
            ("cast", (0, 2), [0, 1], r"\(bad_broadcast\) in broadcastbegin .*words are for group \(0, 0\)"),
        ]:
            with pytest.raises(km.CommandTimeout, match=text):
                run.wait(run.submit(name, group, [*addresses, *words], exclusive=True))
        # The run goes on, with buffers and ports that are clear.
        run.wait(run.submit("reduce", (0, 2), [*addresses, 0, 1], exclusive=True))
        first, second = session.read_bf16(source)[0][:2]
        assert np.array_equal(session.read_bf16(target)[0][0], widen(narrow(first + second, "bfloat16")))
        with pytest.warns(km.HazardWarning, match="without exclusive=True"):
            run.wait(run.submit("send", (0, 1), [*addresses, 9, 0]))
        run.wait(run.submit("send", (1, 1), [*addresses, 8, 0], exclusive=True))
        with pytest.warns(km.HazardWarning, match="before that core has taken the previous turn"):
            run.wait(run.submit("receive", (9, 1), [*addresses, 0, 0], exclusive=True))


def python_walk(cores, address, walks, hops):
    mail, row = cores.messages, cores.l1(address)
    states = cores.rank[:, None] * 100 + np.arange(walks)
    mail.send(0 * states + cores.rank[:, None], np.stack([0 * states, 0 * states + hops, states], -1))
    for packet in mail:
        (_, left, state), rests = packet.words[:, :3].T, packet.handler == mail.handler("rest")
        np.add.at(row[:, 0], packet.lane[~rests], 1)
        np.add.at(row[:, 1], packet.lane[rests], state[rests])
        packet.consume(where=rests)
        state = state * np.uint32(1664525) + np.uint32(1013904223)
        words = np.stack([left, left - 1, state], -1)
        packet.forward((state >> 8) % mail.count, words, where=~rests, handler=np.where(left > 0, 1, 2))
    row[:, 2] = mail.quota


def walk(in_python=False, walks=30, mistake=0, has_bodies=False, group=(20, 82)):
    of_the_runtime = {role: f"src/komorebi_native/kernels/messages/{role}.cpp" for role in ("reader", "writer")}
    kernels = {"walk": python_walk} if in_python else {"compute": KERNELS / "messages.cpp", **of_the_runtime}
    program = km.Program("walk", kernels, handlers=KERNELS / "messages.cpp")
    with km.Session() as session:
        body, rows = (session.tensor(zeros(16), "uint32", shard_grid=session.grid) for _ in range(2))
        run = session.load(program.dynamic("walk", "rest", max_live=2000, body_bytes=64 * has_bodies), deadline=0.01)
        words = [rows.address, walks, 6, mistake, body.address * has_bodies]
        event = run.wait(run.submit("walk", group, words[: 3 if in_python else 5]))
        run.stop()
        return rows.read()[:, :3].tolist(), event.microseconds


def test_messages_are_those_of_a_python_kernel():
    (rows, time), (python_rows, python_time) = alike_on_ranks(walk, 2, 5), walk(in_python=True)
    assert rows == python_rows
    # The quota lets each of 80 ranks start 25 of its 30 walks.
    assert np.sum(rows, 0)[[0, 2]].tolist() == [2000 * 7, 2000]
    assert time == pytest.approx(python_time, rel=0.15)


def test_a_body_travels_with_its_message():
    with_bodies, without = (np.array(walk(walks=3, has_bodies=each, group=(0, 9))[0]) for each in (True, False))
    assert (with_bodies - without)[:, 1].sum() % 2**32 == sum(100 * rank + k for rank in range(7) for k in range(3))


@pytest.mark.parametrize(
    ("mistake", "error", "text"),
    [
        (
            1,
            km.MessagesGaveUp,
            r"\(bad_dest\) in message at messages.cpp:\d+ \(a message is for rank 3, and there are 3",
        ),
        (4, km.MessagesGaveUp, r"returned before next\(\) gave an empty packet"),
        (2, km.MessagesGaveUp, "neither forwarded nor consumed"),
        (3, km.KernelFailed, r"compute kernel, at messages.cpp:\d+: a message gets more than one forward or consume"),
    ],
)
def test_mistakes_with_messages_end_the_run(mistake, error, text):
    with pytest.raises(error, match=text):
        walk(walks=1, mistake=mistake, group=(0, 5))


def test_the_manuals_example_on_real_ranks():
    done = mpiwse("exec", ROOT / "docs/examples/squares/squares.py", ranks=3)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("200 tiles in ")
