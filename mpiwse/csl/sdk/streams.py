"""The host's ends of an `SdkLayout`'s streams. A nonblocking transfer stays open until something waits for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.common.errors import RunError
from mpiwse.common.units import counted
from mpiwse.csl.device.device import Device
from mpiwse.csl.sdk.layout.stored import Stream
from mpiwse.csl.sdk.messages import CallError
from mpiwse.csl.sdk.utils import describe
from mpiwse.runtime.messages import warn
from mpiwse.runtime.options import current_options

# How long a program with no end is given, in calls of `Device.advance`: about ten million cycles.
_MOST_ADVANCES = 25
# A script that polls a fabric at rest this often, and starts nothing, is waiting.
_MOST_VAIN_POLLS = 1000


@dataclass(eq=False)
class Transfer:
    stream: Stream
    # A send's end among all the wavelets of its stream; or where a receive puts them.
    target: int | NDArray[np.uint32] | Path
    is_done: bool = False


class Streams:
    def __init__(self, device: Device, streams: Sequence[Stream]) -> None:
        self._device = device
        self._open: dict[Stream, list[Transfer]] = {stream: [] for stream in streams}
        self._sent = dict.fromkeys(streams, 0)
        self._vain_polls = 0
        self.was_cut_short = False

    def send(self, stream: Stream, words: NDArray[np.uint32]) -> Transfer:
        if len(words):
            self._device.send(stream.port, words)
        self._sent[stream] += len(words)
        return self._begin(Transfer(stream, self._sent[stream]))

    def receive(self, stream: Stream, target: NDArray[np.uint32] | Path) -> Transfer:
        return self._begin(Transfer(stream, target))

    def wait(self, transfer: Transfer) -> None:
        while not transfer.is_done:
            self._finish_first(transfer.stream)
        self._finish_ready()

    def poll(self, transfer: Transfer) -> bool:
        """A script that asks until the answer is yes must not hang, so a fabric at rest ends in the stall's report."""
        if not transfer.is_done and self._device.advance():
            self._vain_polls += 1
            has_file_data = isinstance(transfer.target, Path) and self._device.waiting_at(transfer.stream.port)
            if has_file_data or self._vain_polls > _MOST_VAIN_POLLS:
                self.wait(transfer)
        self._finish_ready()
        return transfer.is_done

    def finish(self) -> None:
        """With no memcpy to say when the program has ended, it runs until it is at rest."""
        for stream, transfers in self._open.items():
            while transfers:
                self._finish_first(stream)
        if not self._come_to_rest():
            self.was_cut_short = True
            warn("stop: the program is still running, so its memory is unfinished. To wait longer, set --max-cycles.")
        for stream in self._open:
            if left := self._device.waiting_at(stream.port):
                fate = "the program never took" if stream.is_input else "the host never received"
                warn(f"stop: {fate} {counted(left, 'wavelet')} of the stream {stream.name!r}.")

    def _begin(self, transfer: Transfer) -> Transfer:
        self._open[transfer.stream].append(transfer)
        self._vain_polls = 0
        return transfer

    def _come_to_rest(self) -> bool:
        turns = 0
        while not self._device.advance():
            turns += 1
            if turns >= _MOST_ADVANCES and not current_options().max_cycles:
                return False
        return True

    def _allowance(self, stream: Stream, end: int) -> int:
        """How many wavelets may still be outside when the send that ends there is done."""
        return self._sent[stream] - end + stream.buffer

    def _finish_ready(self) -> None:
        for stream, transfers in self._open.items():
            while transfers and self._is_ready(transfers[0]):
                self._finish_first(stream)

    def _is_ready(self, transfer: Transfer) -> bool:
        stream, target = transfer.stream, transfer.target
        if isinstance(target, Path):
            return False
        waiting = self._device.waiting_at(stream.port)
        return waiting <= self._allowance(stream, target) if isinstance(target, int) else waiting >= len(target)

    def _finish_first(self, stream: Stream) -> None:
        transfer = self._open[stream][0]
        target = transfer.target
        if isinstance(target, int):
            self._device.wait_for_entry(stream.port, self._allowance(stream, target))
        elif isinstance(target, Path):
            if not self._come_to_rest():
                raise RunError(
                    f"receive_tofile: the program is still running, so {target} would be incomplete. To wait longer, "
                    "set --max-cycles. If the program has no end, use receive."
                )
            words = np.empty(self._device.waiting_at(stream.port), "<u4")
            self._fill(stream, words)
            write_words(target, words)
        else:
            self._fill(stream, target)
        transfer.is_done = True
        self._open[stream].pop(0)

    def _fill(self, stream: Stream, words: NDArray[np.uint32]) -> None:
        if len(words):
            self._device.receive(stream.port, words)


def write_words(path: Path, words: NDArray[np.uint32]) -> None:
    try:
        path.write_bytes(words.tobytes())
    except OSError as error:
        raise CallError(f"receive_tofile: {path} cannot be written: {error.strerror}.") from None


def wavelets_of(call: str, array: Any, count: int | None) -> NDArray[np.uint32]:
    """A view of the array's first bytes. With no count, each item is a wavelet."""
    if not isinstance(array, np.ndarray) or array.dtype.hasobject or not array.dtype.isnative:
        raise CallError(f"{call}: the data must be a numpy array of numbers, but is {describe(array)}.")
    if not array.flags.c_contiguous:
        raise CallError(f"{call}: the host array is a transposed or sliced view. Pass a contiguous one.")
    if count is None and array.itemsize != 4:
        raise CallError(f"{call}: give n_wavelets, or an array of 32-bit items in place of {array.dtype}.")
    count = array.size if count is None else count
    if 4 * count > array.nbytes:
        raise CallError(
            f"{call}: {counted(count, 'wavelet')} take {4 * count:,} bytes, but the array has {array.nbytes:,}."
        )
    return np.asarray(array).reshape(-1).view(np.uint8)[: 4 * count].view(np.uint32)
