"""Writes the field file of `--output`, with serial HDF5."""

import json
import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mpiwse.common.errors import InputError
from mpiwse.common.files import partial_name, publish, sync
from mpiwse.common.units import format_bytes
from mpiwse.common.version import __version__
from mpiwse.fabric.memory import TileArray
from mpiwse.fabric.world import World
from mpiwse.store.checkpoint import INDEX, OWN_FILE, is_index
from mpiwse.store.components import OFF_GRID, array_shapes, names_in, split_name, spread, within
from mpiwse.store.hdf5 import HDF5_ERRORS, create_with_room, open_hdf5, reason, reserve
from mpiwse.store.listing import FIELDS
from mpiwse.store.ownership import reason_to_keep
from mpiwse.store.record import FORMAT, FORMAT_VERSION, record_checksum

# The oldest layout in which HDF5's own structures have checksums.
_LAYOUT = ("v108", "v108")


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
        if cause := reason_to_keep(target, FORMAT, [FIELDS]):
            raise _unwritable(path, cause)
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
                with open_hdf5(self._partial, "r+", libver=_LAYOUT) as file:
                    file.attrs["result"] = json.dumps(result)
                    fields = {name: dataset.attrs for name, dataset in file[FIELDS].items()}
                    file.attrs["checksum"] = record_checksum(file.attrs, fields)
                self._put_in_place()

    def _put_in_place(self) -> None:
        """The place was free when the run began. If it has been taken since, neither file is lost."""
        if not reason_to_keep(self._target, FORMAT, [FIELDS]):
            publish(self._partial, self._target)
            return
        beside = self._target.with_stem(f"{self._target.stem[:48]}-{secrets.token_hex(4)}")
        publish(self._partial, beside)
        raise InputError(
            f"--output {self._path}: another file took this name during the run. The result is in {beside}."
        )


def _create(path: Path, arrays: Mapping[str, TileArray]) -> None:
    with open_hdf5(path, "x", libver=_LAYOUT) as file:
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, creator=f"mpiwse {__version__}")
        group = file.create_group(FIELDS)
        shapes = array_shapes({field: array.layout.shape for field, array in arrays.items()})
        for field, array in arrays.items():
            (name, pattern), layout = split_name(field), array.layout
            if name not in group:
                dataset = create_with_room(group, name, shapes[name], layout.dtype)
                axes, origin = spread(pattern, layout.axes, OFF_GRID), spread(pattern, layout.origin, 0)
                dataset.attrs.update(wafer_axes=axes, wafer_origin=origin)
                if pattern and (unused := [each for each in names_in(name, shapes[name], axes) if each not in arrays]):
                    dataset.attrs["unused"] = " ".join(unused)
    # The ranks' cells interleave, so their writes need HDF5's buffer, and must not fail in it.
    reserve(path)


def _write_own_cells(path: Path, arrays: Mapping[str, TileArray]) -> None:
    with open_hdf5(path, "r+") as file:
        for field, array in arrays.items():
            name, pattern = split_name(field)
            dataset = file[FIELDS][name]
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
