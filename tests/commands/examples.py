"""A host script: the six worked examples, and every kind of traffic. It prints what no rank count may change."""

import json
import sys
import warnings

import numpy as np

import mpiwse.commands as km
from mpiwse.common.resources import shipped

sys.path.insert(0, str(shipped("workloads") / "commands"))
import mapcollect
import rounds
import talk

RANDOM = np.random.default_rng(3)


def ended(run, **values):
    cycles = run.stop()["modelled"]["cycles"]
    return {**values, "cycles": cycles, "trace": run.trace().commands, "hazards": run.hazards}


def why_cores_talk(session):
    notes = session.tensor(np.zeros((120, 4)), "int32", shard_grid=session.grid)
    run = session.load(talk.program, trace=1)
    run.submit("remember", (0, 6), [notes.address])
    return ended(run) | {"column": notes.read()[:, 0].tolist()}


def streams_and_graphs(session):
    run = session.load(rounds.program, trace=24)
    fed = run.run_hostfed(rounds.as_graph(), {"value": 1})
    values = [command.args[0] for command in fed.commands[::2]]
    uploaded = run.wait_engine(run.start(run.upload(rounds.as_graph()), {"value": 1})).registers
    streamed = run.wait_engine(run.start(run.upload(rounds.as_stream()))).value
    return ended(run, values=values, runs=fed.runs, end=[fed.registers[0], uploaded[0], streamed])


def map_collect(session):
    tiles = RANDOM.integers(-2, 3, (64, 32, 32))
    source, target = (
        session.tensor(tiles, "bfloat16", "tile"),
        session.tensor(np.ones((128, 32, 32)), "bfloat16", "tile"),
    )
    run = session.load(mapcollect.program, trace=9, deadline=0.001)
    run.wait([run.submit("map", g, [source.address, 64, target.address, p]) for g, p in (((0, 8), 0), ((0, 120), 8))])
    result = run.wait(run.submit("result", (37, 60), [500], result=True)).result
    silent = []
    for handler, group, args in (("stall", (4, 8), [2]), ("bad_item", (50, 40), [33, 1, source.address])):
        try:
            run.wait(run.submit(handler, group, args))
        except km.CommandTimeout as timeout:
            silent.append([[core["core"], core["gave_up"]] for core in timeout.cores])
    figures, sums = ended(run, result=result, silent=silent), target.read()
    wanted = np.concatenate([tiles.reshape(8, 8, 32, 32).sum(1), tiles, np.zeros((56, 32, 32))])
    return figures | {"is_exact": np.array_equal(sums, wanted)}


def on_eight(session, kernel, **options):
    state = session.empty((120, 2), "int32", shard_grid=session.grid)
    program = km.Program("messages", {"route": lambda cores: kernel(cores, cores.messages, cores.l1(state.address))})
    run = session.load(program.dynamic("route", **options), trace=1)
    # On 2, 3 and 5 ranks, one of these lies across a tile's edge.
    for first in (0, 37, 57, 69):
        run.submit("route", (first, 8), exclusive=True)
    return ended(run) | {"columns": [state.read()[first : first + 6].T.tolist() for first in (0, 37, 57, 69)]}


def routed_message(session):
    def route(cores, mail, mine):
        values = np.broadcast_to(np.arange(12), (len(cores), 12))
        mail.send(values * values % mail.count, values, where=cores.leader)
        for packet in mail:
            np.add.at(mine[:, 0], packet.lane, 1)
            np.add.at(mine[:, 1], packet.lane, packet.words[:, 0].astype(np.int32))
            packet.consume()

    return on_eight(session, route)


def forward_and_consume(session):
    def route(cores, mail, mine):
        mail.send(cores.rank, np.stack([cores.rank + 1, np.full(len(cores), 4)], 1))
        for packet in mail:
            value, hops = (5 * packet.words[:, 0] + 1) % 97, packet.words[:, 1]
            np.add.at(mine[:, 0], packet.lane, 1)
            np.add.at(mine[:, 1], packet.lane, hops == 0)
            packet.consume(where=hops == 0)
            packet.forward(value % 6, np.stack([value, hops - 1], 1), where=hops > 0)

    return on_eight(session, route)


