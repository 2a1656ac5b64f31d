"""What `mpiwse doctor` finds. Each part is tried, not just looked for."""

import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple

from mpiwse.common.cache import can_cache
from mpiwse.common.errors import Error
from mpiwse.common.units import counted, format_bytes
from mpiwse.common.version import __version__
from mpiwse.fabric import host
from mpiwse.fabric.launcher import current_launcher, launch_command, mpi_library
from mpiwse.fabric.network import measure_network
from mpiwse.fabric.world import current_world

State = Literal["ok", "absent", "FAILED"]

_LAUNCH_SECONDS = 60
_COUNT_RANKS = "from mpiwse.fabric.world import current_world as w; n = w().gather_all(1); w().rank or print(sum(n))"

# By role: what the kernel does with a command.
_TRIAL_KERNELS = {"reader": "", "compute": "", "writer": "kernel.result(command.a0 * command.a1); return true;"}


class Finding(NamedTuple):
    subject: str
    state: State
    detail: str


def examine() -> list[Finding]:
    checks: dict[str, Callable[[], tuple[State, str]]] = {
        "mpiwse": lambda: (
            "ok",
            f"{__version__} on Python {platform.python_version()}, numpy {version('numpy')}",
        ),
        "computer": lambda: (
            "ok",
            f"{counted(host.usable_cores(), 'core')}, {format_bytes(host.available_memory())} available",
        ),
        "MPI": _mpi,
        "launcher": _launcher,
        "HDF5": _hdf5,
        "kernels": _kernels,
        "C++": _cpp,
    }
    if current_world().node.size < current_world().size:
        checks["network"] = lambda: ("ok", str(measure_network(current_world())))
    return [Finding(subject, *_outcome(check)) for subject, check in checks.items()]


def _outcome(check: Callable[[], tuple[State, str]]) -> tuple[State, str]:
    try:
        return check()
    except (Error, ImportError, OSError, subprocess.TimeoutExpired) as error:
        return "FAILED", str(error)


def _mpi() -> tuple[State, str]:
    try:
        library = mpi_library()
    except Error as error:
        return "absent", f"one rank runs without it. {error}"
    return (
        "ok",
        f"{library.vendor} {library.version} ({library.path or 'path unknown'}), mpi4py {version('mpi4py')}",
    )


def _launcher() -> tuple[State, str]:
    if launcher := current_launcher():
        return "ok", f"running under {launcher.name}, on {counted(current_world().size, 'rank')}"
    if _mpi()[0] != "ok":
        return "absent", "there is no MPI library"
    command, environment = launch_command(2, [sys.executable, "-P", "-c", _COUNT_RANKS])
    # Both MPICH and Open MPI end their ranks at this limit, which killing mpiexec from here might not.
    environment["MPIEXEC_TIMEOUT"] = str(_LAUNCH_SECONDS)
    done = subprocess.run(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=2 * _LAUNCH_SECONDS,
    )
    if done.returncode or "2" not in done.stdout.split():
        last_words = done.stderr.strip().splitlines()[-1:] or [f"exit status {done.returncode}"]
        return "FAILED", f"{command[0]} did not start 2 ranks that see each other: {last_words[0]}"
    return "ok", f"{command[0]} starts 2 ranks that see each other"


def _hdf5() -> tuple[State, str]:
    from mpiwse.stencil.run.api import run
    from mpiwse.store.hdf5 import library_version

    if current_world().size == 1:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trial.h5")
            written = run("jacobian", grid=(4, 4, 4), steps=1, engine="numpy", output=path)
            if run("jacobian", grid=(4, 4, 4), steps=0, engine="numpy", input=path).digest != written.digest:
                return "FAILED", "a field does not read back as it was written"
    return "ok", f"{library_version()}, h5py {version('h5py')}"


def _kernels() -> tuple[State, str]:
    from mpiwse.native.code_cache import cache_folder, processor
    from mpiwse.stencil.run.api import run

    run("jacobian", grid=(max(current_world().size, 8), 8, 8), steps=3, verify=True, gather=False)
    folder = cache_folder()
    cache = f"cached in {folder}"
    if not can_cache(folder):
        cache = f"compiled in every run, since {folder} is not for you alone to write: MPIWSE_CACHE moves it"
    return "ok", f"llvmlite {version('llvmlite')} for {processor()[0]}, {cache}"


def _cpp() -> tuple[State, str]:
    from mpiwse.commands import Program, ProgramError, Session
    from mpiwse.commands.cpp.compiler import find_compiler

    try:
        compiler = find_compiler().command[0]
    except ProgramError as error:
        return "absent", f"only Komorebi's kernels need it. {error}"
    if current_world().size > 1:
        return "ok", f"{compiler} is there. Without a launcher, doctor also tries it"
    with tempfile.TemporaryDirectory() as folder, Session() as session:
        for role, body in _TRIAL_KERNELS.items():
            Path(folder, f"{role}.cpp").write_text(
                '#include "komorebi/device/km_worker.hpp"\n'
                f"void kernel_main() {{ km::{role.title()} kernel; "
                f"kernel.run([&](const km_command_t& command) {{ {body} }}); }}\n"
            )
        run = session.load(Program("trial", folder))
        if (product := run.wait(run.submit(1, (0, 1), [6, 7], result=True)).result) != 42:
            return "FAILED", f"a kernel from {compiler} multiplied 6 by 7, and gave {product}"
    return "ok", f"{compiler} makes kernels that run"
