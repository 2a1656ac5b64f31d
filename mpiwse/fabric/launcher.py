"""Recognises the launcher that started this process, and starts one when there is none."""

import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import psutil

from mpiwse.common.errors import InputError

OPEN_MPI = "Open MPI's mpiexec"
# Name, then the variables that give a process its rank and the rank count. Slurm is last,
# because an mpiexec inside a job starts its own helpers with srun.
_LAUNCHERS = (
    (OPEN_MPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("a PMI launcher (MPICH's mpiexec, or srun)", "PMI_RANK", "PMI_SIZE"),
    ("MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("Cray's mpiexec", "PALS_RANKID", None),
    ("Cray's aprun", "ALPS_APP_PE", None),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("a PMIx launcher", "PMIX_RANK", None),
)
# Slurm gives the shell of a batch or interactive job a step number from here up.
_FIRST_SPECIAL_SLURM_STEP = 0xFFFFFFF0

NO_MPI_ADVICE = (
    f"Load your site's MPI module, or install one into this environment: {sys.executable} -m pip install mpich"
)


@dataclass(frozen=True)
class Launcher:
    name: str
    rank: int
    # None where the launcher does not say.
    size: int | None


@dataclass(frozen=True)
class Library:
    """The MPI library that mpi4py loads."""

    vendor: str
    version: str
    path: Path | None

    @property
    def is_wheel(self) -> bool:
        return self.path is not None and any(self.path.parent.glob("python*/site-packages/mpich-*.dist-info"))


def current_launcher() -> Launcher | None:
    def number(variable: str | None) -> int | None:
        text = os.environ.get(variable or "", "")
        return int(text) if text.isdecimal() else None

    for name, rank_variable, size_variable in _LAUNCHERS:
        rank, size = number(rank_variable), number(size_variable)
        if rank is None or (size_variable and size is None):
            continue
        if name == "srun" and (number("SLURM_STEP_ID") or 0) >= _FIRST_SPECIAL_SLURM_STEP:
            continue
        return Launcher(name, rank, size)
    return None


def in_batch_job() -> bool:
    return any(name in os.environ for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE"))


@cache
def load_mpi() -> Any:
    """mpi4py's `MPI` module, without starting MPI."""
    try:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)
        with warnings.catch_warnings():
            # Every rank would warn of a foreign launcher, which is explained once, later.
            warnings.filterwarnings("ignore", "suspicious MPI execution environment")
            from mpi4py import MPI
    except (ImportError, RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"More than one rank needs an MPI library ({reason}). {NO_MPI_ADVICE}") from None
    return MPI


def mpi_library() -> Library:
    vendor, version = load_mpi().get_vendor()
    mapped = psutil.Process().memory_maps() if hasattr(psutil.Process, "memory_maps") else []
    paths = [Path(entry.path) for entry in mapped if Path(entry.path).name.startswith("libmpi")]
    return Library(vendor, ".".join(map(str, version)), paths[0] if paths else None)


def find_mpiexec(library: Library) -> Path:
    """The launcher that belongs to `library`. Another's would start ranks that cannot see each other."""
    if chosen := os.environ.get("MPIWSE_MPIEXEC"):
        if found := shutil.which(chosen):
            return Path(found)
        raise InputError(f"MPIWSE_MPIEXEC names {chosen!r}, which is not a program that can be run.")
    for candidate in _mpiexec_candidates(library):
        if os.access(candidate, os.X_OK) and _is_open_mpi(candidate) == (library.vendor == "Open MPI"):
            return candidate
    raise InputError(
        f"Found no mpiexec that belongs to the MPI library in use ({library.vendor} {library.version}). "
        "Start mpiwse under your site's launcher, or set MPIWSE_MPIEXEC."
    )


def _mpiexec_candidates(library: Library) -> Iterator[Path]:
    # Debian installs several MPIs side by side, under these suffixes.
    names = ("mpiexec.openmpi" if library.vendor == "Open MPI" else "mpiexec.mpich", "mpiexec")
    prefixes = list(library.path.parents)[1:4] if library.path else [Path(sys.prefix)]
    for folder in [prefix / "bin" for prefix in prefixes] + [Path(entry) for entry in os.get_exec_path()]:
        yield from (folder / name for name in names)


def _is_open_mpi(mpiexec: Path) -> bool | None:
    try:
        banner = subprocess.run([mpiexec, "--version"], capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    return "Open MPI" in banner or "OpenRTE" in banner


def launch_command(ranks: int, command: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The arguments and the environment that run `command` on `ranks` ranks."""
    library = mpi_library()
    defaults = {}
    if library.vendor == "Open MPI":
        # The user asked for this many ranks, as this user. Open MPI 4 and 5 spell that differently.
        defaults = {
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
            "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        }
    return [str(find_mpiexec(library)), "-n", str(ranks), *command], defaults | dict(os.environ)


def become_launcher(ranks: int, command: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    """Replaces this process with mpiexec, so that signals and the exit status need no go-between."""
    arguments, environment = launch_command(ranks, command)
    sys.stdout.flush()
    sys.stderr.flush()
    os.execve(arguments[0], arguments, environment | dict(variables))
