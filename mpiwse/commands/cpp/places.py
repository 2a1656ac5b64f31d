"""Finds the line of a kernel's source that a call or a fault is at."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from mpiwse.commands.cpp.compiler import INCLUDE


@lru_cache(maxsize=256)
def place_of(library: bytes, calls: Sequence[int]) -> str:
    """As in "reader.cpp:12". `calls` are offsets in the library, from the innermost. Others' headers are skipped."""
    if not (any(calls) and (tool := shutil.which("addr2line") or shutil.which("llvm-addr2line"))):
        return ""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(library)
        command = [tool, "--inlines", "-e", file.name, *(hex(call) for call in calls if call)]
        listing = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    for entry in listing.splitlines():
        path, _, line = entry.partition(" (discriminator")[0].rpartition(":")
        if line.isdigit() and int(line) and not path.startswith(str(INCLUDE)) and "/include/c++/" not in path:
            return f"{Path(path).name}:{line}"
    return ""
