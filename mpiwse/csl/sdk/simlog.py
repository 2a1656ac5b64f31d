"""What a simulation leaves in the working directory: `sim.log`, with the lines of `<simprint>`, and `simfab_traces`."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from mpiwse.runtime.messages import warn


def make_traces_folder() -> None:
    """It stays empty. Scripts move it, as they do `sim.log`, without asking whether it is there."""
    with suppress(OSError):
        os.mkdir("simfab_traces")


class SimLog:
    """Starts afresh in the working directory of `load()`. Each line is written at once, as the program may stall."""

    def __init__(self) -> None:
        self._path = Path(os.getcwd(), "sim.log")
        self._broken = False
        with suppress(OSError):
            self._path.write_bytes(b"")

    def write(self, line: str) -> None:
        if not self._broken:
            try:
                with self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                    print(line, file=file)
            except OSError as error:
                self._broken = True
                warn(f"{self._path} cannot be written ({error.strerror}), so its lines follow here.")
        if self._broken:
            print(line, file=sys.stderr)
