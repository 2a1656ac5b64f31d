"""The engines beside Devito, whole-array numpy and a plain memory copy, on the same cores.

    python benchmarks/stencils.py [--cores 2] [--pes 300] [--steps 48] [--repeats 3]

Needs the `devito` extra, a C compiler, and an otherwise idle machine. Every figure is the best of the
repeats, which take turns so that a slow spell hits all alike. Devito's result is checked against ours.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

import mpiwse as mw

HERE = Path(__file__).parent
# ring(d) is the sum of the six cells at distance d.
Formula = Callable[[Any, Any, Callable[[int], Any]], Any]


@dataclass(frozen=True)
class Case:
    label: str
    workload: str
    z: int
    radius: int
    # The same stencil for Devito and for numpy, with its coefficients folded by hand: (u, u_prev, ring).
    formula: Formula
    levels: int = 2


def _eighth_order_wave(u: Any, previous: Any, ring: Callable[[int], Any]) -> Any:
    weights = [0.16 * w for w in (8 / 5, -1 / 5, 8 / 315, -1 / 560)]
    return (2 - 6 * sum(weights)) * u - previous + sum(w * ring(d) for d, w in enumerate(weights, 1))


HEADLINE = [
    Case("6-point jacobian", "jacobian", 900, 1, lambda u, _, ring: ring(1) * (1 / 6)),
    Case("13-point diffusion", "diffusion", 704, 2, lambda u, _, ring: 0.25 * u + 0.4 / 3 * ring(1) - ring(2) / 120),
    Case("25-point seismic", "seismic", 450, 4, lambda u, _, ring: 0.04 * (u + ring(1) + ring(2) + ring(3) + ring(4))),
]
OTHERS = [
    Case(
        "13-point acoustic", "acoustic", 604, 2, lambda u, p, ring: 0.8 * u - p + 0.64 / 3 * ring(1) - ring(2) / 75, 3
    ),
    Case("25-point wave (file)", str(HERE / "users_wave.py"), 450, 4, _eighth_order_wave, 3),
]
# Blocks in x and y. Devito leaves z whole unless `blockrelax` is set, which would halve its speed.
DEVITO_BLOCKS = [(8, 8), (16, 16), (32, 8), (32, 32), (64, 16), (16, 64), (150, 8), (150, 24), (150, 48)]


def ours(case: Case, shape: tuple[int, ...], engine: str, steps: int, cores: int) -> float:
    command = [sys.executable, "-m", "mpiwse", "run", case.workload, "--grid", "x".join(map(str, shape)), "--json"]
    command += ["--engine", engine, "--steps", str(steps), "--ranks", str(cores)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return float(json.loads(done.stdout)["measured"]["gpts_per_s"])


class InDevito:
    def __init__(self, case: Case, shape: tuple[int, ...]) -> None:
        import devito

        # Devito's halo plays the part of our fixed boundary.
        grid = devito.Grid(shape=tuple(n - 2 * case.radius for n in shape))
        u = devito.TimeFunction(name="u", grid=grid, time_order=case.levels - 1, space_order=(2, *[case.radius] * 2))

        def ring(distance: int) -> Any:
            return sum(u.subs(a, a + sign * distance * a.spacing) for a in grid.dimensions for sign in (-1, 1))

        self.operator = devito.Operator(devito.Eq(u.forward, case.formula(u, u.backward, ring)), language="openmp")
        self.levels = u.data_with_halo
        self.levels[:] = np.random.default_rng(0).random(shape, np.float32) + 1
        self.points = prod(grid.shape)

    def rate(self, steps: int, block: tuple[int, int]) -> float:
        """By Devito's own timer around its loops, which leaves out its Python."""
        summary = self.operator.apply(time_m=1, time_M=steps, x0_blk0_size=block[0], y0_blk0_size=block[1])
        return float(self.points * steps / sum(section.time for section in summary.values()) / 1e9)


