import threading

import numpy as np
import pytest

import mpiwse.commands as km
from tests.commands.helpers import on_cores, silent, zeros

US = 1350


def sleep(cores, microseconds=0, rank=-1):
    cores.spend(microseconds * US, where=(cores.rank == rank) | (rank in (-1, 2**32 - 1)))
    return cores.core


KERNELS = {"sleep": sleep, "stall": lambda cores, rank: cores.stall(cores.rank == rank), "silent": lambda cores: None}


@pytest.fixture
def session():
    with km.Session() as opened:
        yield opened


@pytest.fixture
def run(session):
    return session.load(km.Program("sleepers", KERNELS), trace=2000)


def traced(run):
    run.stop()
    return sorted(run.trace().commands, key=lambda command: command.handle)


def test_the_example_of_the_interface(session):
    program = km.Program("tally")

    @program.kernel("bump")
    def bump(cores, address, amount):
        mine = cores.l1(address)
        mine[:, 0] += amount * cores.rank
        return cores.reduce(mine[:, 0])

    tally = session.tensor(np.zeros((120, 1), np.int32), "int32", shard_grid=session.grid)
    run = session.load(program)
    event = run.wait(run.submit("bump", group=(10, 4), args=[tally.address, 5], result=True, exclusive=True))
    run.stop()
    assert (event.result, tally.read()[13, 0]) == (30, 15)


def test_a_group_wraps_across_rows_and_partitions_its_items():
    def kernel(cores, mine):
        mine[:] = np.stack([cores.core, cores.rank, cores.x, cores.y, cores.leader, *cores.partition(10)], 1)

    rows, event = on_cores(kernel, zeros(7), group=(10, 4))
    assert rows[10:14].tolist() == [
        [10, 0, 10, 0, 1, 0, 3],
        [11, 1, 11, 0, 0, 3, 3],
        [12, 2, 0, 1, 0, 6, 2],
        [13, 3, 1, 1, 0, 8, 2],
    ]
    assert not np.delete(rows, range(10, 14), 0).any()
    assert event[:3] == (1, "done", 10)


def test_the_result_word_is_the_leaders_and_takes_the_place_of_the_time(run):
    asked = [
        run.submit(name, (7, 9), result=wants) for name, wants in (("sleep", True), ("silent", True), ("sleep", False))
    ]
    leaders, unset, timed = run.wait(asked)
    assert (leaders.result, leaders.ticks, unset.result, timed.result) == (7, None, 0, None)
    assert timed.microseconds == timed.ticks / 50 > 1
    with pytest.raises(ValueError, match="waited for already"):
        run.wait(asked[0])


def test_words_are_masked_and_a_block_takes_a7_and_a8(session):
    def kernel(cores, *words):
        return (words[0] + words[8] + cores.block.view(np.uint16).sum() + cores.args[:, 2]).astype(np.int64)

    run = session.load(km.Program("words", {"sum": kernel}, args=lambda core: ([1], [2], [100 * core])))
    block = np.array([1000, 2000, 3000], np.uint16)
    assert run.wait(run.submit("sum", (3, 2), [-1], result=True, block=block)).result == -1 + 6 + 6000 + 300


def test_disjoint_groups_overlap_in_time_and_the_slowest_core_sets_it(run):
    for group, args in (((0, 60), [100, 59]), ((60, 60), [100]), ((59, 2), [10])):
        run.submit("sleep", group, args)
    left, right, across = traced(run)
    assert max(left.acknowledged, right.acknowledged) < 105
    assert run.trace().lead(1, 2) > 95
    assert across.issued < 5
    assert across.first_taken > 100
    assert run.trace().phases(1)["completed"] == pytest.approx(101, abs=0.5)


@pytest.mark.parametrize("depth", [1, 3, 64])
def test_depth_bounds_the_commands_in_flight_and_each_takes_the_lowest_slot(session, depth):
    run = session.load(km.Program("sleepers", KERNELS), depth, trace=100)
    assert run.submit_many("sleep", range(100), 1, [[200]] * 100) == range(1, 101)
    commands = traced(run)
    assert max(sum(c.issued <= each.issued < c.acknowledged for c in commands) for each in commands) == depth
    assert [command.slot for command in commands[:depth]] == list(range(depth))
    assert [command.sequence for command in commands] == list(range(1, 101))


