"""Runs kernels on groups at every place of a small grid, and prints what must not depend on the number of ranks."""

import json
import warnings

import numpy as np

import mpiwse.commands as km

CORES = 12
PAIR = np.array([1, 0])
BUFFERS = [km.Buffer(0, "int32", 4, 1)]


def passing(settle):
    def kernel(cores, _):
        cores.messages.send(cores.rank)
        for packet in cores.messages:
            settle(packet)

    return kernel


def sending(**arguments):
    def kernel(cores, _):
        cores.messages.send(**{"to": 0} | arguments)
        for packet in cores.messages:
            packet.consume()

    return kernel


# Each gives a group of four lanes a constant of two.
CONSTANTS = {
    "page": lambda cores, pages: cores.read(pages, PAIR),
    "where": lambda cores, pages: cores.read(pages, 0, where=PAIR > 0),
    "write": lambda cores, pages: cores.write(pages, cores.core, np.ones((2, 1))),
    "tiles": lambda cores, _: cores.sum_tiles(np.ones((2, 3))),
    "count": lambda cores, _: cores.sum_tiles(np.ones((len(cores), 3)), PAIR),
    "start": lambda cores, _: cores.sum_tiles(np.ones((len(cores), 3)), start=PAIR),
    "matmul": lambda cores, _: cores.matmul(np.ones((len(cores), 2, 2)), np.ones((2, 2, 2))),
    "spend": lambda cores, _: cores.spend([5, 6]),
    "reduce": lambda cores, _: cores.all_reduce(PAIR),
    "emit": lambda cores, _: cores.emit(PAIR, cores.core, 0),
    "arrive": lambda cores, _: cores.arrive(0, count=0 * PAIR),
    "cast": lambda cores, _: cores.broadcast("row").cast(PAIR),
    "result": lambda cores, _: PAIR,
}
MESSAGE_CONSTANTS = {
    "words": sending(words=[7, 9]),
    "body": sending(body=PAIR),
    "to": sending(to=PAIR),
    "forward": passing(lambda packet: (packet.forward(0, [7, 9], where=False), packet.consume())),
    "forward four": passing(lambda packet: (packet.forward(0, [1, 2, 3, 4], where=False), packet.consume())),
    "consume": passing(lambda packet: packet.consume(where=[True, True])),
    "send": passing(lambda packet: (packet.send(PAIR, where=False), packet.consume())),
}


def failure_of(session, program, group, address):
    run = session.load(program)
    try:
        run.wait(run.submit("k", group, [address], exclusive=True, result=True))
    except km.KernelFailed as failure:
        return failure.traceback.splitlines()[-1]
    run.stop()
    return "accepted"


def constants(session):
    pages, found = session.empty((CORES, 1), "int32"), {}
    for name, kernel in (CONSTANTS | MESSAGE_CONSTANTS).items():
        program, count = km.Program("constant", {"k": kernel}, BUFFERS), 4
        if name in MESSAGE_CONSTANTS:
            program, count = program.dynamic("k", body_bytes=64, max_live=128, queue_messages=128), 6
        found[name] = [failure_of(session, program, (first, count), pages.address) for first in range(CORES - 5)]
    return found


def rotate(cores, rows, corner):
    """Uses all that a core keeps between commands: its L1, its arguments, its port and buffer, and its clock."""
    mine = cores.l1(rows)
    mine[:, 0] += cores.arrive(0, count=mine[:, 1])[:, 0, 0] + cores.args[:, 0].astype(np.int32)
    mine[:, 1] = 1
    if cores.first + cores.size <= 8:
        cores.l1(corner)[:, 0] += 1
    cores.spend(100 * cores.core)
    cores.emit(cores.all_reduce(np.arange(cores.size)) + cores.rank, cores.core, 0)


def rotations(session):
    rows = session.empty((CORES, 2), "int32", shard_grid=session.grid)
    corner = session.empty((8, 1), "int32", shard_grid=(4, 2))
    run = session.load(km.Program("rotate", {"k": rotate}, BUFFERS, args=lambda core: [core]))
    sums, waiting, visits = np.zeros(CORES), np.zeros(CORES), np.zeros(8)
    for count in range(1, CORES + 1):
        for first in range(CORES - count + 1):
            run.submit("k", (first, count), [rows.address, corner.address], exclusive=True)
            group = slice(first, first + count)
            sums[group] += waiting[group] + np.arange(CORES)[group]
            waiting[group] = sum(range(count)) + np.arange(count)
            visits[group] += first + count <= 8
    cycles = run.stop()["modelled"]["cycles"]
    wrong = [*np.flatnonzero(rows.read()[:, 0] != sums), *np.flatnonzero(corner.read()[:, 0] != visits)]
    return {"wrong": list(map(int, wrong)), "cycles": cycles, "state": list(run.state())}


def race(session):
    """Two commands in flight write one slot of a core that changes its rank between them."""
    kernels = {"emit": lambda cores, to: (cores.emit(1, to, 0), cores.spend(10**5)), "wait": lambda c: c.spend(50)}
    kinds, clocks = set(), []
    for edge in range(3, 10):
        run = session.load(km.Program("race", kernels, BUFFERS), depth=8)
        run.submit("emit", (0, 1), [edge], exclusive=True)
        for group in ((edge - 2, 4), (edge - 1, 2), (edge, 2), (edge, 1)):
            run.submit("wait", group)
        run.submit("emit", (CORES - 1, 1), [edge], exclusive=True)
        busy = [core["busy"] for core in run.inspect()]
        clocks.append([run.stop()["modelled"]["cycles"], busy, [hazard.text for hazard in run.hazards]])
        kinds |= {hazard.kind for hazard in run.hazards} or {"none"}
    return {"hazards": sorted(kinds), "clocks": clocks}


if __name__ == "__main__":
    warnings.simplefilter("ignore", km.HazardWarning)
    with km.Session(grid=(4, 3)) as opened:
        print(json.dumps({"constants": constants(opened)} | rotations(opened) | race(opened)))
