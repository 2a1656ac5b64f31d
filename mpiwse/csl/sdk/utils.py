"""The vendor's `sdk_utils`: helpers for 32-bit containers and timestamps. They work with numpy 1 too."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mpiwse.csl.sdk.messages import CallError

MAX_MESSAGE_LENGTH = 2**31 - 1024


def _native(values: NDArray[Any]) -> NDArray[Any]:
    """Data from a file may have the other order of bytes."""
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def memcpy_view(arr: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """A writable view of the low part of each 32-bit item."""
    size = np.dtype(dtype).itemsize
    if not isinstance(arr, np.ndarray) or arr.itemsize != 4:
        raise CallError(f"memcpy_view: the array must have 32-bit items, such as np.uint32, but is {describe(arr)}.")
    if not (arr.dtype.isnative and np.dtype(dtype).isnative):
        raise CallError(
            f"memcpy_view: both types must have native byte order, but are {arr.dtype} and {np.dtype(dtype)}."
        )
    if size not in (1, 2, 4):
        raise CallError(f"memcpy_view: the view's type must have 8, 16 or 32 bits, and {np.dtype(dtype)} has not.")
    return arr[..., np.newaxis].view(dtype)[..., 0]


def input_array_to_u32(np_arr: NDArray[Any], sentinel: int | None, fast_dim_sz: int) -> NDArray[np.uint32]:
    """One item to a word, flat. With a sentinel, a 16-bit item has its index in the fastest dimension above it."""
    if not isinstance(np_arr, np.ndarray) or np_arr.itemsize not in (2, 4):
        raise CallError(
            f"input_array_to_u32: the array must have 16- or 32-bit items, but is {describe(np_arr)}. "
            "Convert it first, as with .astype(np.float16)."
        )
    if np_arr.itemsize == 4:
        return _native(np_arr).ravel().view(np.uint32)
    words = _native(np_arr).ravel().view(np.uint16).astype(np.uint32)
    if sentinel is not None:
        if not 1 <= fast_dim_sz <= 2**16:
            raise CallError(f"input_array_to_u32: fast_dim_sz must be from 1 to 65536, not {fast_dim_sz}.")
        if fast_dim_sz > 1:
            words |= np.resize(np.arange(fast_dim_sz, dtype=np.uint32) << 16, words.size)
    return words


def cast_uint32(x: Any) -> Any:
    """The bits of a number or an array, extended with zeros. A Python float counts as a float32."""
    if type(x) in (bool, int) and -(2**31) <= x < 2**32:
        return np.uint32(x & 0xFFFFFFFF)
    values = np.asarray(x, np.float32 if type(x) is float else None)
    if values.itemsize > 4 or values.dtype.kind not in "biuf":
        raise CallError(f"cast_uint32: {x!r:.60} does not fit 32 bits. Give it a type such as np.float32 or np.int16.")
    return _native(values).view(f"u{values.itemsize}").astype(np.uint32)[()]


def float_to_hex(f: Any) -> str:
    return hex(int(np.float32(f).view(np.uint32)))


def make_u48(words: Any) -> np.int64:
    return np.int64(int(words[0]) + (int(words[1]) << 16) + (int(words[2]) << 32))


def sub_ts(words: Any) -> np.int64:
    return make_u48(words[3:]) - make_u48(words[:3])


def calculate_cycles(timestamp_buf: Any) -> np.int64:
    """The time between two 48-bit timestamps, which are packed into three 32-bit items."""
    packed = np.asarray(timestamp_buf, None if isinstance(timestamp_buf, np.ndarray) else np.float32)
    if packed.itemsize != 4 or packed.size != 3:
        raise CallError(f"calculate_cycles takes the three 32-bit items of one PE, not {describe(packed)}.")
    return sub_ts(_native(packed).ravel().view(np.uint16))


def describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype} of shape {value.shape}"
    return f"of type {type(value).__name__}"