def full_buffers(session):
    def route(cores, mail, mine):
        for turn in range(40):
            mine[:, 0] += mail.send(turn % 6, where=cores.leader)
        for packet in mail:
            packet.consume()
        mine[:, 1] = mail.quota

    return on_eight(session, route, max_live=120)


def channels(session):
    """Floats of many sizes, so that any change of order shows in the bits."""
    values = RANDOM.normal(size=(120, 12)) * 10.0 ** RANDOM.integers(-4, 5, (120, 12))
    state, pages = session.tensor(values, "float32", shard_grid=session.grid), session.tensor(values, "float32")

    def mix(cores):
        mine = cores.l1(state.address)
        cores.spend(cores.core * 37 % 500)
        # As many turns as this rank's lanes need.
        for turn in range(cores.rank.max() // 40 + 1):
            mine += cores.read(pages.address, (cores.core * 7 + turn) % 120, where=cores.rank // 40 >= turn)
        for column, form in enumerate(("owner", "tree")):
            mine[:, column] = cores.all_reduce(mine[:, column], form=form)
            mine[:, 2 + column] = cores.all_reduce(mine[:, 2 + column], lambda a, b: a / 2 + b, form, stride=12)
            mine[:, 4 + column] = cores.reduce(mine[:, 4 + column], form=form, stride=2, radix=7)
        rows, columns = cores.broadcast("row", window=2), cores.broadcast("column", noc=1)
        for column in (6, 7, 8):
            mine[:, column] = rows.cast(mine[:, column])[0] + columns.cast(mine[:, 9], cores.core)[1]
        cores.emit(mine[:, 10], cores.first + (cores.rank + 41) % cores.size, buffer=0, port=3)
        mine[:, 11] = cores.arrive(0, port=3)[:, 0, 0]
        cores.write(pages.address, 119 - cores.core, mine)

    run = session.load(km.Program("mix", {"mix": mix}, [km.Buffer(0, "float32", 4, 1)]), trace=3)
    for group in ((0, 120), (17, 77), (59, 3)):
        run.submit("mix", group, exclusive=True)
    return ended(run) | {"bits": [tensor.read().view(np.uint32).tolist() for tensor in (state, pages)]}


def crowded_messages(session):
    """The order in which each core takes its messages shows in its state."""
    state = session.empty((120, 1), "uint32", shard_grid=session.grid)

    def gossip(cores):
        mail, mine = cores.messages, cores.l1(state.address)[:, 0]
        mail.send(cores.rank[:, None] * np.arange(5) % 7, cores.rank[:, None] + np.arange(5) * 1000)
        for packet in mail:
            cores.spend(cores.rank % 3)
            for lane, word in zip(packet.lane, packet.words[:, 0], strict=True):
                mine[lane] = (int(mine[lane]) * 31 + int(word)) % 2**32
            word = packet.words[:, 0]
            packet.consume(where=word < 1000)
            packet.send(word * 5 % mail.count, word // 2, where=(word < 1000) & (word > 20))
            packet.forward(word * 13 % mail.count, word - 1000, where=word >= 1000)

    run = session.load(km.Program("gossip", {"gossip": gossip}).dynamic("gossip", max_live=1024), trace=1)
    run.submit("gossip")
    return ended(run) | {"state": state.read().tolist()}


def faults(session):
    pages = session.empty((120, 4), "int32")
    kernels = {
        "fill": lambda cores, shift: cores.write(pages.address, (cores.core + shift) % 120, 1),
        "sum": lambda cores: (cores.stall(cores.core == 101), cores.all_reduce(1, form="tree")),
    }
    run = session.load(km.Program("faults", kernels), deadline=0.001, trace=4)
    run.wait([run.submit("fill", args=[shift]) for shift in (0, 5)])
    try:
        run.wait(run.submit("sum"))
    except km.CommandTimeout as timeout:
        return ended(run, text=str(timeout), cores=list(timeout.cores)) | {"state": list(run.state())}


EXAMPLES = [why_cores_talk, streams_and_graphs, map_collect, routed_message, forward_and_consume, full_buffers]

if __name__ == "__main__":
    warnings.simplefilter("ignore", km.HazardWarning)
    results = {}
    for example in (*EXAMPLES, channels, crowded_messages, faults):
        with km.Session() as opened:
            results[example.__name__] = example(opened)
    print(json.dumps(results))
