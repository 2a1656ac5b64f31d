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
from pathlib import Path
from typing import Any

from mpiwse.common.errors import InputError
from mpiwse.common.version import __version__
from mpiwse.fabric import host
from mpiwse.fabric.launcher import mpi_library

_CHECKOUT = Path(__file__).resolve().parents[2]
_LIBRARIES = ("numpy", "llvmlite", "mpi4py", "h5py")


def provenance(cores: int) -> dict[str, Any]:
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "host": socket.gethostname(),
        "processor": _processor(),
        "cores": cores,
        "commit": _commit(),
        "versions": _versions(),
        "job": os.environ.get("SLURM_JOB_ID") or os.environ.get("PBS_JOBID"),
    }


def _processor() -> str:
    named = re.search(r"^model name\s*:\s*(.+)", host.read_or_nothing(Path("/proc/cpuinfo")), re.MULTILINE)
    return named[1] if named else platform.machine()


def _commit() -> str | None:
    """Of mpiwse itself. An installed copy has none, even if it lies inside another project's repository."""
    if not (_CHECKOUT / ".git").exists():
        return None

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(_CHECKOUT), *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.strip()

    try:
        commit = git("rev-parse", "--short=12", "HEAD")
        return f"{commit}-dirty" if git("status", "--porcelain", "-uno") else commit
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
