"""A checkpoint beside a plain synced write of as many bytes, and a restore beside a cold read.

    python benchmarks/checkpoints.py [--size large] [--ranks 2] [--repeats 3]

It writes to the working directory, and needs an otherwise idle Linux machine.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from scale import run

BLOCK = np.random.default_rng(0).bytes(2**22)


def forget(path: Path) -> None:
    """Drops a synced file from the page cache."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def plain_write_and_read(path: Path, size: int) -> tuple[float, float]:
    started = time.perf_counter()
    with path.open("wb", buffering=0) as file:
        for _ in range(size // len(BLOCK)):
            file.write(BLOCK)
        os.fsync(file.fileno())
    written = time.perf_counter() - started
    forget(path)
    space, started = bytearray(len(BLOCK)), time.perf_counter()
    with path.open("rb", buffering=0) as file:
        while file.readinto(space):
            pass
    return written, time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", default="large")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("".join(f"{name:>13}" for name in ("GB", "save s", "write s", "restore s", "cold read s", "peak GB")))
    ratios = []
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory(dir=".") as scratch:
            folder = Path(scratch, "checkpoints")
            command = ("acoustic", "--size", options.size, "--ranks", options.ranks, "--steps", 1, "--resume")
            saving = run(*command, "--checkpoint", folder)["measured"]
            files = list(folder.rglob("*.h5"))
            size = sum(path.stat().st_size for path in files)
            for path in files:
                forget(path)
            restoring = run(*command, "--checkpoint", folder)["measured"]
            shutil.rmtree(folder)
            write, read = plain_write_and_read(Path(scratch, "plain"), size)
        peak = max(saving["peak_bytes_per_rank"], restoring["peak_bytes_per_rank"])
        row = (size / 1e9, saving["io_seconds"], write, restoring["io_seconds"], read, peak / 1e9)
        print("".join(f"{value:>13.2f}" for value in row), flush=True)
        ratios.append((saving["io_seconds"] / write, restoring["io_seconds"] / read))
    save, restore = (median(column) for column in zip(*ratios, strict=True))
    print(f"Median ratios: save / write {save:.2f}, restore / cold read {restore:.2f}")


if __name__ == "__main__":
    main()
