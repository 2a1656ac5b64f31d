"""Number formats, and how an array is cut into pages."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from mpiwse.commands.errors import BadCall, unknown_choice
from mpiwse.commands.words import several, whole

Array = NDArray[Any]
TILE = 32
FACE = 16
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FORMATS: dict[str, np.dtype[Any]] = {
    "bfloat16": BFLOAT16,
    **{name: np.dtype(name) for name in ("float32", "float16", "int32", "uint32", "uint16", "uint8")},
}


def format_name(dtype: Any) -> str:
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype))
    if name.startswith(("bfp", "bfloat8", "bfloat4")):
        raise BadCall(f"the block format {name} is not emulated. Use one of {', '.join(FORMATS)}.")
    if name not in FORMATS:
        raise unknown_choice("format", name, FORMATS)
    return name


def numbers(values: Any, what: str) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise BadCall(f"{what} must be an array of real numbers: {error}") from None
    if array.dtype.kind not in "biuf" and array.dtype != BFLOAT16:
        raise BadCall(f"{what} must be an array of real numbers, not of {array.dtype}.")
    return array


def narrow(values: Array, name: str) -> Array:
    """Floats round to nearest, ties to even. Integers wrap, and drop a fraction."""
    dtype = FORMATS[name]
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        if dtype.kind in "iu" and values.dtype.kind not in "biu":
            if not (np.abs(values.astype(np.float64)) < 2**63).all():
                raise BadCall(f"an infinity, a NaN or a value beyond 2**63 cannot be stored as {name}.")
            values = values.astype(np.int64)
        return (values.astype(np.float32, copy=False) if dtype == BFLOAT16 else values).astype(dtype)


def widen(values: Array) -> Array:
    return values.astype(np.float32) if values.dtype == BFLOAT16 else values


@dataclass(frozen=True)
class Paging:
    """A tensor without its values. Its pages hold each tile row by row; `in_faces` gives the card's own order."""

    # With the padding of the tile layout.
    shape: tuple[int, ...]
    dtype: str
    layout: str
    shard_grid: tuple[int, int] | None

    @staticmethod
    def checked(shape: Any, dtype: Any, layout: str, shard_grid: tuple[int, int] | None) -> "Paging":
        sizes = several([shape] if hasattr(shape, "__index__") else shape, "a shape is a list of whole numbers")
        if not sizes:
            raise BadCall("a tensor needs at least one dimension.")
        shape = tuple(whole(size, "each dimension of a tensor", 1, 2**40) for size in sizes)
        if layout not in ("row", "tile"):
            raise unknown_choice("layout", layout, ("row", "tile"))
        if shard_grid and (shape[0] != prod(shard_grid) or len(shape) != 2 + (layout == "tile")):
            rest = "rows, columns" if layout == "tile" else "words"
            raise BadCall(f"a {layout} tensor on shard_grid {shard_grid} is [{prod(shard_grid)}, {rest}], not {shape}.")
        if layout == "tile":
            shape = (*shape[:-2], *(-(-size // TILE) * TILE for size in (1, *shape)[-2:]))
        return Paging(shape, format_name(dtype), layout, shard_grid)

    @staticmethod
    def from_json(entry: dict[str, Any]) -> "Paging":
        grid = entry["shard_grid"] and tuple(entry["shard_grid"])
        return Paging(tuple(entry["shape"]), entry["dtype"], entry["layout"], grid)

    @cached_property
    def page_shape(self) -> tuple[int, ...]:
        if self.layout == "row":
            return self.shape[-1:]
        return (prod(self.shape[1:]) // TILE**2, TILE, TILE) if self.shard_grid else (TILE, TILE)

    @cached_property
    def pages(self) -> int:
        return prod(self.shape) // prod(self.page_shape)

    @cached_property
    def page_bytes(self) -> int:
        return prod(self.page_shape) * FORMATS[self.dtype].itemsize

    def to_pages(self, values: Array) -> Array:
        """Gives [pages, page_bytes] of uint8."""
        values = narrow(values, self.dtype)
        if self.layout == "tile":
            values = np.atleast_2d(values)
            if values.shape != self.shape:
                padded = np.zeros(self.shape, values.dtype)
                padded[tuple(map(slice, values.shape))] = values
                values = padded
            values = values.reshape(-1, TILE, self.shape[-1] // TILE, TILE).swapaxes(1, 2)
        return np.ascontiguousarray(values).view(np.uint8).reshape(self.pages, self.page_bytes)

    def from_pages(self, pages: Array) -> Array:
        values = pages.view(FORMATS[self.dtype])
        if self.layout == "tile":
            values = values.reshape(-1, self.shape[-1] // TILE, TILE, TILE).swapaxes(1, 2)
        return widen(values.reshape(self.shape))

    def values_of(self, pages: Array) -> Array:
        """A view of some pages, in the tensor's format."""
        return pages.view(FORMATS[self.dtype]).reshape(len(pages), *self.page_shape)

    def in_faces(self, pages: Array) -> Array:
        """Each tile as four faces of 16 by 16."""
        return self._reordered(pages, (FACE, 2))

    def from_faces(self, pages: Array) -> Array:
        return self._reordered(pages, (2, FACE))

    def in_rows(self, places: Array) -> Array:
        """Where these bytes of a page in faces lie here."""
        if self.layout == "row":
            return places
        face_row = FACE * FORMATS[self.dtype].itemsize
        half, side, row, within = np.unravel_index(places, (self.page_bytes // (TILE * face_row), 2, FACE, face_row))
        return np.asarray(((half * FACE + row) * 2 + side) * face_row + within)

    def _reordered(self, pages: Array, middle: tuple[int, int]) -> Array:
        if self.layout == "row":
            return pages
        face_row = FACE * FORMATS[self.dtype].itemsize
        return pages.reshape(-1, *middle, face_row).swapaxes(1, 2).reshape(pages.shape)
