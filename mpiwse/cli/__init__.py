"""The `mpiwse` command: argument handling and printing."""

import os
import sys

from mpiwse.common import stopping

_THREAD_LIMITS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


def limit_threads() -> None:
    """Ranks fill the cores, so no library should start a thread for each. This must precede numpy's import."""
    threads = os.environ.setdefault("OMP_NUM_THREADS", "1").partition(",")[0] or "1"
    for variable in _THREAD_LIMITS:
        os.environ.setdefault(variable, threads)


def main() -> None:
    limit_threads()
    # A signal that comes while the libraries load should lead to a checkpoint too.
    if sys.argv[1:2] == ["run"] and any(word.partition("=")[0] == "--checkpoint" for word in sys.argv):
        stopping.listen()
    from mpiwse.cli.app import run_command_line

    raise SystemExit(run_command_line(sys.argv[1:]))
