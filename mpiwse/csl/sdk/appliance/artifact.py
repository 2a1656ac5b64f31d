"""An artifact: a .tar.gz of the compiler's output, with the CSL and Python files of the application."""

from __future__ import annotations

import os
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from mpiwse.csl.sdk.messages import CallError

# Holds the name of the compiler's output folder.
_INDEX = ".mpiwse-artifact"


def pack(artifact: Path, sources: Path, compiled: Path, name: str) -> None:
    index = compiled.parent / _INDEX
    index.write_text(name)
    try:
        artifact.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(artifact, "w:gz", compresslevel=1, dereference=True) as archive:
            for path in _source_files(sources):
                archive.add(path, str(path.relative_to(sources)))
            archive.add(compiled, name)
            archive.add(index, _INDEX)
    except OSError as error:
        raise CallError(f"SdkCompiler: {artifact} cannot be made: {error}.") from None


def unpack(call: str, artifact: Path, folder: Path) -> Path:
    """Gives the compiler's output folder, which is inside `folder`."""
    try:
        with tarfile.open(artifact) as archive:
            archive.getmember(_INDEX)
            # File by file, since Pythons differ in whether extractall keeps to the folder.
            for member in archive:
                target = (folder / member.name).resolve()
                content = archive.extractfile(member) if member.isfile() else None
                if content and target.is_relative_to(folder.resolve()):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(content.read())
                    target.chmod(0o600 | member.mode & 0o755)
        return folder / (folder / _INDEX).read_text()
    except (OSError, EOFError, KeyError, tarfile.TarError, zlib.error) as error:
        reason = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
        raise CallError(f"{call}: {artifact} is not an artifact{reason}. Pass what SdkCompiler.compile gave.") from None


def _source_files(root: Path) -> Iterator[Path]:
    for folder, below, names in os.walk(root):
        below[:] = sorted(name for name in below if name[0] != "." and not Path(folder, name, "pyvenv.cfg").exists())
        paths = (Path(folder, name) for name in sorted(names))
        yield from (path for path in paths if path.suffix in (".csl", ".py") and path.is_file())
