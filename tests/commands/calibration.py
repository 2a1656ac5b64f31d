"""The card's published experiments, on the model. `python -m tests.commands.calibration` prints the table."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import mpiwse.commands as km
from mpiwse.study import published
from tests.commands.helpers import span_of
from tests.processes import mpiwse_json

TILE = np.ones((1, 32, 32))


def nops(count, exclusive, commands=200):
    with km.Session() as session:
        run = session.load(km.Program("nops"))
        run.submit_many("nop", [0] * commands, count, exclusive=exclusive)
        return span_of(run) / commands


def from_the_host():
    with km.Session() as session:
        run = session.load(km.Program("nops"))
        for _ in range(10):
            run.wait(run.submit("nop", (0, 2)))
        return session.microseconds / 10


def from_a_stream(commands=200):
    stream = km.Stream()
    issued, top = stream.register(), stream.label()
    stream.submit("nothing", (0, 1))
    stream.wait(0)
    stream.addi(issued, issued, 1)
    stream.jlt(issued, stream.const(commands), top)
    stream.halt(issued)
    with km.Session() as session:
        run = session.load(km.Program("stream", {"nothing": lambda cores: None}))
        run.wait_engine(run.start(run.upload(stream)))
        return span_of(run) / commands


@cache
def map_collect():
    return mpiwse_json("exec", "mapcollect", "--jobs", 1000, "--groups", "random", "--no-check")


def reduce(count, is_for_all):
    """At 800 MHz, as on the card. Each core reads its tile from DRAM, and writes any sum that it gets."""

    def kernel(cores, address):
        total = (cores.all_reduce if is_for_all else cores.reduce)(cores.read(address, cores.rank), form="tree")
        cores.write(address, cores.rank, total, where=cores.leader | is_for_all)

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "slow.toml")).write_text('base = "blackhole"\nclock_hz = 800e6')
        with km.Session(machine=path) as session:
            tiles = session.tensor(TILE.repeat(count, 0), "float32", "tile")
            run = session.load(km.Program("reduce", {"sum": kernel}))
            return run.wait(run.submit("sum", (0, count), [tiles.address], exclusive=True)).microseconds


def broadcast(along, rectangle, has_tile=False, casts=300):
    def kernel(cores, address):
        line = cores.broadcast(along, rectangle, window=2 * has_tile, buffer=0 if has_tile else None)
        for index in range(casts):
            block, _ = line.cast(cores.read(address, 0, where=line.sender) if has_tile else None, index)
            if has_tile:
                cores.sum_tiles(block[:, None])

    with km.Session() as session:
        tile = session.tensor(TILE, "bfloat16", "tile")
        run = session.load(km.Program("cast", {"cast": kernel}, [km.Buffer(0, "bfloat16", 2048, 2)]))
        return run.wait(run.submit("cast", args=[tile.address], exclusive=True)).microseconds / casts


def forwards(count, messages, hops, body_bytes=0, to_one=False):
    def kernel(cores):
        mail, each = cores.messages, -(-messages // cores.size)
        number = cores.rank[:, None] + cores.size * np.arange(each)
        mail.send(0 * number + cores.rank[:, None], np.stack([0 * number + hops, number], -1), where=number < messages)
        for packet in mail:
            left, state = packet.words[:, 0], packet.words[:, 1] * np.uint32(1664525) + np.uint32(1013904223)
            to = 0 if to_one else (state >> 8) % mail.count
            packet.forward(to, np.stack([left - 1, state], -1), where=left > 0)
            packet.consume(where=left == 0)

    live = 128 if body_bytes else 16384
    program = km.Program("forward", {"forward": kernel})
    with km.Session() as session:
        run = session.load(program.dynamic("forward", max_live=live, queue_messages=live, body_bytes=body_bytes))
        return run.wait(run.submit("forward", (0, count))).microseconds


# Whether a constant was fitted to it, and the experiment.
EXPERIMENTS = {
    "Pipelined NOP on 2 cores": (True, lambda: nops(2, False)),
    "Pipelined NOP on 120 cores": (False, lambda: nops(120, False)),
    "Exclusive NOP on 1 core": (False, lambda: nops(1, True)),
    "Exclusive NOP on 12 cores": (False, lambda: nops(12, True)),
    "Exclusive NOP on 120 cores": (False, lambda: nops(120, True)),
    "A lone NOP on 12 cores, issue to acknowledgement": (False, lambda: nops(12, False, 1)),
    "A stream that issues one command at a time": (True, from_a_stream),
    "A host that submits and waits for each": (True, from_the_host),
    "Map/collect, a job": (False, lambda: map_collect()["modelled_us_per_job"]),
    "Map/collect, mean latency": (False, lambda: map_collect()["modelled_latency_us"]["mean"]),
    "Map/collect, longest latency": (False, lambda: map_collect()["modelled_latency_us"]["max"]),
    "Tree reduce on 16 cores": (True, lambda: reduce(16, False)),
    "Tree reduce on 118 cores": (False, lambda: reduce(118, False)),
    "All-reduce on 16 cores": (True, lambda: reduce(16, True)),
    "All-reduce on 118 cores": (False, lambda: reduce(118, True)),
    "Broadcast of a word along a row of 6": (True, lambda: broadcast("row", (0, 0, 12, 1))),
    "Broadcast of a word down a column of 10": (False, lambda: broadcast("column", (0, 0, 1, 10))),
    "Broadcast of a tile and a word along a row": (False, lambda: broadcast("row", (0, 0, 12, 1), True)),
    "A message hop on 12 cores": (True, lambda: forwards(12, 1, 1200) / 1200),
    "A message hop on 120 cores": (False, lambda: forwards(120, 1, 1180) / 1180),
    "A hop with a 4 KiB body on 12 cores": (False, lambda: forwards(12, 1, 1200, 4096) / 1200),
    "100 messages of 10 forwards": (False, lambda: forwards(120, 100, 10)),
    "1,000 messages of 100 forwards": (False, lambda: forwards(120, 1000, 100)),
    "10,000 messages of 100 forwards": (True, lambda: forwards(120, 10000, 100)),
    "10,000 messages of 10 forwards, all to one core": (False, lambda: forwards(120, 10000, 10, to_one=True)),
}
CARD = {row["experiment"]: float(row["microseconds"]) for row in published.rows("command_timings")}


def row_of(name):
    """The error, and the row of the manual's table."""
    ours = EXPERIMENTS[name][1]()
    error, digits = ours / CARD[name] - 1, 2 if ours < 100 else 0
    return error, f"| {name} | {CARD[name]:,g} | {ours:,.{digits}f} | {round(100 * error):+}% |"


if __name__ == "__main__":
    for is_fitted in (True, False):
        print(f"\n| {'Fitted' if is_fitted else 'Held out'} | Card, µs | Modelled | Error |\n|---|---|---|---|")
        print(*(row_of(name)[1] for name, (fitted, _) in EXPERIMENTS.items() if fitted == is_fitted), sep="\n")
