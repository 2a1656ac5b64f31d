"""`SdkCompiler`."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mpiwse.common.files import files_digest
from mpiwse.csl.sdk.appliance.artifact import pack
from mpiwse.csl.sdk.appliance.cluster import ignore_job_keywords
from mpiwse.csl.sdk.environment import TOOLS
from mpiwse.csl.sdk.messages import CallError
from mpiwse.csl.sdk.rpc import getOutputNameFromCompileOptions


class SdkCompiler:
    def __init__(self, **keywords: Any) -> None:
        ignore_job_keywords("SdkCompiler", keywords)

    def __enter__(self) -> SdkCompiler:
        return self

    def __exit__(self, *_: object) -> None:
        """There is no job to end."""

    def compile(
        self,
        app_path: str | os.PathLike[str],
        csl_main: str | os.PathLike[str],
        options: str,
        out_path: str | os.PathLike[str] = ".",
    ) -> str:
        """Gives the path of the artifact. `out_path` is its folder, or with a suffix its own name."""
        sources, place = Path(app_path), Path(out_path).absolute()
        if not sources.is_dir():
            raise CallError(f"SdkCompiler: {sources} is not a folder. Pass the one that holds {csl_main}.")
        try:
            words = shlex.split(options if isinstance(options, str) else shlex.join(options))
        except ValueError as error:
            raise CallError(f"SdkCompiler: the compiler's options cannot be read: {error}.") from None
        with TemporaryDirectory(prefix="mpiwse-") as scratch:
            compiled = Path(scratch, "compiled")
            _run_cslc([str(csl_main), *words, "-o", str(compiled)], sources)
            if place.is_dir() or not place.suffix:
                place /= f"cs_{_digest(compiled)}.tar.gz"
            name = Path(os.path.normpath(getOutputNameFromCompileOptions(words)))
            pack(place, sources, compiled, name.name if name.is_absolute() or ".." in name.parts else str(name))
        return str(place)


def _run_cslc(words: list[str], folder: Path) -> None:
    # As a process, because this may be a Python that cannot import the compiler.
    done = subprocess.run([TOOLS / "cslc", *words], cwd=folder, capture_output=True, text=True, errors="replace")
    sys.stdout.write(done.stdout)
    if done.returncode:
        raise CallError(done.stderr.replace("mpiwse: error: ", "", 1).rstrip())
    sys.stderr.write(done.stderr)


def _digest(folder: Path) -> str:
    return files_digest(path for path in sorted(folder.rglob("*")) if path.is_file())[:16]
