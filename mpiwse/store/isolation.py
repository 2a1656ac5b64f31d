"""Calls a function in a process of its own, because HDF5 can loop for ever, or crash, on a damaged file."""

import os
import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from mpiwse.common import stopping
from mpiwse.common.errors import Error

T = TypeVar("T")

_START = f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import {__name__} as it; it.serve()"
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)


class Derailed(Exception):
    """The function looped or crashed."""


def isolated(function: Callable[..., T], *arguments: Any) -> T:
    """Raises the function's own `Error`, `Derailed`, or OSError if the process was kept from its work."""
    # A request to checkpoint, sent to the whole job, must not end the child. It inherits the mask.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, stopping.SIGNALS)
    try:
        # A new interpreter, since MPI's networks do not all survive a fork. A parallel h5py must not start MPI in it.
        done = subprocess.run(
            [sys.executable, "-P", "-c", _START],
            input=pickle.dumps(sys.path) + pickle.dumps((function, arguments)),
            capture_output=True,
            env=os.environ | {"MPI4PY_RC_INITIALIZE": "0", "OPENBLAS_NUM_THREADS": "1"},
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if done.returncode == -signal.SIGVTALRM:
        raise Derailed("loops")
    if -done.returncode in _CRASHES:
        raise Derailed("crashes")
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(f"the process that reads it ended with status {done.returncode} ({last_words or 'no message'})")
    outcome: T | Error = pickle.loads(done.stdout)
    if isinstance(outcome, Error):
        raise outcome
    return outcome


def allow(seconds: float) -> None:
    """Ends the isolated process unless it calls again within this much processor time. A slow disk uses none."""
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)


def serve() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        outcome = function(*arguments)
    except Error as error:
        outcome = error
    allow(0)
    with answer:
        pickle.dump(outcome, answer)
    # HDF5 may crash as it shuts down after an error.
    os._exit(0)