def test_an_exclusive_command_holds_those_behind_it_but_not_those_after_its_issue(run):
    run.submit("sleep", (0, 2), [50])
    run.submit("sleep", (1, 2), [50], exclusive=True)
    run.submit("sleep", (100, 1))
    run.submit("sleep", (1, 1))
    first, exclusive, far, overlapping = traced(run)
    assert first.acknowledged <= exclusive.issued < far.issued < overlapping.issued < exclusive.completed


def test_queued_jobs_take_the_lowest_room_and_small_ones_overtake(run):
    run.submit("sleep", (10, 100), [50])
    handles = [run.submit("sleep", count, [20], queued=True) for count in (11, 6, 5, 4)]
    after = run.submit("sleep", (119, 1), exclusive=True)
    assert [event.auxiliary for event in run.wait(handles)] == [0, 0, 110, 6]
    commands = traced(run)
    assert commands[after - 1].issued > commands[1].issued > commands[0].completed > commands[4].issued


def test_the_65th_waiting_job_is_rejected_and_the_run_goes_on(run):
    run.submit("sleep", args=[100])
    handles = [run.submit("sleep", 1, queued=True) for _ in range(65)]
    with pytest.raises(km.CommandRejected) as refusal:
        run.wait(handles)
    assert (refusal.value.handle, refusal.value.reason, refusal.value.reason_name) == (66, 9, "queue")
    assert {event.kind for event in run.wait(handles[:64])} == {"done"}


def test_a_large_job_is_overtaken_1024_times_at_most_and_only_16_jobs_are_tried(session):
    run = session.load(km.Program("sleepers", KERNELS), trace=2000)
    stream = km.Stream()
    count = stream.register()
    stream.submit("sleep", (119, 1), [20000])
    stream.enqueue("silent", 120)
    top = stream.label()
    stream.enqueue("sleep", 1)
    stream.addi(count, count, 1)
    stream.jlt(count, stream.const(1100), top)
    stream.halt(count)
    run.wait_engine(run.start(run.upload(stream)))
    run.submit("sleep", (119, 1), [100])
    for count in [120] * 16 + [1]:
        run.submit("silent", count, queued=True)
    run.stop()
    sizes = [command.group[1] for command in run.trace().commands]
    assert sizes.index(120) == 1 + 1024
    assert sizes[1103] == 120


def test_the_hosts_timeout_leaves_the_command_running(session, run):
    slow, quick = run.submit("sleep", (0, 1), [5000]), run.submit("sleep", (1, 1))
    assert run.event(quick) is None
    with pytest.raises(km.WaitTimeout) as timeout:
        run.wait([quick, slow], timeout=0.001)
    assert timeout.value.pending == [slow]
    assert [core["busy"] for core in run.inspect((0, 2))] == [True, False]
    assert run.wait_any([slow, quick]).handle == quick
    assert run.drain() == 1
    assert run.event(slow).microseconds == pytest.approx(5002, abs=1)
    assert session.microseconds == pytest.approx(5133, abs=1)


def test_a_missed_deadline_names_the_cores_and_the_run_goes_on(session):
    run = session.load(km.Program("sleepers", KERNELS), deadline=0.001)
    run.submit("silent", (0, 1))
    with pytest.raises(km.CommandTimeout) as timeout:
        run.wait(run.submit("stall", (4, 8), [2]))
    error = timeout.value
    assert (error.handle, error.slot, error.sequence, error.group, error.given_up) == (2, 1, 2, (4, 8), True)
    assert str(error).startswith(
        "command 2 timed out: slot 1, sequence 2, group first 4 count 8; "
        "not reported: core 6 writer gave up (deadline) in stall"
    )
    assert run.wait(run.submit("sleep", (4, 8), [990])).kind == "done"
    run.submit("sleep", (4, 1), [600])
    with pytest.raises(km.CommandTimeout) as timeout:
        run.wait(run.submit("sleep", (4, 2), [600]))
    assert silent(timeout) == {4: ("deadline", "compute")}
    with pytest.raises(km.KomorebiError, match=r"after run\.stop"):
        run.state()
    assert run.stop()["timeouts"] == 2
    assert [(core["commands"], core["where"]) for core in run.state()[3:7]] == [
        (0, None),
        (3, "compute"),
        (3, None),
        (1, "stall"),
    ]
    with pytest.raises(km.CommandRejected, match=r"reason 4 \(exited\)"):
        run.submit("nop")


