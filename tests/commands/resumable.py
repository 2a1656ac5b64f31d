"""A seeded host script that uses all that a checkpoint must hold. It prints what no stop or rank count may change."""

import os
import random
import signal
import sys
import warnings
from pathlib import Path

import numpy as np

import mpiwse.commands as km

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.commands.test_random_engines import build_graph, mix, random_graph

PAGES = 37
# Its order differs from one process to the next.
DOUBLED = {"north", "south", "east", "west"}


def add(cores, rows, pages, amount):
    """Commands in flight together race for the pages."""
    mine = cores.l1(rows)
    cores.spend(cores.core * amount % 7000)
    mine[:, 0] += amount + cores.read(pages, (cores.core + amount) % PAGES)[:, 0] % 5
    mine[:, 1] = cores.clock % 1000 * (2 if "east" in DOUBLED else 1)
    cores.write(pages, amount % PAGES, mine[:, :2], where=cores.leader)


def relay(cores, rows):
    """What it emits waits in a port for the next."""
    mine = cores.l1(rows)
    mine[:, 2] += cores.arrive(0, count=0)[:, 0, 0] + cores.all_reduce(mine[:, 0] % 9, form="tree")
    cores.emit(mine[:, 2] % 100, (cores.core + 41) % 120, 0)
    cores.emit(mine[:, 2] % 100, cores.core, 1, port=1)


def collect(cores, rows):
    cores.l1(rows)[:, 2] += cores.arrive(1, port=1)[:, 0, 0]


def hop(cores, rows, to):
    mail, mine = cores.messages, cores.l1(rows)
    mail.send(to, 3, where=cores.leader)
    for packet in mail:
        left = packet.words[:, 0]
        np.add.at(mine[:, 3], packet.lane, 1)
        packet.forward((packet.rank + 29) % mail.count, left - 1, where=left > 0)
        packet.consume(where=left == 0)


def from_block(cores, rows):
    cores.l1(rows)[:, 3] += cores.block[cores.rank % len(cores.block)] + cores.args[:, 0].astype(np.int32)


def terminate(cores, mark):
    if Path(f"terminate-at-{mark}").exists():
        os.kill(os.getpid(), signal.SIGTERM)


def program():
    kernels = {kernel.__name__: kernel for kernel in (mix, add, relay, collect, hop, from_block, terminate)}
    kernels["stall"] = lambda cores: cores.stall(cores.rank == 1)
    buffers = [km.Buffer(index, "int32", 4, 1) for index in (0, 1)]
    return km.Program("all", kernels, buffers, args=lambda core: [core % 3]).dynamic("hop")


def stream_of(pick, addresses, req):
    stream = km.Stream(seed=pick.randint(1, 99), req=req)
    value, turn, now = stream.registers(3)
    top = stream.label()
    stream.rand(value)
    stream.mod(value, value, stream.const(1000))
    stream.enqueue("add", pick.randint(1, 90), [*addresses, value])
    stream.submit("mix", (pick.randrange(60), 50), [value, turn], result=True)
    stream.submit("terminate", (0, 120), [req])
    stream.wait(pick.randint(0, 2))
    stream.result(value)
    stream.event(value)
    stream.time(now)
    stream.event(now)
    stream.addi(turn, turn, 1)
    stream.jlt(turn, stream.const(pick.randint(2, 4)), top)
    stream.halt(value)
    return stream


def some_commands(pick, run, addresses):
    handles = []
    for _ in range(pick.randint(3, 9)):
        first = pick.randrange(100)
        group, words = (first, pick.randint(4, 120 - first)), [*addresses, pick.randrange(1000)]
        match pick.choice(["add", "add", "add", "queued", "queued", "relay", "hop", "block", "stall", "nop"]):
            case "add":
                handles.append(run.submit("add", group, words))
            case "queued":
                handles += [run.submit("add", pick.randint(1, 120), words, queued=True) for _ in range(3)]
            case "relay":
                handles += [run.submit(name, group, words[:1], exclusive=True) for name in ("relay", "collect")]
            case "hop":
                handles.append(run.submit("hop", group, [addresses[0], 1]))
            case "block":
                handles.append(run.submit("from_block", group, words[:1], block=pick.randbytes(5)))
            case name:
                handles.append(run.submit(name, group))
    return handles


