"""Tells what kind of program a Python file is, without running it, and how a study's command starts it."""

import ast
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from mpiwse.common.errors import InputError
from mpiwse.common.text import read_text
from mpiwse.runtime.built_ins import command_programs
from mpiwse.study.runs import COMMANDS, CSL, DEVITO, STENCIL, Kind

# The first that a file uses decides. A stencil's file may use Devito for a check, and so may a host script.
_SIGNS = {
    "mpiwse.stencil": STENCIL,
    "cerebras": CSL,
    "mpiwse.commands": COMMANDS,
    "mpiwse.devito": DEVITO,
    "devito": DEVITO,
    # Devito's own solvers.
    "examples.seismic": DEVITO,
}


class Script(NamedTuple):
    # As the command names it.
    word: str
    file: Path


def kind_of(path: Path) -> Kind | None:
    names = _names_used(path)
    return next((kind for sign, kind in _SIGNS.items() if sign in names), None)


def _names_used(path: Path) -> set[str]:
    """What it imports, with the packages above that, and the attributes that it takes from those."""
    try:
        nodes = list(ast.walk(ast.parse(read_text(path)))) if path.suffix == ".py" and path.is_file() else []
    except (InputError, SyntaxError, ValueError, RecursionError, MemoryError):
        # Running it gives the message.
        return set()
    names, modules = set(), {"mpiwse": "mpiwse"}
    for node in nodes:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
            modules |= {alias.asname: alias.name for alias in node.names if alias.asname}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in modules:
            names.add(f"{modules[node.value.id]}.{node.attr}")
    return {".".join(name.split(".")[:length]) for name in names for length in (1, 2)}


def script_in(command: Sequence[str], folder: Path) -> Script | None:
    """The first word that is a Python file or a built-in command program."""
    for word in command:
        if word.endswith(".py") and os.path.isfile(folder / word):
            return Script(word, folder / word)
        if word in command_programs() and not os.path.isfile(folder / word):
            return Script(word, command_programs()[word])
    return None


def hosted(command: Sequence[str], folder: Path) -> list[str]:
    """A command that starts with a script is run as `mpiwse exec` runs it, which under `mpiwse sdk` is cs_python."""
    first = command[0]
    if list(command[:2]) == ["mpiwse", "exec"]:
        # A notebook's PATH may have no mpiwse, or another.
        return ["cs_python", *command[2:]]
    is_program = os.sep in first and os.access(folder / first, os.X_OK)
    if not (script := script_in([first], folder)) or (is_program and kind_of(script.file) in (None, CSL)):
        return list(command)
    kind = kind_of(script.file)
    # One that takes our Operator chooses for itself. One of no known kind may use Devito through a library.
    is_swapped = "mpiwse.devito" not in _names_used(script.file) if kind is DEVITO else not kind and find_spec("devito")
    return ["cs_python", *(["--devito"] if is_swapped else []), "--", *command]
