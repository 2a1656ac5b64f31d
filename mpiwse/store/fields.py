"""Field files: `--input` and `--output`. Each rank reads and writes its own cells with serial HDF5."""

import json
import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpiwse.common.errors import InputError, unknown
from mpiwse.common.units import format_bytes, format_shape
from mpiwse.common.version import __version__
from mpiwse.fabric.memory import TileArray
from mpiwse.fabric.world import World

FORMAT = "mpiwse-fields"
FORMAT_VERSION = 1

# h5py raises all of these for a damaged file or a failed write.
HDF5_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError)


def open_hdf5(path: Path, mode: str) -> Any:
    # Many parallel file systems have no locks, and ranks never write one file at the same time.
    return h5py.File(path, mode, locking=False)


def library_version() -> str:
    return str(h5py.version.hdf5_version)


def reason(error: Exception) -> str:
    number = getattr(error, "errno", None)
    return os.strerror(number) if number else str(error).partition("\n")[0]


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        with open_hdf5(path, "r") as file:
            yield file
    except HDF5_ERRORS as error:
        cause = reason(error)
        if "signature not found" in cause:
            cause = "it is not an HDF5 file"
        elif "truncated" in cause:
            cause = "it is cut off"
        raise InputError(f"--input {path}: cannot be read: {cause}.") from None


def check_input(path: Path, shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """The fields that the file gives, having checked them against the `shapes` that the stencil has."""
    where = f"--input {path}"
    with _reading(path) as file:
        if file.attrs.get("format") == FORMAT and (version := file.attrs["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{where}: has format version {version}, and this mpiwse reads up to {FORMAT_VERSION}. Upgrade mpiwse."
            )
        group = file.get("fields")
        if not isinstance(group, h5py.Group) or not len(group):
            raise InputError(f"{where}: has no datasets under /fields, such as /fields/{next(iter(shapes))}.")
        for name in group:
            if name not in shapes:
                raise unknown("field", name, shapes, where)
            dataset = group.get(name)
            if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "fiub":
                raise InputError(f"{where}: /fields/{name} is not a dataset of real numbers.")
            if _squeezed(dataset.shape or ()) != _squeezed(shapes[name]) or not dataset.shape:
                raise InputError(
                    f"{where}: /fields/{name} has shape {format_shape(dataset.shape or ()) or 'scalar'}, "
                    f"but the stencil's is {format_shape(shapes[name])}, boundary included."
                )
            _require_virtual_sources(dataset, f"{where}: /fields/{name}")
        return list(group)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Without trailing axes of one cell, so that 64x64x1 is as good as 64x64."""
    while shape and shape[-1] == 1:
        shape = shape[:-1]
    return shape


def _require_virtual_sources(dataset: Any, where: str) -> None:
    """HDF5 would silently give zeros for a missing one."""
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        own = Path(dataset.file.filename)
        places = [own] if source.file_name == "." else [own.parent / source.file_name, Path(source.file_name)]
        found = next((place for place in places if place.is_file()), None)
        if found:
            with open_hdf5(found, "r") as file:
                if source.dset_name in file:
                    continue
        raise InputError(f"{where} is a virtual dataset, and its part in {source.file_name} is missing.")


def read_fields(path: Path, arrays: Mapping[str, TileArray]) -> None:
    """Fills this rank's cells of `arrays` from a file that `check_input` has passed."""
    with _reading(path) as file:
        for name, array in arrays.items():
            dataset = file["fields"][name]
            for block in array.blocks(copies=True):
                where, cells = array.as_user_array(block)
                values = dataset[where[: dataset.ndim]].reshape(cells.shape)
                if cells.dtype.kind == "i" and not np.array_equal(values, np.rint(values)):
                    raise InputError(f"--input {path}: /fields/{name} must hold whole numbers.")
                with np.errstate(over="ignore", invalid="ignore"):
                    cells[...] = values


def check_output(path: Path, size: int) -> None:
    """Refuses an output of `size` bytes that could not be written, before the run has cost anything."""
    target = Path(os.path.realpath(path))
    try:
        with suppress(FileNotFoundError):
            mode = target.stat().st_mode
            if not stat.S_ISREG(mode):
                raise _unwritable(path, "it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")
            if not (mode & 0o222 and os.access(target, os.W_OK)):
                raise _unwritable(path, "it is read-only")
        if not target.parent.is_dir():
            raise _unwritable(path, f"there is no folder {path.parent}")
        trial = _partial_name(target)
        trial.touch(exist_ok=False)
        trial.unlink()
        if (free := shutil.disk_usage(target.parent).free) < size:
            raise _unwritable(path, f"it needs {format_bytes(size)}, and the disk has {format_bytes(free)} free")
    except OSError as error:
        raise _unwritable(path, reason(error)) from None


class FieldFile:
    """An output in the making, under a hidden name. It takes the place of `path` only when published."""

    def __init__(self, world: World, path: Path) -> None:
        self._world, self._path = world, path
        self._target = Path(os.path.realpath(path))
        self._partial = world.from_first(_partial_name(self._target))

    def __enter__(self) -> "FieldFile":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._partial.unlink()

    def write(self, arrays: Mapping[str, TileArray]) -> None:
        """The ranks take turns, since serial HDF5 allows one writer."""
        for turn in range(self._world.size):
            with self._world.together(), _writing(self._path):
                if turn == self._world.rank == 0:
                    _create(self._partial, arrays)
                if turn == self._world.rank:
                    _write_own_cells(self._partial, arrays)

    def publish(self, result: Mapping[str, Any]) -> None:
        with self._world.together(), _writing(self._path):
            if self._world.rank == 0:
                with open_hdf5(self._partial, "r+") as file:
                    file.attrs["result"] = json.dumps(result)
                sync(self._partial)
                with suppress(FileNotFoundError):
                    shutil.copymode(self._target, self._partial)
                self._partial.replace(self._target)
                sync(self._target.parent)


def _create(path: Path, arrays: Mapping[str, TileArray]) -> None:
    with open_hdf5(path, "x") as file:
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, creator=f"mpiwse {__version__}")
        group = file.create_group("fields")
        for name, array in arrays.items():
            group.create_dataset(name, array.layout.shape, array.layout.dtype, fill_time="never")


def _write_own_cells(path: Path, arrays: Mapping[str, TileArray]) -> None:
    with open_hdf5(path, "r+") as file:
        for name, array in arrays.items():
            dataset = file["fields"][name]
            for block in array.blocks():
                where, cells = array.as_user_array(block)
                dataset[where] = cells
    sync(path)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        # Some network file systems cannot sync a folder.
        if not path.is_dir():
            raise
    finally:
        os.close(descriptor)


def _partial_name(target: Path) -> Path:
    return target.with_name(f".{target.name[:48]}.{secrets.token_hex(4)}.partial")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except HDF5_ERRORS as error:
        # A failed write also fails the close that follows, and only the first error has the cause.
        first = error.__context__ if isinstance(error.__context__, OSError) else error
        raise _unwritable(path, reason(first)) from None


def _unwritable(path: Path, cause: str) -> InputError:
    return InputError(f"--output {path}: cannot be written: {cause}.")
