"""A journal in which many short entries can be compressed together, for a device whose calls take microseconds."""

import io
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.store.journal import Journal, Volume

_BLOCK_BYTES = 2**18


class PackedJournal(Journal):
    """A block is the entry `{"packed": size}`, and then that many bytes: a stretch of a journal, by zlib."""

    def __init__(self, folder: Path, earlier: Sequence[Volume]) -> None:
        super().__init__(folder, earlier)
        self._unwritten = bytearray()
        # The block that the latest entry came from.
        self._block: io.BytesIO | None = None

    def next_entry(self) -> dict[str, Any] | None:
        if self._block and (line := self._block.readline()):
            return dict(json.loads(line))
        self._block, entry = None, super().next_entry()
        if entry is None or "packed" not in entry:
            return entry
        super().read_into(packed := np.empty(entry["packed"], np.uint8))
        self._block = io.BytesIO(zlib.decompress(packed.data))
        return self.next_entry()

    def read_into(self, out: NDArray[Any]) -> None:
        if self._block:
            out[...] = np.frombuffer(self._block.read(out.nbytes), out.dtype.newbyteorder("<")).reshape(out.shape)
        else:
            super().read_into(out)

    def append(self, entry: dict[str, Any], arrays: Sequence[NDArray[Any]], may_pack: bool = False) -> None:
        if not may_pack or sum(array.nbytes for array in arrays) > _BLOCK_BYTES:
            self.end_block()
            super().append(entry, arrays)
            return
        self._unwritten += f"{json.dumps(entry)}\n".encode()
        for array in arrays:
            self._unwritten += array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        if len(self._unwritten) > _BLOCK_BYTES:
            self.end_block()

    def end_block(self) -> None:
        """Before a save, since `volumes` counts only what has been written."""
        if self._unwritten:
            packed = np.frombuffer(zlib.compress(self._unwritten), np.uint8)
            super().append({"packed": len(packed)}, [packed])
            self._unwritten.clear()
