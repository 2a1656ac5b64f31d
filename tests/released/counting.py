"""A command program that adds to a tensor, in a new session or a saved one: SOURCE TARGET COMMANDS."""

import sys

import numpy as np

import mpiwse.commands as km


def add(cores, rows):
    cores.l1(rows)[:, 0] += cores.rank + 1


source, target, commands = sys.argv[1:]
with km.Session(machine="wse2", grid=(3, 2)) if source == "new" else km.Session.restore(source) as session:
    if source == "new":
        session.tensor(np.arange(12).reshape(6, 2), "int32", shard_grid=(3, 2), name="rows")
    run = session.load(km.Program("counting", {"add": add}))
    for _ in range(int(commands)):
        run.wait(handle := run.submit("add", args=[session.tensors["rows"].address], exclusive=True))
    session.save(target)
    run.stop()
    print(handle, session.tensors["rows"].read().tolist())
