"""Field files, which `--output` writes and `--input` reads, with serial HDF5."""

import json
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py

from mpiwse.common.errors import InputError
from mpiwse.common.units import format_bytes, format_shape
from mpiwse.common.version import __version__
from mpiwse.fabric.memory import TileArray
from mpiwse.fabric.world import World
from mpiwse.store.checkpoint import INDEX, OWN_FILE, is_index
from mpiwse.store.components import OFF_GRID, array_shapes, split_name, spread, within
from mpiwse.store.hdf5 import (
    HDF5_ERRORS,
    create_with_room,
    newer_format,
    open_hdf5,
    partial_name,
    publish,
    reason,
    reserve,
    sync,
)
from mpiwse.store.sessions import is_session

FORMAT = "mpiwse-fields"
FORMAT_VERSION = 1


@contextmanager
def reading(path: Path, label: str) -> Iterator[Any]:
    try:
        file = open_hdf5(path, "r")
    except HDF5_ERRORS as error:
        raise InputError(f"{label}: cannot be read: {reason(error)}.") from None
    with file:
        yield file


def datasets_of(file: Any, label: str) -> dict[str, Any]:
    """The fields of an open file, each checked to be one."""
    if file.attrs.get("format") == FORMAT and (version := file.attrs["format_version"]) > FORMAT_VERSION:
        raise InputError(newer_format(label, version, FORMAT_VERSION))
    if is_session(file):
        raise InputError(f"{label}: is the session of a command program. Open it with km.Session.restore.")
    group = file.get("fields")
    if not isinstance(group, h5py.Group) or not len(group):
        raise InputError(f"{label}: has no datasets under /fields, such as /fields/u.")
    datasets = {name: group.get(name) for name in group}
    for name, dataset in datasets.items():
        where = f"{label}: /fields/{name}"
        if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "fiub":
            raise InputError(f"{where} is not a dataset of real numbers.")
        if not dataset.size:
            raise InputError(f"{where} has shape {format_shape(dataset.shape or (0,))}, and so no cells.")
        _require_virtual_sources(dataset, where)
    return datasets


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
        if OWN_FILE.fullmatch(target.name) and is_index(target.with_name(INDEX)):
            raise _unwritable(path, "it is part of a checkpoint")
        if not target.parent.is_dir():
            raise _unwritable(path, f"there is no folder {path.parent}")
        trial = partial_name(target)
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
        self._partial = world.from_first(partial_name(self._target))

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
                publish(self._partial, self._target)


def _create(path: Path, arrays: Mapping[str, TileArray]) -> None:
    with open_hdf5(path, "x") as file:
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, creator=f"mpiwse {__version__}")
        group = file.create_group("fields")
        shapes = array_shapes({field: array.layout.shape for field, array in arrays.items()})
        for field, array in arrays.items():
            (name, pattern), layout = split_name(field), array.layout
            if name not in group:
                dataset = create_with_room(group, name, shapes[name], layout.dtype)
                axes, origin = spread(pattern, layout.axes, OFF_GRID), spread(pattern, layout.origin, 0)
                dataset.attrs.update(wafer_axes=axes, wafer_origin=origin)
    # The ranks' cells interleave, so their writes need HDF5's buffer, and must not fail in it.
    reserve(path)


def _write_own_cells(path: Path, arrays: Mapping[str, TileArray]) -> None:
    with open_hdf5(path, "r+") as file:
        for field, array in arrays.items():
            name, pattern = split_name(field)
            dataset = file["fields"][name]
            for block in array.blocks():
                where, cells = array.as_user_array(block)
                dataset[within(pattern, where)] = cells
    sync(path)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except HDF5_ERRORS as error:
        raise _unwritable(path, reason(error)) from None


def _unwritable(path: Path, cause: str) -> InputError:
    return InputError(f"--output {path}: cannot be written: {cause}.")
