"""Every error reason and limit of graphs and streams."""

import pytest

import mpiwse.commands as km
from tests.commands.helpers import span_of

KERNELS = {"sleep": lambda cores, us=0, *_: cores.spend(us * 1350), "stall": lambda cores: cores.stall()}


@pytest.fixture
def run():
    with km.Session() as session:
        yield session.load(km.Program("engines", KERNELS), depth=8)


def graph_of(build, **options):
    build(graph := km.Graph(**options))
    return graph


def stream_of(build, halts=True, **options):
    build(stream := km.Stream(**options))
    if halts:
        stream.halt(stream.const(0))
    return stream


def sleeper(req=1, microseconds=5000, **options):
    return graph_of(lambda g: g.command("sleep", (req, 1), args=[microseconds]), req=req, **options)


def times(count, call):
    return [call(index) for index in range(count)]


def cpu_with(graph, ops):
    cpu, register = graph.cpu(), graph.const(0)
    times(ops, lambda _: cpu.jnz(register, cpu.label()))


# A reason, the most that is allowed, and what makes so many.
LIMITS = {
    "nodes": (1, 256, lambda n: graph_of(lambda g: times(n, lambda _: g.join()))),
    "micro-ops": (1, 4096, lambda n: graph_of(lambda g: (cpu_with(g, 96), cpu_with(g, n - 96)))),
    "templates": (1, 64, lambda n: graph_of(lambda g: times(2 * n, lambda i: g.command("sleep", (i // 2, 1))))),
    "step_limit": (1, 4096, lambda n: graph_of(km.Graph.join, step_limit=n)),
    "predecessors": (13, 4, lambda n: graph_of(lambda g: g.join(2 * times(n, lambda _: g.join())))),
    "registers": (4, 16, lambda n: graph_of(lambda g: (g.registers(n - 2), g.const(1), g.const(1), g.again, g.join()))),
    "register arguments": (
        5,
        4,
        lambda n: graph_of(lambda g: g.command("sleep", (0, g.const(1)), args=g.registers(n))),
    ),
    "arguments": (5, 10, lambda n: graph_of(lambda g: g.command("sleep", (0, 1), args=[0] * n))),
    "a stream's registers": (4, 15, lambda n: stream_of(lambda s: s.registers(n - 1))),
    "a stream's micro-ops": (1, 65535, lambda n: stream_of(lambda s: times(n - 1, lambda _: s.rand(s.const(0))))),
}


@pytest.mark.long(quick=1)
@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_can_be_reached_but_not_passed(run, name):
    reason, most, make = LIMITS[name]
    assert run.run_hostfed(make(most)).status == "ended"
    with pytest.raises(km.EngineError) as refusal:
        run.upload(make(most + 1))
    assert refusal.value.reason == reason
    assert isinstance(refusal.value, ValueError)


def test_a_graph_with_as_many_edges_as_its_nodes_allow(run):
    graph, nodes = km.Graph(), []
    times(256, lambda _: nodes.append(graph.join(nodes[-4:])))
    assert run.run_hostfed(graph).status == "ended"


@pytest.mark.parametrize(
    ("reason", "place", "make"),
    [
        (1, None, km.Graph),
        (1, None, km.Stream),
        (1, None, lambda: km.Graph(max_runs=0)),
        (1, None, lambda: km.Stream(seed=0)),
        (1, None, lambda: km.Stream(max_steps=0)),
        (2, 1, lambda: graph_of(lambda g: (g.join(), g.cpu().halt(g.register())))),
        (2, 0, lambda: stream_of(lambda s: s.addi(*s.registers(3)))),
        (3, 0, lambda: graph_of(lambda g: g.cpu().jmp(g.cpu().label()))),
        (3, 0, lambda: graph_of(lambda g: (cpu := g.cpu(), cpu.jmp(cpu.forward())))),
        (3, 0, lambda: stream_of(lambda s: (end := s.forward(), s.jmp(end), s.bind(end)), halts=False)),
        (4, 0, lambda: graph_of(lambda g: g.cpu().mov(g.register(), 16))),
        (4, 0, lambda: graph_of(lambda g: g.join(skip_if_zero=km.Graph().register()))),
        (5, 0, lambda: graph_of(lambda g: g.command(0, (0, 1)))),
        (5, 0, lambda: graph_of(lambda g: g.command(240, (0, 1)))),
        (5, 0, lambda: graph_of(lambda g: g.command("slep", (0, 1)))),
        (5, 0, lambda: graph_of(lambda g: g.command("sleep"))),
        (5, 0, lambda: graph_of(lambda g: g.command("sleep", (0, 1), 1))),
        (5, 0, lambda: graph_of(lambda g: g.command("sleep", count=1, exclusive=True))),
        (5, 1, lambda: stream_of(lambda s: (s.wait(0), s.submit("stall", (0, 1), [1])))),
        (12, 1, lambda: graph_of(lambda g: (g.join(), g.cpu()))),
        (13, 0, lambda: graph_of(lambda g: g.join([km.Graph().join()]))),
    ],
)
def test_a_fault_in_the_building_is_refused_with_its_reason_and_place(run, reason, place, make):
    with pytest.raises(km.EngineError) as refusal:
        run.upload(make())
    error = refusal.value
    assert (error.reason, error.pc if error.node is None else error.node) == (reason, place)


def spinning(code):
    code.jmp(code.label())


@pytest.mark.parametrize(
    ("reason", "place", "built"),
    [
        (3, 1, stream_of(lambda s: s.wait(0), halts=False)),
        (6, 1, graph_of(lambda g: (g.join(), spinning(g.cpu())))),
        (6, 0, graph_of(lambda g: cpu_with(g, 6), step_limit=5)),
        (6, 2, stream_of(lambda s: (s.wait(0), s.wait(0)), max_steps=2)),
        (7, 0, graph_of(lambda g: g.cpu().mod(*g.registers(3)))),
        (7, 1, stream_of(lambda s: (s.wait(0), s.mod(*s.registers(3))))),
        (8, 1, graph_of(lambda g: (g.join(), g.command("stall", (3, 1))))),
        (8, 0, sleeper(deadline_microseconds=4000)),
        (8, 0, stream_of(lambda s: s.submit("stall", (3, 1)), deadline_microseconds=10)),
        (9, 0, graph_of(lambda g: g.command("sleep", count=g.register()))),
        (9, 0, stream_of(lambda s: s.enqueue("sleep", 121))),
        (11, 0, graph_of(lambda g: g.command("sleep", (g.const(-1), 2)))),
        (11, 0, stream_of(lambda s: s.submit("sleep", (5, 0)))),
        (14, None, graph_of(lambda g: g.cpu().set(g.again, 1), max_runs=3)),
    ],
)
def test_the_host_returns_the_error_that_the_dispatcher_raises(run, reason, place, built):
    fed = run.run_hostfed(built)
    assert (fed.status, fed.error) == ("error", (reason, 0xFFFF if place is None else place))
    with pytest.raises(km.EngineError) as failure:
        run.wait_engine(run.start(run.upload(built)))
    error = failure.value
    assert (error.reason, error.node if isinstance(built, km.Graph) else error.pc) == (reason, place)
    assert reason != 8 or "not reported: core" in str(error)


def test_the_last_step_and_the_last_round_are_legal(run):
    assert run.run_hostfed(graph_of(lambda g: cpu_with(g, 5), step_limit=5)).status == "ended"
    assert run.run_hostfed(stream_of(lambda s: s.wait(0), max_steps=2)).status == "ended"
    graph = km.Graph(max_runs=3)
    left, cpu = graph.bindings("left"), graph.cpu()
    cpu.addi(left, left, -1)
    cpu.mov(graph.again, left)
    fed = run.run_hostfed(graph, {"left": 3})
    assert (fed.runs, [event[:2] for event in fed.events]) == (3, [("round", 1), ("round", 2), ("end", None)])
    assert run.run_hostfed(graph, [4]).error == (14, 0xFFFF)
    for bindings, message in (
        ({}, "missing binding 'left'"),
        ({"left": 1, "lft": 2}, "unknown"),
        ([0] * 17, "error 1"),
    ):
        with pytest.raises(ValueError, match=message):
            run.run_hostfed(graph, bindings)


def test_a_cancelled_stream_loses_its_queued_jobs_but_not_its_issued_commands(run):
    stream = stream_of(lambda s: (s.submit("sleep", (0, 120), [1000]), s.enqueue("sleep", 1)))
    handle = run.start(run.upload(stream))
    with pytest.raises(km.EngineTimeout):
        run.wait_engine(handle, timeout=1e-5)
    run.cancel(handle)
    with pytest.raises(km.EngineError) as failure:
        run.wait_engine(handle)
    assert (failure.value.reason, failure.value.reason_name, failure.value.pc) == (10, "cancelled", 2)
    assert run.stop()["commands"] == 1
    assert run.state()[5]["commands"] == 1


def test_two_graphs_and_four_streams_run_at_once_and_stop_cancels_them(run):
    def stream(req):
        return stream_of(lambda s: s.submit("sleep", (req, 1), [5000]), req=req)

    handles = [run.start(run.upload(each)) for each in (sleeper(1), sleeper(2), *map(stream, range(3, 7)))]
    for extra in (sleeper(8), stream(9)):
        with pytest.raises(km.EngineRejected):
            run.start(run.upload(extra))
    with pytest.raises(ValueError, match="req 3 is running"):
        run.start(run.upload(stream(3)))
    with pytest.raises(ValueError, match="is running"):
        run.release(handles[0].upload)
    assert span_of(run) < 6000
    assert [handle.end.reason for handle in handles] == [10] * 6


def test_eight_graphs_are_kept(run):
    uploads = [run.upload(sleeper(req, 1, keep=True)) for req in range(9)]
    for upload in uploads[:8]:
        run.wait_engine(run.start(upload))
    with pytest.raises(km.EngineError, match=r"error 15 \(kept\)"):
        run.wait_engine(run.start(uploads[8]))
    assert run.wait_engine(run.restart(3)).kind == "end"
    run.release(uploads[3])
    with pytest.raises(km.EngineRejected, match="reason 7"):
        run.restart(3)
    assert run.wait_engine(run.start(uploads[8])).kind == "end"


def test_feeding_from_the_host_takes_a_round_trip_for_each_dependence():
    chain = graph_of(lambda g: g.command("sleep", (0, 1), after=[g.command("sleep", (1, 1))]))
    spans = []
    with km.Session() as session:
        for feed in (lambda run: run.run_hostfed(chain), lambda run: run.wait_engine(run.start(run.upload(chain)))):
            feed(run := session.load(km.Program("engines", KERNELS)))
            spans.append(span_of(run))
    assert spans == [pytest.approx(135, abs=1), pytest.approx(5.2, abs=0.5)]


def test_time_counts_ticks_and_rand_needs_a_seed(run):
    stream = km.Stream()
    before, after = stream.registers(2)
    stream.time(before), stream.submit("sleep", (0, 1), [100]), stream.wait(0), stream.time(after)
    stream.sub(after, after, before), stream.halt(after)
    assert run.wait_engine(run.start(run.upload(stream))).value == pytest.approx(103.3 * 50, abs=25)
    assert run.run_hostfed(graph_of(lambda g: g.cpu().rand(g.register()))).registers == [0] * 16


@pytest.mark.parametrize(
    "other",
    [
        lambda g, r: g.cpu().set(r, 2),
        lambda g, r: g.cpu().add(g.register(), g.const(1), r),
        lambda g, r: g.command("sleep", (0, 1), args=[r]),
        lambda g, r: g.command("sleep", count=1, result=r),
        lambda g, r: g.join(skip_if_zero=r),
    ],
)
def test_unordered_nodes_that_race_on_a_register_are_reported(run, other):
    graph = km.Graph()
    shared = graph.bindings("shared")
    graph.cpu(after=[graph.join()]).set(shared, 1)
    other(graph, shared)
    with pytest.warns(km.HazardWarning, match=r"nodes 1 and 2 race on register 0 \(shared\)"):
        run.upload(graph)
