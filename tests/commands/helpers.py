import numpy as np

import mpiwse.commands as km


def span_of(run):
    """Stops it, and gives the modelled microseconds from its first issue to its last acknowledgement."""
    return run.stop()["modelled"]["microseconds"]


def on_cores(kernel, rows, dtype="int32", group=None, session=None, dynamic=None, exclusive=True, **program):
    """Runs `kernel(cores, mine)` once on a tensor with these rows. Gives the rows afterwards, and the event."""
    made = km.Program("one", {"one": lambda cores, address: kernel(cores, cores.l1(address))}, **program)
    with km.Session(**session or {}) as opened:
        tensor = opened.tensor(rows, dtype, shard_grid=opened.grid)
        run = opened.load(made if dynamic is None else made.dynamic("one", **dynamic))
        event = run.wait(run.submit("one", group, [tensor.address], exclusive=exclusive))
        run.stop()
        return tensor.read(), event


def zeros(words=1, cores=120):
    return np.zeros((cores, words))


def silent(timeout):
    return {core["core"]: (core["gave_up"], core["where"]) for core in timeout.value.cores}
