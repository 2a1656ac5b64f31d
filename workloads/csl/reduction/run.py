"""Sums a vector over all PEs, and checks every PE's total against numpy."""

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
width, height, length = (int(params[name]) for name in ("width", "height", "length"))

values = np.random.default_rng(0).random((height, width, length), np.float32)
totals = np.empty_like(values)

runner = SdkRuntime(options.name, cmaddr=options.cmaddr)
runner.load()
runner.run()
runner.memcpy_h2d(runner.get_id("values"), values.ravel(), 0, 0, width, height, length, **COPY)
runner.launch("sum", nonblock=False)
runner.memcpy_d2h(totals.ravel(), runner.get_id("values"), 0, 0, width, height, length, **COPY)
runner.stop()

# cumsum adds one term at a time, as the PEs do: from the east, and then from the south.
row_sums = values[:, ::-1].cumsum(axis=1)[:, -1]
np.testing.assert_array_equal(totals, np.broadcast_to(row_sums[::-1].cumsum(axis=0)[-1], totals.shape))
print(f"The sum of {length} values over {width}x{height} PEs: equal to numpy's")
