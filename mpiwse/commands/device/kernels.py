"""Runs a Python kernel on one rank's lanes."""

import traceback
from pathlib import Path
from typing import Any

from mpiwse.commands.device.cores import Cores
from mpiwse.commands.device.lanes import Lanes, lane_shape
from mpiwse.commands.device.steps import Abandoned
from mpiwse.commands.device.tasks import Failure
from mpiwse.commands.errors import BadCall
from mpiwse.commands.words import MASK

_PACKAGE = str(Path(__file__).parents[1])


def run_python_kernel(lanes: Lanes) -> tuple[int, Failure | None]:
    """The first lane's result word, and the traceback of a failure."""
    kernel, words = lanes.tile.loaded.kernels[lanes.command.handler], lanes.command.args
    try:
        cores = Cores(lanes)
        returned = kernel.function(cores, *words[: kernel.most_words], *[0] * (kernel.least_words - len(words)))
        cores._finish()
        return _result_word(lanes, returned) if lanes.command.result else 0, None
    except Abandoned:
        return 0, None
    except (Exception, SystemExit) as error:
        return 0, Failure(_kernel_traceback(error))


def _result_word(lanes: Lanes, returned: Any) -> int:
    if returned is None:
        return 0
    if isinstance(returned, int):
        return returned & MASK
    values = lanes.each(returned, "what a kernel returns")
    if values.dtype.kind not in "biu" or values[0].size != 1:
        raise BadCall(
            f"a result word is a whole number for each lane, and the kernel returns {values.dtype} of shape "
            f"{lane_shape(values)}. For the bits of float32, use .view('u4')."
        )
    return int(values[0].item()) & MASK


def _kernel_traceback(error: BaseException) -> str:
    """Our own frames stay only below the kernel's, and only in a failure that we did not mean."""
    report = traceback.TracebackException.from_exception(error)
    frames = report.stack[1:]
    while isinstance(error, BadCall) and frames and frames[-1].filename.startswith(_PACKAGE):
        frames.pop()
    report.stack = traceback.StackSummary.from_list(frames)
    return "".join(report.format()).replace(f"{BadCall.__module__}.{BadCall.__name__}:", "ValueError:")
