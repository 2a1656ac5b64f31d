"""Map/collect: groups of cores sum bfloat16 tiles from DRAM, and the host checks every job against numpy.

It prints one line of JSON, and exits with 1 unless that says "ok".
"""

import argparse
import json
import sys
import time
from collections import defaultdict
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import mpiwse.commands as km

INPUT, OUTPUT = km.Buffer(0, "bfloat16", 2048, 16), km.Buffer(16, "bfloat16", 2048, 2)
# Jobs start at different tiles, so that one that wrote another's sums would show.
SHIFTS = 61
LARGEST_ERROR = 1e-2

program = km.Program(
    "mapcollect",
    buffers=[INPUT, OUTPUT],
    compute={"math_fidelity": "HiFi4", "fp32_dest_acc_en": True},
    handlers={"map": 1, "stall": 2, "align": 3, "late": 4, "bad_item": 5, "result": 6},
)


@program.kernel("map")
def map_tiles(
    cores: km.Cores, source: int, tiles: int, target: int, page: int, slow_cycles: int, slow_rank: int, first_tile: int
) -> None:
    start, length = cores.partition(tiles)
    total, most = np.zeros((len(cores), 32, 32), np.float32), -(-tiles // cores.size)
    for done in range(0, most, INPUT.pages):
        batch = np.arange(done, min(done + INPUT.pages, most))
        pages, wanted = first_tile + start[:, None] + batch, batch < length[:, None]
        total = cores.sum_tiles(cores.read(source, pages, wanted, INPUT.index), length - done, total)
    cores.spend(slow_cycles, where=cores.rank == slow_rank)
    cores.write(target, page + cores.rank, total, buffer=OUTPUT.index)


@program.kernel("stall")
def stall(cores: km.Cores, rank: int) -> None:
    cores.stall(where=cores.rank == rank)


@program.kernel("align")
def align(cores: km.Cores, *words: int) -> None:
    """a9 is the low word of a time."""
    ahead = (words[9] - cores.clock) % 2**32
    cores.spend(ahead, where=ahead < 2**31)


@program.kernel("late")
def late(cores: km.Cores, rank: int, cycles: int) -> None:
    cores.spend(cycles, where=cores.rank == rank)


@program.kernel("bad_item")
def bad_item(cores: km.Cores, rank: int, is_reader: int, address: int) -> None:
    """One rank moves a page more than its buffer has."""
    buffer, faulty = INPUT if is_reader else OUTPUT, cores.rank == rank
    pages = np.zeros((len(cores), buffer.pages + 1), int)
    if is_reader:
        cores.read(address, pages, faulty, buffer.index)
    else:
        cores.write(address, pages, 0, faulty, buffer.index)


@program.kernel("result")
def result(cores: km.Cores, base: int) -> np.ndarray:
    return base + cores.rank


class Job(NamedTuple):
    number: int
    handler: str
    group: tuple[int, int]
    args: list[int]
    # For a map: which output tensor it writes, and its first page there.
    place: tuple[int, int] = (0, 0)


def parse() -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    parser = argparse.ArgumentParser("mapcollect", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--jobs", type=int, default=20)
    add(
        "--groups",
        choices=["fixed", "random", "pair", "rotate"],
        default="fixed",
        help="pair: the grid's halves in turn",
    )
    add("--first", type=int, default=0, help="of a fixed group")
    add("--count", type=int, default=8, help="of a fixed or a rotating group")
    add("--depth", type=int, default=4, help="commands in flight")
    add("--handler", type=str.lower, choices=["map", "nop", "align", "late", "bad_item", "result"], default="map")
    add("--tiles", type=int, default=64, help="that a job sums")
    add("--out-tensors", type=int, default=1, help="in the ring of outputs; a job that is overwritten is not checked")
    add("--out-pages", type=int, default=2048, help="of each")
    add("--no-check", action="store_true")
    add("--trace", action="store_true", help="add the phases of a command, and count the jobs that overlap")
    add("--stall", type=int, metavar="JOB", help="make this job, counted from 0, one that misses its deadline")
    add("--stall-rank", type=int, default=0, help="the rank that stalls, is late, or has the bad item")
    add("--cycles", type=int, default=13500, help="how late that is, or how far apart aligned jobs report")
    add("--deadline", type=float, default=1.0, help="modelled seconds")
    add("--grid", type=int, nargs=2, metavar=("COLUMNS", "ROWS"), help="part of the machine")
    add("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in ("jobs", "count", "tiles", "out_tensors", "out_pages", "first", "stall_rank", "cycles", "seed"):
        least = 0 if name in ("first", "stall_rank", "cycles", "seed") else 1
        if not least <= getattr(options, name) < 2**31:
            parser.error(f"--{name.replace('_', '-')} must be from {least} to {2**31 - 1}")
    if options.stall is not None and not 0 <= options.stall < options.jobs:
        parser.error(f"--stall must be a job from 0 to {options.jobs - 1}")
    return parser, options


def groups_of(options: argparse.Namespace, cores: int, random: np.random.Generator) -> list[tuple[int, int]]:
    jobs, half = range(options.jobs), max(cores // 2, 1)
    if options.groups == "random":
        counts = random.integers(1, cores, options.jobs, endpoint=True)
        return list(zip(random.integers(0, cores - counts, endpoint=True).tolist(), counts.tolist(), strict=True))
    if options.groups == "pair":
        return [(job % 2 * (cores - half), half) for job in jobs]
    if options.groups == "rotate":
        return [(job % max(cores // options.count, 1) * options.count, options.count) for job in jobs]
    return [(options.first, options.count)] * options.jobs


def jobs_of(
    options: argparse.Namespace, groups: list[tuple[int, int]], inputs: list[km.Tensor], outputs: list[km.Tensor]
) -> list[Job]:
    jobs, tensor, page, rank = [], 0, 0, options.stall_rank
    for number, group in enumerate(groups):
        handler = "stall" if number == options.stall else options.handler
        if handler == "map":
            if page + group[1] > options.out_pages:
                tensor, page = (tensor + 1) % len(outputs), 0
            args = [inputs[number % 2].address, options.tiles, outputs[tensor].address, page, 0, 0, number % SHIFTS]
            jobs.append(Job(number, handler, group, args, (tensor, page)))
            page += group[1]
            continue
        words = {
            "nop": [],
            "stall": [rank],
            "align": [0] * 9 + [(number + 1) * options.cycles % 2**32],
            "late": [rank, options.cycles],
            "bad_item": [rank, number % 2, outputs[0].address],
            "result": [1000 + number],
        }
        jobs.append(Job(number, handler, group, words[handler]))
    return jobs


def errors_of(jobs: list[Job], inputs: list[np.ndarray], outputs: list[km.Tensor]) -> dict[int, float]:
    """Of each job whose pages no later one overwrote. For an even job that is 0 or infinite."""
    written = [tensor.read().reshape(-1, 32, 32) for tensor in outputs]
    is_taken, errors = np.zeros((len(outputs), outputs[0].pages), bool), {}
    running = [np.concatenate([np.zeros((1, 32, 32)), tiles.cumsum(0, np.float64)]) for tiles in inputs]
    for job in reversed(jobs):
        (tensor, page), count, tiles, first = job.place, job.group[1], job.args[1], job.args[6]
        if not is_taken[tensor, page : page + count].any():
            sizes = [len(part) for part in np.array_split(range(tiles), count)]
            wanted = np.diff(running[job.number % 2][first + np.cumsum([0, *sizes])], axis=0)
            found = written[tensor][page : page + count]
            if job.number % 2:
                total = wanted.sum(0)
                errors[job.number] = float(np.linalg.norm(found.sum(0, np.float64) - total) / np.linalg.norm(total))
            else:
                errors[job.number] = 0 if np.array_equal(found, wanted.astype(ml_dtypes.bfloat16)) else np.inf
        is_taken[tensor, page : page + count] = True
    return errors


def is_as_planned(job: Job, outcome: km.Event | km.CommandTimeout, faulty: set[int], trace: Any, per_us: float) -> bool:
    """A job behind a faulty core may miss its deadline too."""
    if isinstance(outcome, km.CommandTimeout):
        silent = {core["core"] for core in outcome.cores}
        return silent <= faulty and (job.handler not in ("stall", "bad_item") or job.group[0] + job.args[0] in silent)
    if job.handler in ("late", "align"):
        command = trace.command(outcome.handle)
        earliest = job.args[9] if job.handler == "align" else command.first_taken * per_us + job.args[1]
        return bool(command.last_finished * per_us >= earliest - 0.5)
    return job.handler not in ("stall", "bad_item") and (job.handler != "result" or outcome.result == job.args[0])


def end_states(run: km.Run) -> dict[str, list[list[int]]]:
    """The first and last core of each run of cores that ended alike."""
    states = defaultdict(list)
    for state, cores in groupby(
        run.state(), lambda c: f"gave up ({c['gave_up']}) in {c['where']}" if c["gave_up"] else "ended"
    ):
        numbers = [core["core"] for core in cores]
        states[state].append([numbers[0], numbers[-1]])
    return dict(states)


def traced(trace: Any, handles: list[int]) -> dict[str, Any]:
    phases = [trace.phases(handle) for handle in handles]
    apart = [
        (a, b)
        for a, b in pairwise(handles)
        if sum(one := trace.command(a).group) <= (other := trace.command(b).group)[0] or sum(other) <= one[0]
    ]
    return {
        "mean_phases_us": {name: round(float(np.mean([each[name] for each in phases])), 3) for name in phases[0]},
        "disjoint_neighbours": len(apart),
        "overlapped": sum(trace.lead(a, b) > 0 for a, b in apart),
    }


def main() -> int:
    parser, options = parse()
    random = np.random.default_rng(options.seed)
    shape = (options.tiles + SHIFTS, 32, 32)
    values = [random.integers(-2, 2, shape, endpoint=True), random.uniform(-1, 1, shape).astype(ml_dtypes.bfloat16)]
    with km.Session(grid=options.grid) as session:
        groups = groups_of(options, session.grid[0] * session.grid[1], random)
        if options.handler == "map" and (widest := max(count for _, count in groups)) > options.out_pages:
            parser.error(f"a group of {widest} cores writes more than --out-pages {options.out_pages}")
        inputs = [session.tensor(tiles, "bfloat16", "tile") for tiles in values]
        outputs = [session.empty((options.out_pages, 32, 32), "bfloat16", "tile") for _ in range(options.out_tensors)]
        jobs = jobs_of(options, groups, inputs, outputs)
        singled_out = [job for job in jobs if job.handler in ("stall", "late", "bad_item")]
        if any(options.stall_rank >= job.group[1] for job in singled_out):
            parser.error(f"--stall-rank {options.stall_rank} is outside a job's group")
        is_traced = options.trace or options.handler in ("late", "align")
        run = session.load(program, options.depth, options.jobs if is_traced else 0, options.deadline)

        began = time.perf_counter()
        handles = [run.submit(job.handler, job.group, job.args, result=job.handler == "result") for job in jobs]
        submitting = time.perf_counter() - began
        run.drain(timeout=min(options.deadline * (options.jobs + 1), 1e6))
        outcomes: list[km.Event | km.CommandTimeout] = []
        for handle in handles:
            try:
                outcomes.append(run.wait(handle))
            except km.CommandTimeout as timeout:
                outcomes.append(timeout)
        figures = run.stop()
        maps = [job for job in jobs if job.handler == "map" and not options.no_check]
        errors = errors_of(maps, [tiles.astype(np.float64) for tiles in values], outputs) if maps else {}

    timeouts = {
        job.number: each for job, each in zip(jobs, outcomes, strict=True) if isinstance(each, km.CommandTimeout)
    }
    errors = {number: error for number, error in errors.items() if number not in timeouts}
    faulty = {job.group[0] + options.stall_rank for job in singled_out if job.handler != "late"}
    wrong = {number for number, error in errors.items() if not error <= LARGEST_ERROR}
    for job, outcome in zip(jobs, outcomes, strict=True):
        if not is_as_planned(job, outcome, faulty, run.trace(), session.clock_hz / 1e6):
            wrong.add(job.number)
    latencies = [each.microseconds for each in outcomes if isinstance(each, km.Event) and each.microseconds]
    first = next(iter(timeouts.values()), None)
    line = {
        **{name: figures[name] for name in ("machine", "grid", "ranks")},
        **{name: getattr(options, name) for name in ("jobs", "handler", "groups", "depth")},
        "modelled_us_per_job": round(figures["modelled"]["microseconds"] / options.jobs, 3),
        "measured_us_per_job": round((submitting + figures["measured"]["seconds"]) * 1e6 / options.jobs, 1),
        "modelled_latency_us": {"mean": round(float(np.mean(latencies)), 2), "max": max(latencies)}
        if latencies
        else None,
        "assumes": figures["modelled"]["assumes"],
        "checked": len(errors),
        "bit_exact": sum(error == 0 for number, error in errors.items() if number % 2 == 0),
        "worst_relative_rms": max((error for n, error in errors.items() if n % 2 and np.isfinite(error)), default=None),
        "wrong": len(wrong),
        "timeouts": len(timeouts),
        "timeout": first and {"cores": [core["core"] for core in first.cores], "message": str(first)},
        "hazards": [hazard.text for hazard in run.hazards],
        "end_states": end_states(run),
        **({"trace": traced(run.trace(), handles)} if options.trace else {}),
        "ok": not wrong and (options.no_check or not run.hazards),
    }
    print(json.dumps(line))
    return 0 if line["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
