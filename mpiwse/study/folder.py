"""The folder of a study: a record of each run, written so that no reader ever sees half of one."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpiwse.common.errors import InputError
from mpiwse.common.files import is_empty_or_starts, lock, write_atomically

RESULTS, REPORT, RUNS = "results.csv", "report.html", "mpiwse-runs"
# The digests of the table and the page, as the study wrote them.
_PUBLISHED = "published.json"
# How our table and our page start.
_HEADS = {
    RESULTS: re.compile(rb"workload,machine,grid,ranks,steps,seconds,gpts_per_s,modelled_gpts_per_s,"),
    REPORT: re.compile(rb"\s*<!DOCTYPE html>.*</h1>\n<p>[\d,]+ results?, reported by mpiwse \S+</p>", re.DOTALL),
}
_HEAD_BYTES = 1 << 16


def is_replaceable(path: Path, kind: str) -> bool:
    """Whether it is missing, empty, or starts as our RESULTS or REPORT does."""
    if not os.path.lexists(path):
        return True
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            return is_empty_or_starts(path, _HEADS[kind], _HEAD_BYTES)
    return False


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_text(path: Path, text: str) -> None:
    try:
        write_atomically(path, text.encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}.") from None


def read_object(path: Path) -> dict[str, Any] | None:
    """None if the file is missing or damaged."""
    try:
        value = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    return value if isinstance(value, dict) else None


@dataclass(frozen=True)
class Folder:
    """A record is a run's `--json` or `--report` object, or its `error`, with the `provenance` of either."""

    path: Path

    def file(self, name: str) -> Path:
        return self.path / RUNS / name

    # Failures have files of their own, so that one recorded late can never replace a measurement.
    def _record(self, key: str, repeat: int, failed: bool) -> Path:
        return self.file(f"{key}-{repeat}.{'failed' if failed else 'json'}")

    def finished(self, key: str, repeat: int) -> dict[str, Any] | None:
        return read_object(self._record(key, repeat, failed=False))

    def failure(self, key: str, repeat: int) -> dict[str, Any] | None:
        return read_object(self._record(key, repeat, failed=True))

    def store(self, key: str, repeat: int, record: dict[str, Any]) -> None:
        failed = "error" in record
        write_text(self._record(key, repeat, failed), json.dumps(record, indent=1) + "\n")
        if not failed:
            self.forget_failure(key, repeat)

    def forget_failure(self, key: str, repeat: int) -> None:
        self._record(key, repeat, failed=True).unlink(missing_ok=True)

    def publish(self, name: str, text: str) -> None:
        """Writes RESULTS or REPORT."""
        self.withdraw(name)
        digests = read_object(self.file(_PUBLISHED)) or {}
        digests[name] = _digest(text.encode(errors="backslashreplace"))
        write_text(self.file(_PUBLISHED), json.dumps(digests))
        write_text(self.path / name, text)

    def withdraw(self, name: str) -> None:
        self._require_ours(name)
        with suppress(OSError):
            (self.path / name).unlink()

    def _require_ours(self, name: str) -> None:
        path = self.path / name
        if not os.path.lexists(path):
            return
        if not (os.path.isdir(self.path / RUNS) and is_replaceable(path, name)):
            raise InputError(f"{path} is not from a study here. Move it, or choose another --out.")
        written = (read_object(self.file(_PUBLISHED)) or {}).get(name)
        if written and (content := path.read_bytes()) and _digest(content) != written:
            raise InputError(f"{path} has been changed since the study wrote it. Move it, or choose another --out.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Makes the folder, and keeps other studies out of it. The claim ends with this process, however that ends."""
        for name in (RESULTS, REPORT):
            self._require_ours(name)
        try:
            (self.path / RUNS).mkdir(parents=True, exist_ok=True)
            file = self.file("lock").open("a")
        except OSError as error:
            raise InputError(f"--out {self.path}: cannot be used as a folder: {error.strerror}.") from None
        with file:
            try:
                # Where the file system has no locks, two studies may repeat a run, but every file stays whole.
                lock(file, wait=False)
            except BlockingIOError:
                raise InputError(f"another study is using {self.path}. Wait for it, or choose another --out.") from None
            yield
