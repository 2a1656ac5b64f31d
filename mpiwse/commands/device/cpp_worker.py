"""The process that runs this rank's C++ kernels, and the L1 that the two share. See cpp/runtime/main.cpp."""

import ctypes
import mmap
import os
import signal
import socket
import subprocess
import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from enum import IntEnum
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from mpiwse.commands.allocator import DRAM_ALIGNMENT, aligned
from mpiwse.commands.costs import Costs
from mpiwse.commands.cpp_loader import LoadedCpp, block_address
from mpiwse.commands.formats import FORMATS, Array
from mpiwse.commands.program import FIDELITIES, LAST_BUFFER, unpacks_whole
from mpiwse.commands.records import COUNTS

TROUBLE = np.dtype(
    [(name, "<i4") for name in ("kind", "core", "role", "port", "wanted")]
    + [("calls", "<u4", 6), ("cause", "S16"), ("place", "S16"), ("text", "S200")]
)
GIVE_UP, FAULT, HAZARD = range(3)
ACCESS = np.dtype([(name, "<i8") for name in ("page", "core", "offset", "bytes")])
# No system has larger pages.
_PAGE = 2**16
_DEST_TILES = 16
_STATUS_BYTES = 64


class Order(IntEnum):
    LAYOUT, TENSORS, BEGIN, GO, END_MESSAGES, EXPIRE, SETTLE, COUNTS = range(8)


class Reply(NamedTuple):
    """What a round has left."""

    # The kernels that are not done, the cores that are not waiting for a message, and compute's latest clock.
    unfinished: int
    busy: int
    latest: int
    # When anything can next happen, and when a letter or a transfer next lands. Either may be never.
    earliest: int
    landing: int
    read_bytes: int
    written_bytes: int
    result: int
    troubles: Array
    # When each core finished, if all have.
    ends: Array
    # Letters by receiver: each one's receiver and first byte, and their bytes.
    envelopes: Array
    letters: Array
    # By whether it reads, and the tensor's address: the accesses, and the bytes of the writes.
    batches: dict[tuple[int, int], tuple[Array, Array]]


class Died(Exception):
    pass


