"""Computes y = Ax + b, and checks it against numpy."""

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
width, height, rows, columns = (int(params[name]) for name in ("width", "height", "rows", "columns"))

random = np.random.default_rng(0)
matrix = random.random((height * rows, width * columns), np.float32)
x, b = random.random(width * columns, np.float32), random.random(height * rows, np.float32)
y = np.empty_like(b)
# [PE's y, PE's x, column, row]
blocks = matrix.reshape(height, rows, width, columns).transpose(0, 2, 3, 1)

runner = SdkRuntime(options.name, cmaddr=options.cmaddr)
runner.load()
runner.run()
runner.memcpy_h2d(runner.get_id("A"), blocks.ravel(), 0, 0, width, height, rows * columns, **COPY)
runner.memcpy_h2d(runner.get_id("x"), x, 0, 0, width, 1, columns, **COPY)
runner.memcpy_h2d(runner.get_id("y"), b, 0, 0, 1, height, rows, **COPY)
runner.launch("multiply", nonblock=False)
runner.memcpy_d2h(y, runner.get_id("y"), width - 1, 0, 1, height, rows, **COPY)
runner.stop()

np.testing.assert_allclose(y, matrix.astype(np.float64) @ x + b, rtol=1e-5)
print(f"y = Ax + b for {len(b)}x{len(x)} on {width}x{height} PEs: close to numpy's")
