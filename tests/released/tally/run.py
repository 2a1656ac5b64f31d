"""Launches `count` three times. With TALLY_STOPS set, it asks for a checkpoint after the first."""

import os
import signal

import numpy as np
from cerebras.sdk.runtime.sdkruntimepybind import MemcpyDataType, MemcpyOrder, SdkRuntime

COPY = {"streaming": False, "order": MemcpyOrder.ROW_MAJOR, "data_type": MemcpyDataType.MEMCPY_32BIT, "nonblock": False}

runner, totals = SdkRuntime("out"), np.array([1, 2], np.uint32)
runner.load()
runner.run()
runner.memcpy_h2d(runner.get_id("total"), totals, 0, 0, 2, 1, 1, **COPY)
for launch in range(3):
    if launch == 1 and "TALLY_STOPS" in os.environ:
        os.kill(os.getpid(), signal.SIGUSR1)
    runner.launch("count", nonblock=False)
runner.memcpy_d2h(totals, runner.get_id("total"), 0, 0, 2, 1, 1, **COPY)
runner.stop()
print(totals.tolist())
