"""One rank's piece of a checkpoint: an HDF5 file, every byte of which is under a checksum.

Cells are summed block by block, so that any rank can later read and check just the part that it needs.
What is left is HDF5's own structure, the frame, which has one sum. Reading needs only the manifest's
offsets, so a damaged piece is never handed to the HDF5 library.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
import xxhash
from numpy.typing import NDArray

from mpiwse.common.box import Box, triple
from mpiwse.common.errors import InputError
from mpiwse.common.files import sync
from mpiwse.fabric.memory import TileArray
from mpiwse.store.hdf5 import open_hdf5

_BLOCK_CELLS = 2**18
_TABLE_BLOCK_BYTES = 2**20
_CACHED_BLOCKS = 16

Slices = tuple[slice, ...]


class PieceArray(TypedDict):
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
    parts: dict[str, PieceArray]


class SpreadArray(NamedTuple):
    """An array of any type, of which this rank has the cells `where`. They are made only as they are written."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    where: Slices
    # This rank's cells, cut anywhere along the first axis.
    runs: Iterable[NDArray[Any]]


Arrays = Mapping[str, TileArray | SpreadArray]


class Damaged(InputError):
    """A file of a checkpoint is missing, cut off or altered. The message names it."""


class Unreadable(InputError):
    """The system failed to read a file of a checkpoint. That may pass, and says nothing of the file."""


def box_of(where: Slices) -> Box:
    return Box.of_spans([(0, 1)] * (3 - len(where)) + [(part.start, part.stop) for part in where])


def cells_of(part: PieceArray) -> Box:
    return Box.of_spans((start, start + size) for start, size in zip(part["start"], part["shape"], strict=True))


def dtype_named(name: Any) -> np.dtype[Any]:
    """From the manifest, which has a number's name, or the fields of a record."""
    return np.dtype(name if isinstance(name, str) else np.lib.format.descr_to_dtype(name)).newbyteorder("<")


