"""The CSL and command programs that come with mpiwse, and advice for one that is given to the wrong command."""

import os
import shlex
from pathlib import Path

from mpiwse.common.errors import InputError
from mpiwse.common.resources import shipped

_RUNNERS = {".csl": "cslc", ".py": "cs_python", ".sh": "bash"}


def built_in_programs() -> dict[str, Path]:
    return {path.parent.name: path.parent for path in sorted(shipped("workloads").glob("csl/*/__init__.py"))}


def command_programs() -> dict[str, Path]:
    """The built-in ones, which `mpiwse exec` takes by name."""
    return {path.stem: path for path in sorted(shipped("workloads").glob("commands/*.py"))}


def command_for(name: str) -> list[str] | None:
    """What `mpiwse sdk` needs to run this file, folder or built-in program."""
    path = Path(name) if os.path.exists(name) else built_in_programs().get(name)
    if path and os.path.isdir(path):
        path = max(path.glob("commands*.sh"), default=None)
    return [_RUNNERS[path.suffix], str(path)] if path and path.suffix in _RUNNERS else None


def refuse_if_for_sdk(name: str, wanted: str) -> None:
    if command := command_for(name):
        raise InputError(f"{name} is not {wanted}. For a CSL program, try `mpiwse sdk -- {shlex.join(command)}`.")
