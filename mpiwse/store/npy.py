"""Reads numpy's .npy and .npz files a block at a time, which `np.load` cannot do for an archive."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.common.errors import InputError
from mpiwse.fabric.world import World
from mpiwse.store.arrays import StoredField
from mpiwse.store.hdf5 import reason
from mpiwse.store.pieces import Slices

SIGNATURES = (np.lib.format.MAGIC_PREFIX, b"PK\x03\x04", b"PK\x05\x06")
_ERRORS = (
    *(OSError, EOFError, ValueError, TypeError, RuntimeError, SyntaxError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


@contextmanager
def _explaining(label: str) -> Iterator[None]:
    try:
        yield
    except _ERRORS as error:
        raise InputError(f"{label}: cannot be read: {reason(error).rstrip('.') or 'it is cut off'}.") from None


class NumpyFile:
    """An .npy has one array, which takes the file's name. Open files are left on `stack`."""

    def __init__(self, path: Path, label: str, stack: ExitStack) -> None:
        self._label = label
        self.fields: dict[str, StoredField] = {}
        self.others: dict[str, str] = {}
        self._archive: zipfile.ZipFile | None = None
        with _explaining(label):
            file = stack.enter_context(path.open("rb"))
            if file.peek().startswith(np.lib.format.MAGIC_PREFIX):
                self._add(path.stem, file, os.fstat(file.fileno()).st_size)
                return
            self._archive = stack.enter_context(zipfile.ZipFile(file))
            for member in self._archive.infolist():
                if member.filename.endswith(".npy"):
                    self._add(member.filename[:-4], stack.enter_context(self._archive.open(member)), member.file_size)

    def require_whole(self, world: World) -> None:
        with world.together(), _explaining(self._label):
            if world.rank == 0 and self._archive and (name := self._archive.testzip()):
                raise InputError(f"{self._label}: is damaged: {name} does not match its checksum.")

    def _add(self, name: str, file: IO[bytes], size: int) -> None:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, is_fortran_order, dtype = read_header(file)
        start, order = file.tell(), -1 if is_fortran_order else 1
        if dtype.kind not in "fiub" or min(shape, default=1) < 1:
            self.others[name] = "is not an array of real numbers" if dtype.kind not in "fiub" else "has no cells"
            return
        if size != start + prod(shape) * dtype.itemsize:
            trouble = "is cut off" if size < start + prod(shape) * dtype.itemsize else "is followed by other data"
            raise InputError(f"{self._label}: cannot be read: its array {trouble}.")

        def read(where: Slices) -> NDArray[Any]:
            with _explaining(self._label):
                cells = _read_box(file, start, shape[::order], dtype, where[::order])
            return cells.T if is_fortran_order else cells

        self.fields[name] = replace(StoredField.plain(shape, dtype, read), is_fortran_order=is_fortran_order)


def _read_box(file: IO[bytes], start: int, shape: tuple[int, ...], dtype: np.dtype[Any], where: Slices) -> NDArray[Any]:
    """Of an array in C order. It seeks only forwards, which is all that a compressed member can do quickly."""
    cells = np.empty([part.stop - part.start for part in where], dtype)
    # Each read takes some whole rows of the last axis, unless that is the only one.
    outer = max(len(shape) - 2, 0)
    rows = (*cells.shape[outer : outer + 1], *shape[outer + 1 :])
    for index in np.ndindex(cells.shape[:outer]):
        first = [part.start + i for part, i in zip(where, (*index, 0), strict=False)]
        file.seek(start + dtype.itemsize * sum(i * prod(shape[axis + 1 :]) for axis, i in enumerate(first)))
        run = np.frombuffer(file.read(prod(rows) * dtype.itemsize), dtype).reshape(rows)
        cells[index] = run[:, where[-1]] if run.ndim == 2 else run
    return cells
