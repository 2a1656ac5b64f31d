"""Where, when and with what a run is measured."""

import os
import platform
import re
import socket
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from math import ceil
from pathlib import Path
from typing import Any

from mpiwse.common.errors import InputError
from mpiwse.common.version import __version__
from mpiwse.fabric import host
from mpiwse.fabric.launcher import mpi_library

_CHECKOUT = Path(__file__).resolve().parents[2]
_LIBRARIES = ("numpy", "numba", "llvmlite", "mpi4py", "h5py")


def provenance() -> dict[str, Any]:
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "host": socket.gethostname(),
        "processor": _processor(),
        "cores": cores(),
        "commit": _commit(),
        "versions": _versions(),
        "job": os.environ.get("SLURM_JOB_ID") or os.environ.get("PBS_JOBID"),
    }


def cores() -> int:
    """The logical CPUs that ranks may use: those of the batch job's nodes, or of this process."""
    # As in "128(x2),64".
    nodes = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    per_node = [int(cpus) for cpus, times in nodes for _ in range(int(times or 1))]
    if len(per_node) > 1:
        return sum(per_node)
    if len(set(slots := _read(os.environ.get("PBS_NODEFILE", "")).split())) > 1:
        return len(slots)
    limits = [host.usable_cores(), *per_node]
    # A container may see every CPU, and still be given the time of only a few.
    if quota := re.fullmatch(r"(\d+) (\d+)\s*", _read("/sys/fs/cgroup/cpu.max")):
        limits.append(ceil(int(quota[1]) / int(quota[2])))
    return min(limits)


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _processor() -> str:
    named = re.search(r"^model name\s*:\s*(.+)", _read("/proc/cpuinfo"), re.MULTILINE)
    return named[1] if named else platform.machine()


def _commit() -> str | None:
    """Of mpiwse itself. An installed copy has none, even if it lies inside another project's repository."""
    if not (_CHECKOUT / ".git").exists():
        return None

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(_CHECKOUT), *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.strip()

    try:
        return git("rev-parse", "--short=12", "HEAD") + "-dirty" * bool(git("status", "--porcelain", "-uno"))
    except (OSError, subprocess.SubprocessError):
        return None


@cache
def _versions() -> dict[str, str]:
    versions = {"mpiwse": __version__, "Python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    with suppress(InputError):
        library = mpi_library()
        versions[library.vendor] = library.version
    return versions
