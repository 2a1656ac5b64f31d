"""Runs a host script in this process, as `python` would."""

import builtins
import io
import os
import runpy
import sys
from difflib import get_close_matches
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Literal, NamedTuple

from mpiwse.common.errors import InputError
from mpiwse.runtime.built_ins import command_programs, refuse_if_for_sdk
from mpiwse.runtime.timestamps import compile_with_wide_shifts

# Python would clear the globals of the command's own main module if nothing held it.
_replaced_mains: list[ModuleType] = []


class Script(NamedTuple):
    kind: Literal["file", "-m", "-c", "-"]
    # The path, the module's name or the code.
    text: str
    arguments: list[str]
    unbuffered: bool = False

    @property
    def words(self) -> list[str]:
        """As `python` takes it."""
        start = {"file": ["--", self.text], "-": ["-"]}.get(self.kind, [self.kind, self.text])
        return (["-u"] if self.unbuffered else []) + start + self.arguments

    @property
    def name(self) -> str:
        return self.text if self.kind in ("file", "-m") else self.kind

    def check(self) -> None:
        if self.kind == "file":
            if not self.text.endswith(".py"):
                refuse_if_for_sdk(self.text, "a Python script")
            try:
                os.stat(self.text)
            except OSError as error:
                near = get_close_matches(self.text, command_programs(), n=1, cutoff=0.8)
                hint = f" Did you mean the built-in {near[0]!r}?" if near else ""
                raise InputError(f"{self.text}: cannot be read: {error.strerror}.{hint}") from None

    def run(self) -> None:
        sys.argv = [self.name, *self.arguments]
        if self.unbuffered:
            _unbuffer()
        main = ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        _replaced_mains.append(sys.modules["__main__"])
        sys.modules["__main__"] = main
        if self.kind == "-m":
            _search_first(os.getcwd())
            _run_module(self.text)
        elif self.kind != "file":
            _search_first("")
            source, label = (self.text, "<string>") if self.kind == "-c" else (sys.stdin.buffer.read(), "<stdin>")
            exec(compile_with_wide_shifts(source, label), vars(main))
        else:
            path = os.path.abspath(self.text)
            _search_first(os.path.dirname(os.path.realpath(path)))
            main.__file__, main.__loader__ = path, SourceFileLoader("__main__", path)
            exec(compile_with_wide_shifts(_read(self.text), path), vars(main))


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None


def _run_module(name: str) -> None:
    try:
        missing = find_spec(name) is None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        missing = True
    if missing:
        raise InputError(f"-m: there is no module named {name!r} in {sys.executable} or the working directory.")
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _search_first(folder: str) -> None:
    if not sys.flags.safe_path:
        del sys.path[0]
    if not os.environ.get("PYTHONSAFEPATH"):
        sys.path.insert(0, folder)


def _unbuffer() -> None:
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        old.flush()
        raw = io.FileIO(old.fileno(), "w", closefd=False)
        setattr(sys, name, io.TextIOWrapper(raw, old.encoding, old.errors, write_through=True))
