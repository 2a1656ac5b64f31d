"""The `mpiwse` command: argument handling and printing."""

import os
import sys

from mpiwse.common import stopping

_THREAD_LIMITS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


def main() -> None:
    # A signal that comes while the libraries load should lead to a checkpoint too.
    if any(word.partition("=")[0] == "--checkpoint" for word in sys.argv):
        stopping.listen()
    # Ranks fill the cores, so no library should start a thread for each. This must precede numpy's import.
    threads = os.environ.setdefault("OMP_NUM_THREADS", "1").partition(",")[0] or "1"
    for variable in _THREAD_LIMITS:
        os.environ.setdefault(variable, threads)
    from mpiwse.cli.app import run_command_line

    status = run_command_line()
    stopping.ignore()
    raise SystemExit(status)
