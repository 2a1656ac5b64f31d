"""Two ranks on two test hosts over TCP, one core each, beside one rank and beside the forecast.

    python benchmarks/ranks.py [--quick] [--delay 0.0002] [--turns 3]
    python benchmarks/ranks.py --paper [--network FIGURES] [--turns 3]

The test hosts need root. --paper needs no hosts, and prints the table of docs/clusters.md instead.
Both need an otherwise idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from itertools import chain, product
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import mpiwse as mw
from mpiwse.common.columns import table
from mpiwse.common.units import format_duration, format_seconds, format_shape
from mpiwse.fabric.host import Supply
from mpiwse.fabric.tiling import Tiling
from mpiwse.stencil.engines import ENGINES
from mpiwse.stencil.engines.arrangement import choose_tiling
from mpiwse.stencil.plan.lowering import lower
from mpiwse.stencil.run.forecast import Forecaster, Step
from mpiwse.stencil.run.workloads import Problem, load_program

sys.path.append(str(Path(__file__).parents[1]))
from tests.hosts import Hosts, why_no_hosts

MPIWSE = [sys.executable, "-m", "mpiwse"]
DEPTHS = {"acoustic": 604, "seismic": 450}
# Each tile's columns, the steps that take about a second, and the share of one rank's rate that is the goal.
TILES = [((24, 32), 2400, 0.70), ((256, 256), 36, 0.95)]
PAPER = ("jacobian", "diffusion", "acoustic", "seismic")


class Turn(NamedTuple):
    # Of a step.
    seconds: float
    # As shares of one rank's rate for each core: that of the two ranks, and of two separate runs of a tile at once.
    rate: float
    apart: float
    # As shares of the time. The exchange includes waiting, and most of what the relay of a delay takes from the cores.
    exchange: float
    relay: float
    # Of the forecast's time.
    error: float


def on_hosts(hosts: Hosts, *words: object) -> Any:
    done = subprocess.run(hosts.launch([*MPIWSE, *words, "--json"]), stdout=subprocess.PIPE, check=True, timeout=120)
    return json.loads(done.stdout)


def rate_of_one_rank(name: str, grid: str, steps: int) -> float:
    measured = mw.run(name, grid=grid, steps=steps, gather=False).measured
    assert measured
    return measured.gpts_per_s


def compare(name: str, tile: tuple[int, int], steps: int, links: dict[str, Hosts], turns: int) -> dict[str, list[Turn]]:
    """A shared computer's speed drifts, so a turn measures all that it compares, the network too."""
    grid, figures = format_shape((2 * tile[0], tile[1], DEPTHS[name])), defaultdict(list)
    for _ in range(turns):
        with ProcessPoolExecutor(2) as pool:
            apart = min(pool.map(rate_of_one_rank, [name] * 2, [format_shape((*tile, DEPTHS[name]))] * 2, [steps] * 2))
        alone = rate_of_one_rank(name, grid, steps)
        for link, hosts in links.items():
            network, relayed = on_hosts(hosts, "doctor")["network"]["detail"], hosts.relay_seconds()
            measured = on_hosts(hosts, "run", name, "--grid", grid, "--steps", steps, "--tiles", "2x1")["measured"]
            dry = mw.run(name, grid=grid, steps=steps, dry_run=True, ranks=2, tiles="2x1", network=network)
            assert dry.forecast
            seconds = measured["seconds"]
            turn = Turn(
                seconds=seconds / steps,
                rate=measured["gpts_per_s"] / alone / 2,
                apart=apart / alone,
                exchange=measured["exchange_seconds"] / seconds,
                relay=(hosts.relay_seconds() - relayed) / seconds / 2,
                error=dry.forecast.seconds / seconds - 1,
            )
            figures[link].append(turn)
            print(f"{name} on {format_shape(tile)}, delay {link}: {turn.rate:.0%} with {network}", flush=True)
    return figures


def two_hosts(delay: float, turns: int, quick: bool) -> None:
    if reason := why_no_hosts():
        raise SystemExit(reason)
    with ExitStack() as stack:
        os.environ["MPIWSE_CACHE"] = folder = stack.enter_context(tempfile.TemporaryDirectory())
        links = {
            label: stack.enter_context(Hosts(2, delay=seconds, pinned=True, cache=Path(folder)))
            for label, seconds in (("none", 0), (format_seconds(delay), delay))
        }
        rows: list[tuple[str, ...]] = [
            ("Stencil", "Tile", "Delay", "A step", "Rate", "Goal", "Apart", "Exchange", "Relay", "Forecast's error")
        ]
        for tile, steps, goal in TILES[:1] if quick else TILES:
            for name in DEPTHS:
                found = compare(name, tile, steps // 2 if quick else steps, links, 1 if quick else turns)
                for link, each in found.items():
                    middle, errors = Turn._make(map(median, zip(*each, strict=True))), [turn.error for turn in each]
                    shares = (f"{x:.0%}" for x in (middle.rate, goal, middle.apart, middle.exchange, middle.relay))
                    error = f"{middle.error:+.0%} ({min(errors):+.0%} to {max(errors):+.0%})"
                    rows.append((name, format_shape(tile), link, format_seconds(middle.seconds), *shares, error))
        print(table(rows, indent=""))


def median_step(turns: Sequence[Forecaster], tiling: Tiling) -> Step:
    return sorted((each.step_on(tiling) for each in turns), key=lambda step: step.seconds)[len(turns) // 2]


def paper_table(network: str | None, turns: int) -> None:
    print(f"| Ranks | Tile | {' | '.join(f'`{name}`' for name in PAPER)} |\n{'|---' * (2 + len(PAPER))}|")
    plans = [lower(load_program(Problem(name, size="large", steps=100_000), print)) for name in PAPER]
    tilings = {4**power: choose_tiling(plans[0].program.grid, 4**power) for power in range(8)}
    forecasters, *timers = (
        [Forecaster(plan, ENGINES["fused"], Supply.here(), network) for plan in plans] for _ in range(1 + turns)
    )
    # A turn goes through the whole table, so that a slow spell of the computer spoils only one time of each cell.
    for timer, tiling in product(chain(*timers), tilings.values()):
        timer.step_on(tiling)
    for forecaster, *own in zip(forecasters, *timers, strict=True):
        forecaster.step_on = cache(partial(median_step, own))
    for ranks, tiling in tilings.items():
        cells = [f"{ranks:,}", format_shape(map(tiling.widest, (0, 1)))]
        for each in (forecaster.on(tiling, ranks) for forecaster in forecasters):
            limit = "" if each.limit == "cells" else f" ({each.limit.replace('_', ' ')})"
            cells.append(f"{format_duration(each.seconds)}, {each.efficiency:.0%}{limit}")
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="one short turn, on the small tiles")
    parser.add_argument("--delay", type=float, default=0.0002, help="the seconds that are added to each packet")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--paper", action="store_true")
    parser.add_argument("--network")
    options = parser.parse_args()
    if options.paper:
        paper_table(options.network, options.turns)
    else:
        two_hosts(options.delay, options.turns, options.quick)


if __name__ == "__main__":
    main()