def attempt(say, call, *arguments, **options):
    try:
        say(call(*arguments, **options))
    except km.KomorebiError as error:
        say(type(error).__name__, str(error), list(getattr(error, "cores", ())))


def one_run(pick, say, session):
    rows, pages = session.tensors["rows"], session.tensors["pages"]
    addresses, engines = [rows.address, pages.address], []
    run = session.load(program(), depth=pick.choice([2, 4, 8]), trace=pick.choice([5, 500]), deadline=0.0004)
    for turn in (1, 2):
        handles = some_commands(pick, run, addresses)
        graph, bindings = build_graph(random_graph(pick), 2), {f"r{n}": pick.randrange(1, 99) for n in range(13)}
        graph.req = 100 + turn
        engines.append(run.start(run.upload(stream_of(pick, addresses, turn))))
        handles += some_commands(pick, run, addresses)
        if turn % 2:
            attempt(say, run.run_hostfed, graph, bindings)
        else:
            engines.append(run.start(run.upload(graph), bindings))
            run.cancel(pick.choice(engines))
        attempt(say, run.wait_any, handles[1:], timeout=pick.choice([1e-6, 1]))
        say(run.inspect((58, 3)), session.read(pages).view(np.int32).tolist())
        handles = some_commands(pick, run, addresses)
        attempt(say, run.drain, timeout=pick.choice([2e-5, 1]))
        attempt(say, run.wait, handles)
        for engine in engines:
            attempt(say, run.wait_engine, engine)
        say(session.microseconds, [engine.events for engine in engines])
    return run


def end(say, run):
    attempt(say, lambda: run.stop() and None)
    say({key: value for key, value in run.result().items() if key not in ("measured", "ranks")})
    say(run.trace().commands, run.hazards, list(run.state()))


def script(seed, say, file):
    pick, warned = random.Random(seed), []
    with warnings.catch_warnings(), km.Session() as session, km.Session(machine="wse2", grid=(3, 1)) as other:
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: warned.append(str(message))
        freed = session.tensor(np.ones((120, 9)), "int32", shard_grid=session.grid)
        session.tensor(np.arange(480).reshape(120, 4), "int32", shard_grid=session.grid, name="rows")
        session.tensor(np.arange(2 * PAGES).reshape(PAGES, 2), "int32", name="pages")
        freed.free()
        session.tensor(np.arange(35).reshape(35, 1), "bfloat16", shard_grid=(5, 7), name="corner")
        aside = other.load(km.Program("aside", {"mix": mix}), depth=1)
        # More than the queue holds, and most are still there while the other session runs.
        for _ in range(66):
            aside.submit("mix", 2, [8999, 0], queued=True)
        attempt(say, aside.drain, timeout=0)

        end(say, one_run(pick, say, session))
        run = session.load(program(), deadline=0.0004)
        run.submit("relay", args=[session.tensors["rows"].address], exclusive=True)
        session.save(file)
        end(say, aside)
    with warnings.catch_warnings(), km.Session.restore(file) as session:
        warnings.simplefilter("ignore")
        run, rows = session.load(program(), deadline=0.0004), session.tensors["rows"].address
        run.submit("collect", args=[rows], exclusive=True)
        # A message to no core ends the run.
        attempt(say, run.wait, [run.submit("hop", (50, 20), [rows, 99]), run.submit("mix")])
        end(say, run)
        say(warned, {name: tensor.read().tolist() for name, tensor in session.tensors.items()})


if __name__ == "__main__":
    script(int(sys.argv[1]), print, "session.h5")
