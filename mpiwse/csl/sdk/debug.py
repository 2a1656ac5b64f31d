"""`debug_util`: reads any global, or a trace, from the PEs of a program that this script has loaded."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mpiwse.common.errors import InputError
from mpiwse.common.units import counted
from mpiwse.csl.device.device import Region
from mpiwse.csl.sdk.loads import latest_load
from mpiwse.csl.sdk.messages import CallError
from mpiwse.csl.sdk.platforms import refuse_real_system
from mpiwse.csl.sdk.traces import BUFFER_PREFIX, KEYLESS_BUFFER, decode_trace
from mpiwse.csl.sdk.transfers import integer
from mpiwse.runtime.messages import warn


class debug_util:
    """Coordinates are the fabric's, so they include --fabric-offsets."""

    def __init__(self, bindir: str | PathLike[str], runner: object = None, *, cmaddr: str | None = None) -> None:
        """The appliance's form passes its runtime too, which adds nothing here."""
        refuse_real_system(cmaddr)
        if not isinstance(bindir, str | PathLike):
            raise CallError(f"debug_util needs the folder that cslc wrote, not {bindir!r:.60}.")
        self._origin = Path(bindir).resolve()

    def get_symbol(self, col: int, row: int, symbol: str, dtype: DTypeLike) -> NDArray[Any]:
        values: NDArray[Any] = self._read("get_symbol", (col, row, 1, 1), symbol, dtype)[0, 0]
        return values

    def get_symbol_rect(
        self, rectangle: tuple[tuple[int, int], tuple[int, int]], symbol: str, dtype: DTypeLike
    ) -> NDArray[Any]:
        """Indexed [column, row, element]."""
        try:
            (x, y), (width, height) = rectangle
        except (TypeError, ValueError):
            raise CallError(f"get_symbol_rect takes ((col, row), (width, height)), not {rectangle!r:.60}.") from None
        return self._read("get_symbol_rect", (x, y, width, height), symbol, dtype).transpose(1, 0, 2)

    def read_trace(self, px: int, py: int, name: str) -> list[Any]:
        words = self._trace_buffer(px, py, name)
        values, lost = decode_trace(words, latest_load("read_trace", self._origin).program.options.fp16)
        if lost:
            warn(
                f"read_trace: the trace {name!r} of the PE at ({px}, {py}) filled up, and lost the next "
                f"{counted(lost, 'record')}{' or more' if lost == 0xFFFF else ''}. Raise its .buffer_size."
            )
        return values

    def _trace_buffer(self, px: int, py: int, name: str) -> NDArray[np.uint16]:
        for symbol in (f"{BUFFER_PREFIX}{name}", f"{name}.{KEYLESS_BUFFER}"):
            try:
                words: NDArray[np.uint16] = self._read("read_trace", (px, py, 1, 1), symbol, np.uint16)[0, 0]
            except CallError:
                raise
            except InputError:
                continue
            return words
        raise CallError(
            f"read_trace: the PE at ({px}, {py}) has no trace {name!r}. Pass the .key of a <debug> that it uses."
        )

    def _read(self, call: str, box: tuple[Any, Any, Any, Any], symbol: str, dtype: DTypeLike) -> NDArray[Any]:
        load = latest_load(call, self._origin)
        program, (left, top) = load.program, load.program.options.offsets
        x, y = integer(call, "the column", box[0]), integer(call, "the row", box[1])
        width, height = integer(call, "the width", box[2], 1), integer(call, "the height", box[3], 1)
        if not (left <= x <= left + program.width - width and top <= y <= top + program.height - height):
            what = f"({x}, {y})" if width * height == 1 else f"{width}x{height} PEs at ({x}, {y})"
            raise CallError(
                f"{call}: {what} is not inside the program, which has the fabric's columns {left} to "
                f"{left + program.width - 1} and rows {top} to {top + program.height - 1}. "
                "debug_util's coordinates include --fabric-offsets."
            )
        return load.read_symbol(call, symbol, Region(x - left, y - top, width, height), dtype)