def _blocks(part: PieceArray, wanted: Box) -> Iterator[tuple[int, Box]]:
    """Those with wanted cells, and their numbers. They lie in the file in this order, one after the other."""
    cells, block = cells_of(part), part["block"]
    counts = [-(-size // step) for size, step in zip(part["shape"], block, strict=True)]
    spans = zip((cells & wanted).slices(cells.lo), block, strict=True)
    for i, j, k in product(*(range(span.start // step, -(-span.stop // step)) for span, step in spans)):
        corner = triple(lo + index * step for lo, index, step in zip(cells.lo, (i, j, k), block, strict=True))
        yield (i * counts[1] + j) * counts[2] + k, cells & Box(corner, triple(map(int.__add__, corner, block)))


def _has_cells(array: TileArray | SpreadArray) -> bool:
    if isinstance(array, SpreadArray):
        return not box_of(array.where).empty
    return array.layout.is_original(array.place) and not array.owned.empty


def write_piece(path: Path, arrays: Arrays, step: int) -> Piece | None:
    """Writes and syncs this rank's cells. A rank that has none writes no file."""
    mine = {name: array for name, array in arrays.items() if _has_cells(array)}
    if not mine:
        return None
    with open_hdf5(path, "x") as file:
        file.attrs["step"] = step
        parts = {
            name: _write_table(file, name, array) if isinstance(array, SpreadArray) else _write_field(file, name, array)
            for name, array in mine.items()
        }
    sync(path)
    with path.open("rb", buffering=0) as raw:
        size = os.fstat(raw.fileno()).st_size
        return Piece(file=path.name, size=size, frame=_frame_sum(raw.fileno(), size, parts), parts=parts)


def _write_field(file: Any, name: str, array: TileArray) -> PieceArray:
    where, values = array.as_user_array(array.owned)
    cells = box_of(where)
    block = list(next(cells.blocks(_BLOCK_CELLS)).shape)

    def fill(within: Slices, packed: NDArray[Any]) -> None:
        packed[...] = values[within]

    return _write_part(file, name, where, values.dtype, block, fill)


def _write_table(file: Any, name: str, table: SpreadArray) -> PieceArray:
    _, *row = (span.stop - span.start for span in table.where)
    rows = max(_TABLE_BLOCK_BYTES // (prod(row) * table.dtype.itemsize), 1)
    runs, left = iter(table.runs), np.empty(0, table.dtype)

    def fill(_: Slices, packed: NDArray[Any]) -> None:
        nonlocal left
        while len(packed):
            left = left if len(left) else next(runs)
            count = min(len(left), len(packed))
            packed[:count] = left[:count]
            packed, left = packed[count:], left[count:]

    return _write_part(file, name, table.where, table.dtype, [1, 1, rows, *row][-3:], fill)


def _write_part(
    file: Any,
    name: str,
    where: Slices,
    dtype: np.dtype[Any],
    block: list[int],
    fill: Callable[[Slices, NDArray[Any]], None],
) -> PieceArray:
    cells, dtype, absent = box_of(where), dtype.newbyteorder("<"), 3 - len(where)
    dataset = file.create_dataset(name, cells.shape[absent:], dtype, fill_time="never")
    dataset.attrs["start"] = [span.start for span in where]
    length = cells.size * dtype.itemsize
    part = PieceArray(start=list(cells.lo), shape=list(cells.shape), block=block, offset=0, length=length, sums=[])
    space = np.empty(prod(block), dtype)
    for number, box in _blocks(part, cells):
        within, packed = box.slices(cells.lo)[absent:], space[: box.size].reshape(box.shape[absent:])
        fill(within, packed)
        part["sums"].append(xxhash.xxh3_64_hexdigest(space[: box.size].view(np.uint8).data))
        dataset[within] = packed
        if (number + 1) % _CACHED_BLOCKS == 0:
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


def _frame_sum(descriptor: int, size: int, parts: Mapping[str, PieceArray]) -> str:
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
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise Damaged(f"{path} is missing") from None
    except PermissionError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except OSError as error:
        raise Unreadable(f"{path}: cannot be read: {error.strerror}.") from None


@contextmanager
def _checked(path: Path, piece: Piece) -> Iterator[int]:
    with opened(path) as descriptor:
        size = os.fstat(descriptor).st_size
        if size < piece["size"]:
            raise Damaged(f"{path} is cut off: it has {size:,} of {piece['size']:,} bytes")
        if size > piece["size"] or _frame_sum(descriptor, size, piece["parts"]) != piece["frame"]:
            raise Damaged(f"{path} is altered: its checksum does not match")
        yield descriptor


def read_part(folder: Path, piece: Piece, name: str, dtype: Any, wanted: Box) -> Iterator[tuple[Box, NDArray[Any]]]:
    """What the piece has of the `wanted` cells, checked, a block at a time. Each array lasts until the next."""
    part, path = piece["parts"].get(name), folder / piece["file"]
    if part is None or not cells_of(part).overlaps(wanted):
        return
    space, cells, cached = np.empty(prod(part["block"]), dtype_named(dtype)), cells_of(part), []
    with _checked(path, piece) as descriptor:
        for number, box in _blocks(part, wanted):
            packed = space[: box.size]
            x, y, z = (lo - start for lo, start in zip(box.lo, cells.lo, strict=True))
            offset = part["offset"] + ((x * part["shape"][1] + y) * part["shape"][2] + z) * space.itemsize
            os.preadv(descriptor, [packed.view(np.uint8).data], offset)
            cached.append(offset)
            if len(cached) > _CACHED_BLOCKS:
                _let_go(descriptor, cached[0], offset - cached[0])
                # Large pages that straddle the end are freed next time.
                del cached[: -_CACHED_BLOCKS // 4]
            if xxhash.xxh3_64_hexdigest(packed.view(np.uint8).data) != part["sums"][number]:
                raise Damaged(f"{path} is altered: the checksum of /{name} does not match")
            yield box & wanted, packed.reshape(box.shape)[(box & wanted).slices(box.lo)]