def test_a_core_that_has_given_up_changes_nothing_more(session):
    rows, pages = session.empty((120, 2), "int32", shard_grid=session.grid), session.empty((120, 1), "int32")

    def kernel(cores):
        cores.l1(rows.address)[:, 0] = 1
        cores.stall(cores.rank == 1)
        cores.l1(rows.address)[:, 1] = 2
        cores.write(pages.address, cores.core, 3)

    run = session.load(km.Program("stall", {"stall": kernel}))
    run.submit("stall", (0, 3))
    with pytest.raises(km.CommandTimeout, match="command 1 timed out"):
        run.stop()
    assert np.hstack([rows.read(), pages.read()])[:3].tolist() == [[1, 2, 3], [1, 0, 0], [1, 2, 3]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.submit("sleep", (100, 30)), r"^group \(100, 30\) is not inside 120 cores$"),
        (lambda run: run.submit("sleep", (5, 0)), "not inside"),
        (lambda run: run.submit("sleep", (-1, 2)), "not inside"),
        (lambda run: run.submit("sleep", 5), r"a group is \(first, count\)"),
        (lambda run: run.submit("sleep", 121, queued=True), "1 to 120 cores"),
        (lambda run: run.submit("sleep", 4, queued=True, exclusive=True), "cannot be exclusive"),
        (lambda run: run.submit("slep"), "Did you mean 'sleep'"),
        (lambda run: run.submit(240), "from 0 to 239"),
        (lambda run: run.submit(9), "had no kernel"),
        (lambda run: run.submit(km.Program("other", {"mine": sleep}).handler("mine")), "is of program 'other'"),
        (lambda run: run.submit("nop", args=range(11)), "10 argument words"),
        (lambda run: run.submit("sleep", args=[1, 2, 3]), "takes 2 argument words"),
        (lambda run: run.submit("sleep", args=[2**32]), "4,294,967,295"),
        (lambda run: run.submit("sleep", args=[-(2**31) - 1]), "-2,147,483,648"),
        (lambda run: run.submit("sleep", args=[1.5]), "float's bits"),
        (lambda run: run.submit("nop", block=bytes(1025)), "from 1 to 1,024"),
        (lambda run: run.submit("nop", block=b""), "from 1 to 1,024"),
        (lambda run: run.submit("nop", args=range(8), block=b"x"), "leaves 7"),
        (lambda run: run.submit_many("nop", [0, 119], 2), "not inside"),
        (lambda run: run.submit_many("nop", [0, 1], [1, 1, 1]), "as long as each other"),
        (lambda run: run.wait(7), "never given out"),
        (lambda run: run.drain(float("nan")), "timeout must be"),
    ],
)
def test_bad_commands_are_refused_before_any_is_queued(run, call, message):
    with pytest.raises(ValueError, match=message):
        call(run)
    assert run.stop()["commands"] == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: km.Program("p", "kernels/"), "kernels is a folder with reader.cpp"),
        (lambda: km.Program("p", depth=65), "from 1 to 64"),
        (lambda: km.Program("p", handlers={"a": 240}), "from 1 to 239"),
        (lambda: km.Program("p", handlers={"a": 3, "b": 3}), "both have the number 3"),
        (lambda: km.Program("p", {"a": lambda: None}), "must take the cores"),
        (lambda: km.Program("p", {f"k{n}": sleep for n in range(240)}), "from 1 to 239"),
        (lambda: km.Program("p", buffers=[km.Buffer(29, "int32", 4, 1)]), "from 0 to 28"),
        (lambda: km.Program("p", buffers=[km.Buffer(2, "int32", 4, 1)] * 2), "same index"),
        (lambda: km.Program("p", compute={"fp32_dest_acc": True}), "Did you mean 'fp32_dest_acc_en'"),
        (lambda: km.Program("p", {"a": lambda cores, lock=threading.Lock(): None}), "cannot be copied"),  # noqa: B008
    ],
)
def test_bad_programs_are_refused(session, make, message):
    with pytest.raises(km.ProgramError, match=message):
        session.load(make())


