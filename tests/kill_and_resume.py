"""Kills a random rank with SIGKILL at seeded moments, and checks that every resume ends with the right digest.

python -m tests.kill_and_resume [KILLS]
"""

import random
import sys
import tempfile
import time
from pathlib import Path

import mpiwse as mw
from mpiwse.store.folder import checkpoints_in
from tests.processes import MPIWSE, finish, ranks_of, run_json, start, wait_until

GRID = "60x50x200"


def kill_and_resume(seed, folder):
    """Whether the kill left a checkpoint half written."""
    rng = random.Random(seed)
    name, ranks = rng.choice(["acoustic", "jacobian", "seismic"]), rng.choice([2, 2, 3])
    options = [name, "--grid", GRID, "--checkpoint", folder, "--resume", "--every", rng.randint(1, 9)]
    victim = start([MPIWSE, "run", *options, "--steps", "1e9"], ranks)
    try:
        wait_until((folder / ".mpiwse-claim").exists)
        target = sorted(ranks_of(victim), key=lambda rank: rank.pid)[rng.randrange(ranks)]
        time.sleep(rng.uniform(0, 0.8))
        if rng.random() < 0.6:
            wait_until(lambda: any(folder.glob(".mpiwse-partial-*")))
            time.sleep(rng.uniform(0, 0.01))
        target.kill()
    except BaseException:
        victim.terminate()
        raise
    finally:
        killed = finish(victim, seconds=60)
    assert killed.returncode
    torn = any(folder.glob(".mpiwse-partial-*"))

    saved = [int(path.name.split("-")[1]) for path in checkpoints_in(folder)]
    steps = max(saved, default=0) + rng.randint(1, 5)
    engine = rng.choice(["fused", "numpy"])
    resumed = run_json(*options, "--steps", steps, "--engine", engine, ranks=rng.choice([None, None, 2, 3]))
    assert (resumed["resumed_from"], resumed["notices"]) == (max(saved, default=None), []), seed
    assert resumed["digest"] == mw.run(name, grid=GRID, steps=steps).digest, seed
    assert not any(folder.glob(".mpiwse-*")), seed
    return torn


if __name__ == "__main__":
    kills, torn = int(sys.argv[1]) if sys.argv[1:] else 100, 0
    for seed in range(kills):
        with tempfile.TemporaryDirectory() as scratch:
            torn += kill_and_resume(seed, Path(scratch, "checkpoints"))
    print(f"{kills} kills, {torn} of them during a write: every resume gave the right digest.")
