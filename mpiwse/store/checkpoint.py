"""One checkpoint: a folder with a piece for each rank, and an index that joins them.

`docs/checkpoints.md` describes the format.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xxhash
from numpy.typing import NDArray

from mpiwse.common.errors import InputError
from mpiwse.common.version import __version__
from mpiwse.fabric.memory import TileArray
from mpiwse.store.hdf5 import HDF5_ERRORS, newer_format, open_hdf5, sync
from mpiwse.store.pieces import Damaged, Piece, Slices, box_of, cells_of, opened, read_part

FORMAT = "mpiwse-checkpoint"
FORMAT_VERSION = 1
INDEX = "index.h5"
OWN_FILE = re.compile(r"index\.h5|piece-\d{5,}\.h5")

# HDF5 leaves this much at the head of the index to us. It holds the format and the checksum of the rest.
_HEAD_BYTES = 512
_HEAD = re.compile(rb"mpiwse-checkpoint (\d{1,9}) ([0-9a-f]{16})\n\0*")


def piece_name(rank: int) -> str:
    return f"piece-{rank:05}.h5"


def write_index(folder: Path, arrays: Mapping[str, TileArray], pieces: list[Piece], record: Mapping[str, Any]) -> None:
    """`record` has the step, problem, counters and result."""
    layouts = {name: array.layout for name, array in arrays.items()}
    described = {
        name: {"shape": layout.shape, "dtype": layout.dtype.name, "axes": layout.axes, "origin": layout.origin}
        for name, layout in layouts.items()
    }
    path = folder / INDEX
    with open_hdf5(path, "x", userblock_size=_HEAD_BYTES, libver=("v110", "v110")) as file:
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, creator=f"mpiwse {__version__}")
        file.attrs.update({key: value if key == "step" else json.dumps(value) for key, value in record.items()})
        file["manifest"] = np.bytes_(json.dumps({"arrays": described, "pieces": pieces}))
        for name, layout in layouts.items():
            _join(file, name, layout.shape, layout.dtype, pieces)
    with path.open("r+b") as raw:
        checksum = xxhash.xxh3_64_hexdigest(raw.read()[_HEAD_BYTES:])
        raw.seek(0)
        raw.write(f"{FORMAT} {FORMAT_VERSION} {checksum}\n".encode())
    sync(path)


def _join(file: Any, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], pieces: list[Piece]) -> None:
    layout = h5py.VirtualLayout(shape, dtype)
    for piece in pieces:
        if part := piece["parts"].get(name):
            # A name with no folder is looked for beside the index, wherever that has been moved to.
            source = h5py.VirtualSource(piece["file"], name.replace("%", "%%"), tuple(part["shape"][-len(shape) :]))
            layout[cells_of(part).slices()[-len(shape) :]] = source
    # Plain HDF5 readers get this value, with no error, where a piece is missing.
    file.create_virtual_dataset(name, layout, fillvalue=np.nan if dtype.kind == "f" else np.iinfo(dtype).min)


def is_index(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as raw:
        return raw.read(len(FORMAT)) == FORMAT.encode()
    return False


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose index is whole. Pieces are checked as they are read."""

    folder: Path
    step: int
    problem: dict[str, Any]
    counters: dict[str, Any]
    result: dict[str, Any]
    # By dataset path, such as "fields/u".
    arrays: dict[str, dict[str, Any]]
    pieces: list[Piece]

    @staticmethod
    def open(index: Path) -> Checkpoint:
        with opened(index) as descriptor, os.fdopen(descriptor, "rb", closefd=False) as raw:
            head, rest = _HEAD.fullmatch(raw.read(_HEAD_BYTES)), raw.read()
        is_whole = head is not None and head[2].decode() == xxhash.xxh3_64_hexdigest(rest)
        # The head's own version counts only with the attribute's: one flipped bit must not pass for an upgrade.
        if (version := _version_attribute(index)) > FORMAT_VERSION:
            raise InputError(newer_format(index, version, FORMAT_VERSION))
        if not is_whole or head is None or int(head[1]) != version:
            raise Damaged(f"{index} is altered or cut off: its checksum does not match")
        with open_hdf5(index, "r") as file:
            record = {key: json.loads(file.attrs[key]) for key in ("problem", "counters", "result")}
            return Checkpoint(index.parent, int(file.attrs["step"]), **record, **json.loads(file["manifest"][()]))

    def read_into(self, name: str, where: Slices, out: NDArray[Any]) -> None:
        wanted, on_three_axes = box_of(where), out[(None,) * (3 - out.ndim)]
        for piece in self.pieces:
            for box, cells in read_part(self.folder, piece, name, self.arrays[name]["dtype"], wanted):
                on_three_axes[box.slices(wanted.lo)] = cells

    def require_whole(self) -> None:
        for piece in self.pieces:
            for name, part in piece["parts"].items():
                for _ in read_part(self.folder, piece, name, self.arrays[name]["dtype"], cells_of(part)):
                    pass

    def restore(self, arrays: Mapping[str, TileArray]) -> None:
        """Fills this rank's cells, from whichever pieces have them."""
        for name, array in arrays.items():
            if not array.owned.empty:
                self.read_into(name, *array.as_user_array(array.owned))


def _version_attribute(index: Path) -> int:
    """0 if it cannot be read. HDF5 checks the structures on the way to it against their own checksums."""
    with suppress(*HDF5_ERRORS), open_hdf5(index, "r") as file:
        return int(file.attrs["format_version"])
    return 0
