"""One rank's piece of a checkpoint: an HDF5 file, every byte of which is under a checksum.

Cells are summed block by block, so that any rank can later read and check just the part that it needs.
What is left is HDF5's own structure, the frame, which has one sum. Reading needs only the manifest's
offsets, so a damaged piece is never handed to the HDF5 library.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import xxhash
from numpy.typing import NDArray

from mpiwse.common.box import Box, triple
from mpiwse.common.errors import InputError
from mpiwse.fabric.memory import TileArray
from mpiwse.store.hdf5 import open_hdf5, sync

_BLOCK_CELLS = 2**18
_CACHED_BLOCKS = 16

Slices = tuple[slice, ...]


class Part(TypedDict):
    """The cells of one array in one piece. Arrays of fewer than three axes get leading axes of one cell."""

    start: list[int]
    shape: list[int]
    block: list[int]
    offset: int
    length: int
    sums: list[str]


class Piece(TypedDict):
    file: str
    size: int
    frame: str
    parts: dict[str, Part]


class Damaged(InputError):
    """A file of a checkpoint is missing, cut off or altered. The message names it."""


def box_of(where: Slices) -> Box:
    return Box.of_spans([(0, 1)] * (3 - len(where)) + [(part.start, part.stop) for part in where])


def cells_of(part: Part) -> Box:
    return Box.of_spans((start, start + size) for start, size in zip(part["start"], part["shape"], strict=True))


def _blocks(part: Part) -> Iterator[Box]:
    """In the order in which they lie in the file, one after the other."""
    cells = cells_of(part)
    for corner in product(*(range(lo, hi, step) for (lo, hi), step in zip(cells.spans, part["block"], strict=True))):
        yield cells & Box(triple(corner), triple(map(int.__add__, corner, part["block"])))


def write_piece(path: Path, arrays: Mapping[str, TileArray], step: int) -> Piece | None:
    """Writes and syncs this rank's cells. A rank that has none writes no file."""
    mine = {name: a for name, a in arrays.items() if a.layout.is_original(a.place) and not a.owned.empty}
    if not mine:
        return None
    with open_hdf5(path, "x") as file:
        file.attrs["step"] = step
        parts = {name: _write_part(file, name, array) for name, array in mine.items()}
    sync(path)
    with path.open("rb", buffering=0) as raw:
        size = os.fstat(raw.fileno()).st_size
        return Piece(file=path.name, size=size, frame=_frame_sum(raw.fileno(), size, parts), parts=parts)


def _write_part(file: Any, name: str, array: TileArray) -> Part:
    where, values = array.as_user_array(array.owned)
    cells, dtype = box_of(where), values.dtype.newbyteorder("<")
    dataset = file.create_dataset(name, values.shape, dtype, fill_time="never")
    dataset.attrs["start"] = [span.start for span in where]
    block = list(next(cells.blocks(_BLOCK_CELLS)).shape)
    part = Part(start=list(cells.lo), shape=list(cells.shape), block=block, offset=0, length=values.nbytes, sums=[])
    space = np.empty(prod(block), dtype)
    for number, box in enumerate(_blocks(part), 1):
        within = box.slices(cells.lo)[-values.ndim :]
        packed = space[: box.size].reshape(box.shape[-values.ndim :])
        packed[...] = values[within]
        part["sums"].append(xxhash.xxh3_64_hexdigest(packed.data))
        dataset[within] = packed
        if number % _CACHED_BLOCKS == 0:
            _let_go(file.id.get_vfd_handle(), 0, 0)
    part["offset"] = dataset.id.get_offset()
    return part


def _let_go(descriptor: int, offset: int, length: int) -> None:
    """Starts writing these bytes back, and frees their cached pages once it can. A length of 0 means all.

    A checkpoint is as large as the run and passes only once, so it should reuse a few pages, not take new ones.
    """
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(descriptor, offset, length, os.POSIX_FADV_DONTNEED)


def _frame_sum(descriptor: int, size: int, parts: Mapping[str, Part]) -> str:
    total, at = xxhash.xxh3_64(), 0
    for offset, length in [*sorted((part["offset"], part["length"]) for part in parts.values()), (size, 0)]:
        total.update(os.pread(descriptor, offset - at, at))
        at = offset + length
    return total.hexdigest()


@contextmanager
def opened(path: Path) -> Iterator[int]:
    """A descriptor of one file of a checkpoint."""
    try:
        with path.open("rb", buffering=0) as raw:
            yield raw.fileno()
    except FileNotFoundError:
        raise Damaged(f"{path} is missing") from None
    except PermissionError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except OSError as error:
        raise Damaged(f"{path} cannot be read: {error.strerror}") from None


@contextmanager
def _checked(path: Path, piece: Piece) -> Iterator[int]:
    with opened(path) as descriptor:
        size = os.fstat(descriptor).st_size
        if size < piece["size"]:
            raise Damaged(f"{path} is cut off: it has {size:,} of {piece['size']:,} bytes")
        if size > piece["size"] or _frame_sum(descriptor, size, piece["parts"]) != piece["frame"]:
            raise Damaged(f"{path} is altered: its checksum does not match")
        yield descriptor


def read_part(folder: Path, piece: Piece, name: str, dtype: str, wanted: Box) -> Iterator[tuple[Box, NDArray[Any]]]:
    """What the piece has of the `wanted` cells, checked, a block at a time. Each array lasts until the next."""
    part, path = piece["parts"].get(name), folder / piece["file"]
    if part is None or not cells_of(part).overlaps(wanted):
        return
    space = np.empty(prod(part["block"]), np.dtype(dtype).newbyteorder("<"))
    offset, cached = part["offset"], []
    with _checked(path, piece) as descriptor:
        for box, expected in zip(_blocks(part), part["sums"], strict=True):
            packed = space[: box.size]
            if box.overlaps(wanted):
                os.preadv(descriptor, [packed.data], offset)
                cached.append(offset)
                if len(cached) > _CACHED_BLOCKS:
                    _let_go(descriptor, cached[0], offset - cached[0])
                    # Large pages that straddle the end are freed next time.
                    del cached[: -_CACHED_BLOCKS // 4]
                if xxhash.xxh3_64_hexdigest(packed.data) != expected:
                    raise Damaged(f"{path} is altered: the checksum of /{name} does not match")
                yield box & wanted, packed.reshape(box.shape)[(box & wanted).slices(box.lo)]
            offset += packed.nbytes
