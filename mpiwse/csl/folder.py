"""Keeps a compiled program in `cslc`'s output folder.

What lasts is `program.json`: the options and the sources. `program.npz` has the compiled form, which only the same
compiler can read. Any other compiles the sources again, so a folder outlives the release that wrote it.
"""

import hashlib
import json
import os
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, get_args

import numpy as np

from mpiwse.common.errors import InputError
from mpiwse.csl.architecture import ARCHITECTURES
from mpiwse.csl.program import CompiledProgram, CompileOptions, Export, Image, Site, Symbol

FORMAT, VERSION = "mpiwse-csl-program", 1


@cache
def _compiler_digest() -> str:
    here, digest = Path(__file__).parent, hashlib.sha256()
    for pattern in ("*.py", "syntax/*.*", "compiler/**/*.py", "library/**/*.csl"):
        for path in sorted(here.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _key(lasting: bytes) -> str:
    return _compiler_digest() + hashlib.sha256(lasting).hexdigest()


def _split(record: Any, prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """Moves a record's arrays into `arrays`, and gives the rest."""
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    arrays |= {prefix + name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    return {name: value for name, value in values.items() if not isinstance(value, np.ndarray)}


def save_program(program: CompiledProgram, folder: Path) -> None:
    arrays: dict[str, Any] = {}
    rest = _split(program, "/", arrays)
    rest["images"] = [_split(image, f"{number}/", arrays) for number, image in enumerate(program.images)]
    rest["exports"] = [asdict(export) for export in program.exports]
    kept = {"options": asdict(rest.pop("options")), "layout": rest.pop("layout"), "sources": rest.pop("sources")}
    lasting = json.dumps({"format": FORMAT, "version": VERSION, **kept}, indent=1).encode()
    try:
        (folder / "bin").mkdir(parents=True, exist_ok=True)
        (folder / "bin" / "program.json").write_bytes(lasting)
        text = json.dumps({"key": _key(lasting), **rest})
        np.savez(folder / "bin" / "program.npz", rest=np.frombuffer(text.encode(), np.uint8), **arrays)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}.") from None


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _compiled(path: Path, key: str, kept: dict[str, Any]) -> CompiledProgram | None:
    try:
        with np.load(path) as file:
            rest = json.loads(file["rest"].tobytes())
            if rest.pop("key") != key:
                return None
            arrays: dict[str, dict[str, Any]] = {}
            for name in set(file.files) - {"rest"}:
                arrays.setdefault(name.partition("/")[0], {})[name.partition("/")[2]] = file[name]
    except Exception:
        # It is only a cache, and a damaged archive can fail in a dozen ways.
        return None
    for number, image in enumerate(rest["images"]):
        image["symbols"] = [Symbol(*symbol) for symbol in image["symbols"]]
        image["task_names"] = {int(task): name for task, name in image["task_names"].items()}
        image["variables"] = {name: tuple(variable) for name, variable in image["variables"].items()}
        rest["images"][number] = Image(**image, **arrays[str(number)])
    rest["exports"] = [Export(**{name: _frozen(value) for name, value in export.items()}) for export in rest["exports"]]
    rest["sites"] = [Site(*site) for site in rest["sites"]]
    return CompiledProgram(**kept, **rest, **arrays[""])


def _has_type(value: Any, annotation: Any) -> bool:
    parts = get_args(annotation)
    if isinstance(annotation, UnionType):
        return any(_has_type(value, part) for part in parts)
    if not parts or not isinstance(value, tuple):
        return not parts and isinstance(value, annotation)
    parts = parts[:1] * len(value) if parts[-1] is ... else parts
    return len(parts) == len(value) and all(map(_has_type, value, parts))


def _lasting_parts(stored: dict[str, Any]) -> dict[str, Any]:
    """What `program.json` gives of a program. Raises one of Python's own errors if it is damaged."""
    options = CompileOptions(**{name: _frozen(value) for name, value in stored["options"].items()})
    layout, sources = stored["layout"], stored["sources"]
    is_sound = (
        (stored["format"], stored["version"]) == (FORMAT, VERSION)
        and all(_has_type(getattr(options, field.name), field.type) for field in fields(options))
        and options.arch in ARCHITECTURES
        and options.fp16 in ("f16", "bf16", "cb16")
        and os.path.normpath(layout) in sources
        and all(isinstance(text, str) for text in sources.values())
    )
    if not is_sound:
        raise ValueError
    return {"options": options, "layout": layout, "sources": sources}


def load_program(folder: Path) -> CompiledProgram:
    path = folder / "bin" / "program.json"
    try:
        lasting = path.read_bytes()
    except OSError:
        problem = "was not written by mpiwse's cslc" if folder.is_dir() else "does not exist"
        raise InputError(
            f"{folder}: {problem}. Compile the program with `mpiwse sdk -- cslc ... -o {folder}`."
        ) from None
    try:
        stored = json.loads(lasting)
        if stored["format"] == FORMAT and stored["version"] > VERSION:
            raise InputError(f"{path}: has format version {stored['version']}, from a newer mpiwse. Compile it again.")
        kept = _lasting_parts(stored)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path}: is damaged. Compile the program again.") from None
    if program := _compiled(path.with_suffix(".npz"), _key(lasting), kept):
        return program
    from mpiwse.csl.compiler.driver import compile_program

    return compile_program(Path(kept["layout"]), kept["options"], kept["sources"])
