"""What `mpiwse sdk` and `mpiwse exec` hand down to the processes under them. Any Python from 3.9 can import this."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from mpiwse.common.errors import InputError
from mpiwse.runtime.options import Options, set_options

TOOLS = Path(__file__).parent / "bin"
_IMPORT_FOLDER = Path(__file__).parent / "path"
_PYTHON_VARIABLE = "_MPIWSE_PYTHON"
_PACKAGES_VARIABLE = "_MPIWSE_PACKAGES"


def hand_down(options: Options) -> None:
    """Gives this process and its children the options, the tools, the `cerebras` modules and --devito."""
    if not os.access(TOOLS / "cslc", os.X_OK):
        raise InputError(f"The programs in {TOOLS} cannot be run. Install mpiwse again, or use chmod +x on them.")
    folders = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    set_options(options)
    os.environ[_PYTHON_VARIABLE] = sys.executable
    os.environ[_PACKAGES_VARIABLE] = json.dumps([EXTENSION_SUFFIXES[0], folders])
    for name, folder, default in (("PATH", TOOLS, os.defpath), ("PYTHONPATH", _IMPORT_FOLDER, "")):
        rest = os.environ.get(name, default)
        if rest.split(os.pathsep)[0] != str(folder):
            os.environ[name] = f"{folder}{os.pathsep}{rest}" if rest else str(folder)
    # A spawned worker of multiprocessing takes this process's path in place of its own.
    if str(_IMPORT_FOLDER) not in sys.path:
        sys.path.append(str(_IMPORT_FOLDER))


def is_handed_down(environment: Mapping[str, str]) -> bool:
    """Whether a Python with this environment finds our modules, and the options."""
    folders = environment.get("PYTHONPATH", "").split(os.pathsep)
    return _PACKAGES_VARIABLE in environment and str(_IMPORT_FOLDER) in folders


def borrow_packages(wanted: str) -> None:
    """Lets the Python of another environment find what the emulator needs, after its own packages."""
    if _PACKAGES_VARIABLE not in os.environ:
        return
    suffix, folders = json.loads(os.environ[_PACKAGES_VARIABLE])
    advice = f"Run the script with cs_python, in place of {sys.executable}."
    if suffix != EXTENSION_SUFFIXES[0]:
        raise InputError(f"{wanted} needs the version of Python that mpiwse is installed for. {advice}")
    sys.path += [folder for folder in folders if folder not in sys.path]
    import numpy

    if numpy.__version__.startswith("1."):
        raise InputError(f"{wanted} needs numpy 2, and this Python has {numpy.__version__}. {advice}")