class Worker:
    def __init__(self, loaded: LoadedCpp, costs: Costs, cores: range) -> None:
        stride = aligned(costs.card.memory_bytes, _PAGE)
        ours, theirs = socket.socketpair()
        with ExitStack() as stack, theirs:
            files = {role: _in_memory(stack, library) for role, library in loaded.binaries.kernels.items()}
            runtime, l1 = _in_memory(stack, loaded.binaries.runtime), _in_memory(stack, b"")
            # Only the pages that are touched take memory.
            os.ftruncate(l1, len(cores) * stride)
            self.l1 = np.frombuffer(mmap.mmap(l1, 0), np.uint8).reshape(len(cores), stride)
            settings = _settings(loaded, costs) | {role: f"/proc/self/fd/{file}" for role, file in files.items()}
            settings |= {"first_core": cores.start, "cores": len(cores), "l1_file": l1, "l1_stride": stride}
            self._process = subprocess.Popen(
                ["mpiwse-kernels", f"socket={theirs.fileno()}", *(f"{name}={it}" for name, it in settings.items())],
                executable=f"/proc/self/fd/{runtime}",
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), runtime, l1, *files.values()],
            )
        self._socket, self._replies = ours, ours.makefile("rb", 2**18)
        # It is not, once it has died or a wait for it has been interrupted.
        self.is_listening = True
        self.close = weakref.finalize(self, _end, self._process, os.getpid(), (ours, self._replies))

    def tell(self, head: Iterable[int], *parts: Any) -> None:
        pieces = [np.array(head, np.int64).tobytes(), *(part.tobytes() for part in parts)]
        try:
            self._socket.sendall(b"".join([np.array([len(pieces), *map(len, pieces)], np.int64).data, *pieces]))
        except ConnectionError:
            raise self._death() from None

    def ask(self, head: Iterable[int], *parts: Any) -> Reply:
        """Runs a round."""
        status, troubles, ends, envelopes, letters, *rest = self._answer(head, *parts)
        *numbers, result = status[:_STATUS_BYTES].view(np.int64).tolist()
        keys = map(tuple, status[_STATUS_BYTES:].view(np.int64).reshape(-1, 2).tolist())
        batches = dict(zip(keys, zip([each.view(ACCESS) for each in rest[::2]], rest[1::2], strict=True), strict=True))
        arrays = troubles.view(TROUBLE), ends.view(np.int64), envelopes.view(np.int64).reshape(-1, 2), letters
        return Reply._make((*numbers, result, *arrays, batches))

    def counts(self) -> Array:
        return self._answer([Order.COUNTS])[0].view(COUNTS)

    def _answer(self, head: Iterable[int], *parts: Any) -> list[Array]:
        self.is_listening = False
        self.tell(head, *parts)
        lengths = self._read(8 * int.from_bytes(self._read(8).data, "little")).view(np.int64).tolist()
        whole, self.is_listening = self._read(sum(lengths)), True
        return [whole[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]

    def _read(self, size: int) -> Array:
        try:
            if len(data := self._replies.read(size)) == size:
                return np.frombuffer(data, np.uint8)
        except ConnectionError:
            pass
        raise self._death()

    def _death(self) -> Died:
        status, self.is_listening = self._process.wait(), False
        how = f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
        cause = "The computer may have run out of memory" if status == -signal.SIGKILL else "A stray write can do that"
        return Died(f"the process that runs the kernels has ended {how}. {cause}.")


def buffer_layouts(loaded: LoadedCpp, costs: Costs) -> Array:
    layouts = np.zeros((LAST_BUFFER + 1, 5), np.int64)
    for buffer, address in zip(loaded.buffers.values(), loaded.addresses(costs.card), strict=False):
        kind, is_whole = list(FORMATS).index(buffer.format), unpacks_whole(loaded.compute, buffer.index)
        layouts[buffer.index] = address, buffer.page_bytes, buffer.pages, kind, is_whole
    return layouts


def _settings(loaded: LoadedCpp, costs: Costs) -> dict[str, Any]:
    card, dynamic, has_fp32_dest = costs.card, loaded.dynamic, bool(loaded.compute["fp32_dest_acc_en"])
    left_bits, right_bits = FIDELITIES[loaded.compute["math_fidelity"]]
    matrix = round(card.cycles["tile_product"])
    of_messages = ("message_bytes", "body_bytes", "packet_messages", "max_live", "counters")
    return {
        **{name: getattr(card, name) for name in ("width", "panel_width", "hop_cycles", "ramp_cycles")},
        **{
            name: getattr(costs, name) for name in ("dram", "port", "multicast", "mark", "message", "flush", "delivery")
        },
        **{name: getattr(dynamic, name, 0) for name in of_messages},
        **card.rates,
        **card.kernels,
        "all_cores": loaded.cores,
        "depth": loaded.depth,
        "wait_limit": costs.of_seconds(loaded.wait),
        "banks": card.dram_banks,
        "block_address": block_address(card),
        "l1_start": card.reserved_bytes,
        "l1_stop": card.memory_bytes,
        # Bodies of messages are aligned, and the packets' row has room to spare.
        "packets_address": aligned(loaded.addresses(card)[-1], DRAM_ALIGNMENT) if dynamic else 0,
        # An addition, as the profile has it, is a copy through the matrix unit and an operation of the vector unit.
        "matrix": matrix,
        "vector": max(round(card.cycles["tile_add"]) - matrix, 0),
        "left_bits": left_bits,
        "right_bits": right_bits,
        "has_fp32_dest": int(has_fp32_dest),
        "has_float16": int(any(buffer.format == "float16" for buffer in loaded.buffers.values())),
        "dest_tiles": _DEST_TILES // (1 + has_fp32_dest) // (1 if loaded.compute.get("dst_full_sync_en") else 2),
    }


def _in_memory(stack: ExitStack, content: bytes) -> int:
    """A file that needs no folder from which programs may run. Conda's Python lacks `os.memfd_create`."""
    if (descriptor := ctypes.CDLL(None, use_errno=True).memfd_create(b"mpiwse", 1)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    file = stack.enter_context(open(descriptor, "wb"))  # noqa: SIM115
    file.write(content)
    file.flush()
    return int(descriptor)


def _end(process: subprocess.Popen[bytes], owner: int, files: Iterable[Any]) -> None:
    for file in files:
        file.close()
    if os.getpid() == owner:
        process.kill()
        process.wait()
