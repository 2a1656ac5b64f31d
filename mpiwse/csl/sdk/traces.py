"""Decodes the buffer of `<debug>`. Its format is described in library/debug.csl."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.csl.sdk.messages import CallError

BUFFER_PREFIX = "debug_trace_"
# Its name within a module that was given no key.
KEYLESS_BUFFER = "trace_buffer"

_BOOL, _U8, _I8, _U16, _I16, _FP16, _U32, _I32, _F32, _U64, _I64, _TIMESTAMP, _STRING = range(1, 14)
_IN_THE_TAG = {_BOOL: "?", _U8: "B", _I8: "b"}
_AFTER_THE_TAG = {_U16: "H", _I16: "h", _FP16: "e", _U32: "I", _I32: "i", _F32: "f", _U64: "Q", _I64: "q"}


def decode_trace(words: NDArray[np.uint16], fp16: str) -> tuple[list[Any], int]:
    """The values, and the number of records that did not fit."""
    used, lost = int(words[0]), int(words[1])
    data, values, place = words[2 : 2 + used].tobytes(), [], 0
    try:
        while place < 2 * used:
            value, length = _record(data, place, fp16)
            values.append(value)
            place += length
    except (KeyError, IndexError, struct.error):
        raise CallError("read_trace: the trace is damaged. Does the program write beyond one of its arrays?") from None
    return values, lost


def _record(data: bytes, place: int, fp16: str) -> tuple[Any, int]:
    """A value, and the bytes that it takes."""
    tag, body = data[place], place + 2
    if tag in _IN_THE_TAG:
        return struct.unpack_from(_IN_THE_TAG[tag], data, place + 1)[0], 2
    if tag == _TIMESTAMP:
        return int.from_bytes(data[body : body + 6], "little"), 8
    if tag == _STRING:
        (length,) = struct.unpack_from("<H", data, body)
        return data[body + 2 : body + 2 + length].decode(errors="backslashreplace"), 4 + length + length % 2
    if tag == _FP16 and fp16 == "bf16":
        return struct.unpack("<f", bytes(2) + data[body : body + 2])[0], 4
    if tag == _FP16 and fp16 != "f16":
        raise CallError(f"read_trace: {fp16} values cannot be decoded. Trace them as f32.")
    form = "<" + _AFTER_THE_TAG[tag]
    return struct.unpack_from(form, data, body)[0], 2 + struct.calcsize(form)