def test_handlers_come_from_a_header_however_it_is_saved(tmp_path):
    text = "// kHandlerOld = 9;\r\nconstexpr uint32_t kHandlerBigStep = 0x10u; /* kHandlerX = 2; */\r\n"
    text += "enum { kHandlerMap=3 };"
    (path := tmp_path / "h.h").write_bytes(text.encode("utf-16"))
    program = km.Program("p", {"extra": sleep}, handlers=path)
    assert program.handlers == {"big_step": 16, "map": 3, "extra": 1}
    assert program.handler("big_step") == 16


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda cores, l1, dram: cores.read(dram, cores.rank), "core 8 asks for page 8 of tensor 'd', which has 8"),
        (lambda cores, l1, dram: cores.read(dram, -1), "page -1"),
        (lambda cores, l1, dram: cores.read(l1, 0), "is in L1, not in DRAM"),
        (lambda cores, l1, dram: cores.l1(dram), "is in DRAM, not in L1"),
        (lambda cores, l1, dram: cores.l1(l1 + 2), "middle of a word"),
        (lambda cores, l1, dram: cores.write(dram, 0, np.ones(4)), "take values of shape"),
        (lambda cores, l1, dram: cores.read(dram, 0, where=cores.rank), "where must be a boolean"),
        (lambda cores, l1, dram: cores.spend(-1), "cycles must be"),
        (lambda cores, l1, dram: cores.rank / 2, "a result word is a whole number"),
        (lambda cores, l1, dram: cores.messages, r"program.dynamic\('bad'\)"),
        (lambda cores, l1, dram: exit(3), "SystemExit"),
    ],
)
def test_a_kernels_fault_ends_the_run_with_its_cores(session, kernel, message):
    tensors = session.empty((120, 4), "int32", shard_grid=session.grid), session.empty((8, 4), "int32", name="d")
    run = session.load(km.Program("bad", {"bad": kernel}))
    with pytest.raises(km.KernelFailed, match=message) as failure:
        run.wait(run.submit("bad", (0, 20), [tensor.address for tensor in tensors], result=True))
    assert list(failure.value.cores) == list(range(20))
    assert run.result()["error_name"] == "trap"


def write_pages(cores, address, first, turns=1):
    for _ in range(turns):
        cores.write(address, first + cores.rank, 1)


def read_pages(cores, address, first):
    cores.read(address, first + cores.rank)


@pytest.mark.parametrize(
    ("earlier", "later", "options", "report"),
    [
        (
            "write",
            ("write", (8, 4), 2),
            {},
            r"\(command 2\) writes page 2 .* core 8, and 'write' \(command 1\).* core 2",
        ),
        ("write", ("read", (8, 4), 2), {}, "reads page 2 .* writes it on core 2"),
        ("read", ("write", (8, 4), 2), {}, "writes page 2 .* reads it on core 2"),
        ("read", ("read", (8, 4), 2), {}, None),
        ("write", ("write", (8, 4), 4), {}, None),
        ("write", ("write", (0, 4), 0), {}, None),
        ("write", ("write", (1, 4), 0), {"exclusive": True}, None),
        ("write", ("write", (8, 4), 0), {"exclusive": True}, "in flight with it"),
        ("write", ("same", (8, 4), 9), {}, "writes page 9 .* the same command writes it on core 11"),
    ],
)
def test_pages_that_race_are_reported(session, recwarn, earlier, later, options, report):
    pages = session.empty((16, 4), "int32")
    kernels = {"write": write_pages, "read": read_pages, "same": lambda cores, at, page: cores.write(at, page, 1)}
    run = session.load(km.Program("races", kernels))
    run.submit(earlier, (0, 4), [pages.address, 0])
    run.wait(run.submit(*later[:2], [pages.address, later[2]], **options))
    assert len(run.hazards) == len(recwarn) == bool(report)
    if report:
        (warning,) = recwarn
        assert warning.filename == __file__
        with pytest.raises(km.HazardWarning, match=report):
            raise warning.message
