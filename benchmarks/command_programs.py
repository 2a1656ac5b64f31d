"""The speed of command programs: NOPs, routed messages, and kernels on a whole wafer beside plain numpy.

    mpiwse exec [--ranks N] benchmarks/command_programs.py [--repeats 5]

It needs an otherwise idle machine. A time is the median of the repeats, or the best where two take turns.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np

import mpiwse.commands as km

WAFER = (750, 994)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def command(run: km.Run, handler: str, *args: int) -> int | None:
    return run.wait(run.submit(handler, args=args, exclusive=True, result=True)).result


def nops(count: int) -> None:
    with km.Session(machine="blackhole") as session:
        run = session.load(km.Program("nops"))
        run.wait([run.submit("nop") for _ in range(count)])


def walk(cores: km.Cores, messages: int, hops: int) -> np.ndarray:
    """Gives the number of forwards."""
    mail, forwards = cores.messages, np.zeros(len(cores), int)
    number = cores.rank[:, None] + cores.size * np.arange(-(-messages // cores.size))
    mail.send(number % mail.count, np.stack([np.full_like(number, hops), number], -1), where=number < messages)
    for packet in mail:
        left, state = packet.words[:, 0], packet.words[:, 1] * np.uint32(1664525) + np.uint32(1013904223)
        packet.forward((state >> 8) % mail.count, np.stack([left - 1, state], -1), where=left > 0)
        packet.consume(where=left == 0)
        np.add.at(forwards, packet.lane, left > 0)
    return cores.reduce(forwards)


def forwards(messages: int, hops: int) -> None:
    with km.Session(machine="blackhole") as session:
        run = session.load(km.Program("walk", {"walk": walk}).dynamic("walk"))
        assert command(run, "walk", messages, hops) == messages * hops


def arithmetic(rows: np.ndarray) -> None:
    rows[:] = 0.5 * rows + np.sqrt(rows * rows + 1)


def centre(cores: km.Cores, address: int, form: int) -> None:
    rows = cores.l1(address)
    rows[:, 0] -= cores.all_reduce(rows[:, 0], form=form) / cores.size


def on_a_wafer(words: int, repeats: int) -> None:
    rows = np.random.default_rng(0).random((WAFER[0] * WAFER[1], words), np.float32)
    kernels = {"arithmetic": lambda cores, address: arithmetic(cores.l1(address)), "centre": centre}
    with km.Session(machine="wse3", grid=WAFER) as session:
        tensor = session.tensor(rows, "float32", shard_grid=WAFER)
        run = session.load(km.Program("wafer", kernels))
        works = partial(command, run, "arithmetic", tensor.address), partial(arithmetic, rows)
        ours, plain = map(min, zip(*([timed(work) for work in works] for _ in range(repeats)), strict=True))
        print(f"a kernel on {words} words a core: {ours:.4f} s, numpy {plain:.4f} s, ratio {ours / plain:.2f}")
        assert np.array_equal(session.read(tensor).view(np.float32), rows)
        for form, name in enumerate(("owner", "tree")):
            seconds = median(timed(partial(command, run, "centre", tensor.address, form)) for _ in range(repeats))
            print(f"  with an all-reduce by {name}: {seconds:.3f} s a command")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    works = {
        "100,000 NOPs on 120 cores": partial(nops, 100_000),
        "a million forwards, of 10,000 messages": partial(forwards, 10_000, 100),
        "a million forwards, of 1,000 messages": partial(forwards, 1000, 1000),
    }
    for name, work in works.items():
        print(f"{name}: {median(timed(work) for _ in range(repeats)):.2f} s", flush=True)
    for words in (1, 16, 256):
        on_a_wafer(words, repeats)


if __name__ == "__main__":
    main()
