"""Keeps a compiled program in `cslc`'s output folder.

What lasts is `program.json`: the options and the sources. `program.npz` has the compiled form, which only the same
compiler can read. Any other compiles the sources again, so a folder outlives the release that wrote it.
"""

import hashlib
import json
import zipfile
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mpiwse.common.errors import InputError
from mpiwse.csl.program import Export, Image, Options, Program, Site, Symbol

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


def save_program(program: Program, folder: Path) -> None:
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


def _compiled(path: Path, key: str, kept: dict[str, Any]) -> Program | None:
    try:
        with np.load(path) as file:
            rest = json.loads(file["rest"].tobytes())
            if rest.pop("key") != key:
                return None
            arrays: dict[str, dict[str, Any]] = {}
            for name in set(file.files) - {"rest"}:
                arrays.setdefault(name.partition("/")[0], {})[name.partition("/")[2]] = file[name]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
    for number, image in enumerate(rest["images"]):
        image["symbols"] = [Symbol(*symbol) for symbol in image["symbols"]]
        image["task_names"] = {int(task): name for task, name in image["task_names"].items()}
        rest["images"][number] = Image(**image, **arrays[str(number)])
    rest["exports"] = [Export(**{name: _frozen(value) for name, value in export.items()}) for export in rest["exports"]]
    rest["sites"] = [Site(*site) for site in rest["sites"]]
    return Program(**kept, **rest, **arrays[""])


def load_program(folder: Path) -> Program:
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
        options = Options(**{name: _frozen(value) for name, value in stored["options"].items()})
        kept = {"options": options, "layout": str(stored["layout"]), "sources": dict(stored["sources"])}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path}: is damaged. Compile the program again.") from None
    if program := _compiled(path.with_suffix(".npz"), _key(lasting), kept):
        return program
    from mpiwse.csl.compiler.driver import compile_program

    return compile_program(Path(stored["layout"]), options, stored["sources"])
