"""Sends values through the workers, and checks the results and their order against numpy."""

import argparse
import json
from pathlib import Path

import numpy as np
from cerebras.sdk.runtime.sdkruntimepybind import (  # type: ignore[import-not-found]
    MemcpyDataType,
    MemcpyOrder,
    SdkRuntime,
)

COPY = {"streaming": False, "order": MemcpyOrder.ROW_MAJOR, "data_type": MemcpyDataType.MEMCPY_32BIT, "nonblock": False}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--name", default="out", help="cslc's output folder")
parser.add_argument("--cmaddr", help="a CS system's address")
options = parser.parse_args()
params = json.loads(Path(options.name, "out.json").read_text())["params"]
workers, block, rounds = (int(params[name]) for name in ("workers", "block", "rounds"))

inputs = np.random.default_rng(0).random(rounds * workers * block, np.float32)
results = np.empty_like(inputs)

runner = SdkRuntime(options.name, cmaddr=options.cmaddr)
runner.load()
runner.run()
runner.memcpy_h2d(runner.get_id("inputs"), inputs, 0, 0, 1, 1, inputs.size, **COPY)
runner.launch("process", nonblock=False)
runner.memcpy_d2h(results, runner.get_id("results"), 0, 0, 1, 1, results.size, **COPY)
runner.stop()

np.testing.assert_array_equal(results, inputs * (inputs + 1))
print(f"{rounds * workers} blocks of {block} through {workers} workers: equal to numpy's")
