"""Finds the C++ files of a program's reader, compute and writer kernels."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from mpiwse.commands.errors import BadProgram
from mpiwse.common.errors import unknown

ROLES = ("reader", "compute", "writer")
# One source for both the reader and the writer.
MOVEMENT = "movement"
# Komorebi's own reader and writer for routed messages, whose work our runtime does.
_FOR_MESSAGES = re.compile(r"komorebi_native/kernels/(messages[/_]|dyn_)(reader|writer)\.cpp$")


def is_cpp(kernels: Any) -> bool:
    paths = list(kernels.values()) if isinstance(kernels, Mapping) else [kernels]
    return bool(paths) and all(isinstance(path, str | PathLike) for path in paths)


def find_sources(kernels: Mapping[str, str | PathLike[str]] | str | PathLike[str]) -> dict[str, Path]:
    """By role, from a folder or a dict of paths. A role that the runtime fills is left out."""
    if isinstance(kernels, Mapping):
        paths, place = {role: Path(path).expanduser().resolve() for role, path in kernels.items()}, "kernels"
    else:
        if not (folder := Path(kernels).expanduser().resolve()).is_dir():
            raise BadProgram(f"kernels is a folder with reader.cpp, compute.cpp and writer.cpp, and {folder} is none.")
        paths = {role: path for role in (*ROLES, MOVEMENT) if (path := folder / f"{role}.cpp").exists()}
        place = str(folder)
    paths = by_role(paths, place)
    if missing := [role for role in ROLES if role not in paths]:
        raise BadProgram(f"{place} has no source for the {missing[0]} kernel, such as {missing[0]}.cpp.")
    paths = {role: paths[role] for role in ROLES if not _FOR_MESSAGES.search(paths[role].as_posix())}
    for role, path in paths.items():
        if not path.is_file():
            raise BadProgram(f"the source of the {role} kernel, {path}, is not a file.")
    return paths


def by_role(given: Mapping[str, Any], what: str) -> dict[str, Any]:
    for name in given:
        if name not in (*ROLES, MOVEMENT):
            raise BadProgram(str(unknown("kernel", str(name), (*ROLES, MOVEMENT), what)))
    if MOVEMENT not in given:
        return dict(given)
    if "reader" in given or "writer" in given:
        raise BadProgram(f"{what} has {MOVEMENT}, which stands for the reader and the writer, and one of those too.")
    rest = {name: value for name, value in given.items() if name != MOVEMENT}
    return rest | {"reader": given[MOVEMENT], "writer": given[MOVEMENT]}
