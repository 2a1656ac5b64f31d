"""Conversions between arrays and the card's bytes, for scripts that handle raw pages."""

from typing import Any

import numpy as np

from mpiwse.commands.errors import BadCall
from mpiwse.commands.formats import BFLOAT16, FORMATS, TILE, Array, Paging, format_name, narrow, numbers, widen


def as_host_values(values: Array) -> Array:
    """Komorebi gives both 16-bit floats as float32."""
    return values.astype(np.float32) if values.dtype == np.float16 else values


def bf16_bits(values: Any) -> Array:
    return narrow(np.asarray(values, np.float32), "bfloat16").view(np.uint16)


def bf16_values(bits: Any) -> Array:
    return widen(np.asarray(bits, np.uint16).view(BFLOAT16))


def half_bits(values: Any) -> Array:
    return narrow(np.asarray(values, np.float32), "float16").view(np.uint16)


def itemsize(dtype: str) -> int:
    return FORMATS[format_name(dtype)].itemsize


def tile_bytes(dtype: str) -> int:
    return TILE**2 * itemsize(dtype)


def padded_shape(shape: Any, layout: str) -> tuple[int, ...]:
    return Paging.checked(shape, "uint8", layout, None).shape


def page_bytes(shape: Any, dtype: str, layout: str) -> int:
    return Paging.checked(shape, dtype, layout, None).page_bytes


def tilize(array: Any) -> Array:
    """Gives a row for each tile, which holds its four faces."""
    values = np.asarray(array)
    return values.reshape(-1)[_card_order(values.shape)].reshape(-1, TILE**2)


def untilize(tiles: Any, rows: int, cols: int) -> Array:
    values = np.empty_like(tiles := np.asarray(tiles).reshape(rows * cols))
    values[_card_order((rows, cols))] = tiles
    return values.reshape(rows, cols)


def untilize_bf16(pages: Any, rows: int, cols: int) -> Array:
    return from_bytes(np.ascontiguousarray(pages).view(np.uint8), _whole_tiles((rows, cols)), "bfloat16", "tile")


def transposed_tiles(array: Array) -> Array:
    """Each tile turned in its own place."""
    columns = _whole_tiles(array.shape[-2:])[1] // TILE
    return array.reshape(-1, TILE, columns, TILE).swapaxes(1, 3).reshape(array.shape)


def to_bytes(data: Any, dtype: str, layout: str) -> tuple[Array, tuple[int, ...]]:
    """With the padded shape."""
    values = numbers(data, "the data")
    paging = Paging.checked(values.shape, dtype, layout, None)
    return paging.in_faces(paging.to_pages(values)).reshape(-1), paging.shape


def from_bytes(raw: Any, shape: Any, dtype: str, layout: str) -> Array:
    paging = Paging.checked(shape, dtype, layout, None)
    pages = np.ascontiguousarray(raw, np.uint8).reshape(paging.pages, paging.page_bytes)
    return as_host_values(paging.from_pages(paging.from_faces(pages)))


def _card_order(shape: tuple[int, ...]) -> Array:
    """The indices of a matrix's elements, in the order that the card stores them."""
    rows, columns = _whole_tiles(shape)
    return to_bytes(np.arange(rows * columns).reshape(shape), "uint32", "tile")[0].view(np.uint32)


def _whole_tiles(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) != 2 or any(size % TILE for size in shape):
        raise BadCall(f"a matrix of whole {TILE}x{TILE} tiles is needed, not one of shape {shape}.")
    return shape
