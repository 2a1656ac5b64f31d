"""The journal of a host script's calls, beside its checkpoints.

Each leg appends to a file of its own, so a job never writes to what another has saved. A checkpoint names the files,
and how much of each it needs.
"""

import json
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

import numpy as np
import xxhash
from numpy.typing import NDArray

from mpiwse.store.pieces import Damaged, opened

_FILE = re.compile(r"journal-[0-9a-f]{16}\.bin")
_RUN_BYTES = 2**22


class Volume(TypedDict):
    """The first `size` bytes of a file."""

    file: str
    size: int
    sum: str


def _runs(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Views of a bounded size, in C order, of an array with any strides."""
    if array.nbytes <= _RUN_BYTES:
        yield array
    elif array[0].nbytes > _RUN_BYTES:
        for row in array:
            yield from _runs(row)
    else:
        step = _RUN_BYTES // array[0].nbytes
        yield from (array[start : start + step] for start in range(0, len(array), step))


def _bytes_of(array: NDArray[Any]) -> Iterator[memoryview]:
    for run in _runs(array):
        yield np.ascontiguousarray(run, run.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def digest_of(*arrays: NDArray[Any]) -> str:
    total = xxhash.xxh3_64()
    for array in arrays:
        for run in _bytes_of(array):
            total.update(run)
    return total.hexdigest()


def _contents(descriptor: int, size: int) -> Iterator[bytes]:
    return (os.pread(descriptor, min(_RUN_BYTES, size - at), at) for at in range(0, size, _RUN_BYTES))


def require_whole(folder: Path, volumes: Sequence[Volume]) -> None:
    for volume in volumes:
        path, total = folder / volume["file"], xxhash.xxh3_64()
        with opened(path) as descriptor:
            if (size := os.fstat(descriptor).st_size) < volume["size"]:
                raise Damaged(f"{path} is cut off: it has {size:,} of {volume['size']:,} bytes")
            for run in _contents(descriptor, volume["size"]):
                total.update(run)
        if total.hexdigest() != volume["sum"]:
            raise Damaged(f"{path} is altered: its checksum does not match")


class Journal:
    """An entry is a line of JSON, and then the bytes of any arrays. Its methods raise OSError."""

    def __init__(self, folder: Path, earlier: Sequence[Volume]) -> None:
        self._folder, self._earlier = folder, list(earlier)
        # They stay open, so that they can be written anew if the folder is moved or emptied.
        self._files: dict[str, BinaryIO] = {each["file"]: (folder / each["file"]).open("rb") for each in earlier}
        self._unread = list(earlier)
        self._name, self._size, self._sum = f"journal-{secrets.token_hex(8)}.bin", 0, xxhash.xxh3_64()
        self._is_saved = False

    def next_entry(self) -> dict[str, Any] | None:
        """Of the earlier legs."""
        while self._unread and self._files[self._unread[0]["file"]].tell() >= self._unread[0]["size"]:
            self._unread.pop(0)
        return dict(json.loads(self._files[self._unread[0]["file"]].readline())) if self._unread else None

    def read_into(self, out: NDArray[Any]) -> None:
        """The next array of the entry that was just read."""
        for run in _runs(out):
            stored = self._files[self._unread[0]["file"]].read(run.nbytes)
            run[...] = np.frombuffer(stored, run.dtype.newbyteorder("<")).reshape(run.shape)

    def append(self, entry: dict[str, Any], arrays: Sequence[NDArray[Any]]) -> None:
        if self._name not in self._files:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._files[self._name] = (self._folder / self._name).open("x+b")
        self._write(f"{json.dumps(entry)}\n".encode())
        for run in (run for array in arrays for run in _bytes_of(array)):
            self._write(run)
        # A child that the script forks must inherit nothing to write.
        self._files[self._name].flush()

    def _write(self, run: bytes | memoryview) -> None:
        self._files[self._name].write(run)
        self._sum.update(run)
        self._size += len(run)

    @property
    def volumes(self) -> list[Volume]:
        own = Volume(file=self._name, size=self._size, sum=self._sum.hexdigest())
        return [*self._earlier, own] if self._size else list(self._earlier)

    def sync(self) -> None:
        """Makes `volumes` last."""
        self._is_saved = True
        for volume in self.volumes:
            file, path = self._files[volume["file"]], self._folder / volume["file"]
            if not path.exists():
                with file:
                    self._files[path.name] = path.open("x+b")
                    self._files[path.name].writelines(_contents(file.fileno(), volume["size"]))
                file = self._files[path.name]
                file.flush()
            if file.writable():
                os.fsync(file.fileno())

    def tidy(self) -> None:
        """After a save: removes the files of legs that were killed before their first."""
        with suppress(OSError):
            for entry in self._folder.iterdir():
                if _FILE.fullmatch(entry.name) and entry.name not in self._files:
                    entry.unlink()

    def close(self) -> None:
        for file in self._files.values():
            with suppress(OSError):
                file.close()
        if not self._is_saved:
            with suppress(OSError):
                (self._folder / self._name).unlink()