def require_agreement(case: Case) -> None:
    shape, steps = (40, 44, 48), 3
    peer = InDevito(case, shape)
    start = np.array(peer.levels[0])
    fields = dict.fromkeys(("u", "u_prev")[: case.levels - 1], start)
    expected = mw.run(case.workload, grid=shape, steps=steps, fields=fields).fields["u"]
    peer.rate(steps, (8, 8))
    if np.abs(peer.levels[(steps + 1) % case.levels] - expected).max() > 1e-5 * np.abs(expected).max():
        raise SystemExit(f"{case.label}: Devito and mpiwse compute different things.")


def on_all_cores(cores: int, shape: tuple[int, ...], make: Callable[[tuple[int, ...]], Callable[[], int]]) -> float:
    """Each core works on its share, in a thread: numpy releases the interpreter's lock."""
    tasks = [make((shape[0] // cores, *shape[1:])) for _ in range(cores)]
    with ThreadPoolExecutor(cores) as pool:
        started = time.perf_counter()
        points = sum(pool.map(lambda task: task(), tasks))
        return points / (time.perf_counter() - started) / 1e9


def whole_array_step(case: Case, shape: tuple[int, ...]) -> Callable[[], int]:
    u, previous, following = (np.full(shape, 1.5, np.float32) for _ in range(3))
    r = case.radius

    def at(axis: int, by: int) -> tuple[slice, ...]:
        return tuple(slice(r + by * (a == axis), n - r + by * (a == axis)) for a, n in enumerate(shape))

    def ring(d: int) -> Any:
        return u[at(0, -d)] + u[at(0, d)] + u[at(1, -d)] + u[at(1, d)] + u[at(2, -d)] + u[at(2, d)]

    def step() -> int:
        following[at(0, 0)] = case.formula(u[at(0, 0)], previous[at(0, 0)], ring)
        return following[at(0, 0)].size

    return step


def copy_steps(shape: tuple[int, ...]) -> Callable[[], int]:
    source, target = (np.full(shape, 1.5, np.float32) for _ in range(2))

    def steps() -> int:
        for _ in range(8):
            np.copyto(target, source)
        return 8 * source.size

    return steps


def measure(case: Case, options: argparse.Namespace) -> dict[str, float]:
    shape, steps, cores = (options.pes, options.pes, case.z), options.steps, options.cores
    require_agreement(case)
    peer = InDevito(case, shape)
    blocks = [(min(x, shape[0] // cores - case.radius), min(y, shape[1] - 2 * case.radius)) for x, y in DEVITO_BLOCKS]
    best_block = max(blocks, key=lambda block: max(peer.rate(6, block) for _ in range(2)))
    contenders: dict[str, Callable[[], float]] = {
        "fused": partial(ours, case, shape, "fused", steps, cores),
        "Devito": partial(peer.rate, steps, best_block),
        "numpy": partial(ours, case, shape, "numpy", max(steps // 8, 1), cores),
        "whole-array": partial(on_all_cores, cores, shape, partial(whole_array_step, case)),
        "copy": partial(on_all_cores, cores, shape, copy_steps),
    }
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(options.repeats)]
    return {name: max(rates[name] for rates in rounds) for name in contenders}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in (("cores", 2), ("pes", 300), ("steps", 48), ("repeats", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS=str(options.cores), DEVITO_LANGUAGE="openmp", DEVITO_LOGGING="ERROR")
    print(f"Measured GPts/s on {options.cores} cores, {options.pes}x{options.pes} PEs, {options.steps} steps")
    names = ("fused", "Devito", "numpy", "whole-array", "copy", "fused/Devito", "numpy/whole")
    print(f"{'':<21}" + "".join(f"{name:>13}" for name in names))
    ratios = []
    for case in HEADLINE + OTHERS:
        rates = measure(case, options)
        ratios.append(rates["fused"] / rates["Devito"])
        row = (*rates.values(), ratios[-1], rates["numpy"] / rates["whole-array"])
        print(f"{case.label:<21}" + "".join(f"{value:>13.2f}" for value in row), flush=True)
    print(f"fused/Devito, geometric mean of the first three: {geometric_mean(ratios[: len(HEADLINE)]):.2f}")


if __name__ == "__main__":
    main()
