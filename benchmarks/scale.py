"""Time and memory against the size of the problem, and the time to start.

    python benchmarks/scale.py [--ranks 2] [--wafer]

With --wafer, also runs each built-in on 750x994 PEs with an output file, which takes 12 GiB of memory
and as much disk. Needs an otherwise idle machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from math import prod
from typing import Any

from mpiwse.stencil.run.workloads import Problem, built_ins, load_program

# 3.16 squared is 10.
SMALLER, LARGER = (237, 237), (750, 750)
REPEATS = 3


def run(*arguments: object) -> dict[str, Any]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "mpiwse", "run", *map(str, arguments), "--json"]
    result: dict[str, Any] = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    return result | {"wall": time.perf_counter() - started}


def growth(name: str, ranks: int) -> tuple[float, float]:
    """Time and memory per point on the larger grid, over those on the smaller."""
    z = load_program(Problem(name), print).grid[2]
    idle = run(name, "--grid", "20x20x20", "--ranks", ranks)["measured"]["peak_bytes_per_rank"]
    rounds = [
        [run(name, "--grid", f"{x}x{y}x{z}", "--steps", 24, "--ranks", ranks) for x, y in (SMALLER, LARGER)]
        for _ in range(REPEATS)
    ]
    rates = [max(result["measured"]["gpts_per_s"] for result in size) for size in zip(*rounds, strict=True)]
    memory = [(result["measured"]["peak_bytes_per_rank"] - idle) / prod(result["grid"]) for result in rounds[0]]
    return rates[0] / rates[1], memory[1] / memory[0]


def full_wafer(name: str, ranks: int) -> str:
    program = load_program(Problem(name, size="large"), print)
    share = sum(field.box.size * field.dtype.itemsize for field in program.fields.values()) / ranks
    with tempfile.TemporaryDirectory(dir=".") as folder:
        result = run(name, "--size", "large", "--steps", 12, "--ranks", ranks, "--output", f"{folder}/out.h5")
    measured = result["measured"]
    peak = measured["peak_bytes_per_rank"]
    return f"{measured['gpts_per_s']:>9.2f}{peak / 1e9:>10.2f}{share / 1e9:>10.2f}{result['wall']:>9.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--wafer", action="store_true")
    options = parser.parse_args()

    for ranks in (1, options.ranks):
        starts = sorted(run("jacobian", "--grid", "20x20x20", "--steps", 1, "--ranks", ranks)["wall"] for _ in range(5))
        print(f"One step of 20x20x20 with --ranks {ranks}, median of 5: {starts[2]:.2f} s")
    print("\nAt ten times the points: time per point, and memory per point beyond an idle rank's")
    for name in built_ins():
        print(f"{name:<10}" + "".join(f"{ratio:>9.2f}" for ratio in growth(name, options.ranks)), flush=True)
    if options.wafer:
        print(f"\n{'750x994':<10}{'GPts/s':>9}{'peak GB':>10}{'share GB':>10}{'wall s':>9}")
        for name in built_ins():
            print(f"{name:<10}{full_wafer(name, options.ranks)}", flush=True)


if __name__ == "__main__":
    main()
