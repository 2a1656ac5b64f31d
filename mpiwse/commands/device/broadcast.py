"""Broadcasts along the rows or the columns of a group."""

from collections import deque
from typing import Any

import numpy as np

from mpiwse.commands.device.lanes import Lanes, fixed
from mpiwse.commands.device.lines import Lines
from mpiwse.commands.errors import unknown_choice
from mpiwse.commands.formats import FORMATS, Array, narrow
from mpiwse.commands.words import MASK, several, whole

MOST_BROADCASTS = 2
MOST_WINDOW = 8
_MOST_BLOCKS = 32767


class Broadcast:
    """One for each *line*: the cores of the group in a column, or in a row of one panel."""

    def __init__(
        self, lanes: Lanes, number: int, along: str, rectangle: Any, window: int, buffer: int | None, noc: int
    ) -> None:
        if along not in ("row", "column"):
            raise unknown_choice("direction", along, ("row", "column"))
        self._lanes, self._costs, self._window = lanes, lanes.tile.costs, whole(window, "window")
        self._buffer = None if buffer is None else lanes.tile.buffer(buffer)
        if rectangle is not None:
            rectangle = [
                whole(n, "a rectangle") for n in several(rectangle, "a rectangle is (x0, y0, columns, rows)", 4)
            ]
        member, lowest, highest = self._ends(along, rectangle)
        origin = highest if whole(noc, "noc", 0, 1) else lowest
        self.member, self.sender = fixed(member), fixed(member & (origin == lanes.core))
        self._senders, self._receivers = np.flatnonzero(self.sender), np.flatnonzero(member & ~self.sender)
        self._reach = lowest[self._senders], highest[self._senders]
        step = 1 if along == "row" else self._costs.card.width
        heads = np.flatnonzero(member & (lanes.core - step < np.maximum(lowest, lanes.held.start)))
        counts = (highest[heads] - lowest[heads]) // step + 1
        self._lines = Lines(lanes.steps.circle, origin[heads], -step if noc else step, counts)
        # Of each receiver.
        self._line = np.searchsorted(self._lines.origins, origin[self._receivers])
        self._distance = self._costs.between(origin[self._receivers], lanes.core[self._receivers])
        self._alike = number, along, rectangle, window, buffer, noc
        self._blocks = 0
        # When each sender heard that all its receivers had released each of the latest blocks.
        self._released: deque[Array] = deque(maxlen=max(self._window, 1))
        # When each receiver took the last word, if the last cast had one.
        self._taken: Array | None = None
        lanes.use_channel("broadcast")
        if number >= MOST_BROADCASTS:
            self._refuse(f"A command has at most {MOST_BROADCASTS} broadcasts.")
        if self._window > MOST_WINDOW:
            self._refuse(f"A window is at most {MOST_WINDOW}.")

    def cast(self, block: Any = None, word: Any = None) -> tuple[Array | None, Array]:
        """Only the senders' lanes are read. Gives each lane its sender's block and word, and zeros outside a line."""
        lanes, costs, senders, receivers = self._lanes, self._costs, self._senders, self._receivers
        blocks = lanes.each(0 if block is None else block, "the block to cast")
        words = (lanes.integers(0 if word is None else word, "word") & MASK).astype(np.uint32)
        sent = narrow(blocks[senders], self._buffer.format).astype(blocks.dtype) if self._buffer else blocks[senders]
        size = blocks[0].size * (FORMATS[self._buffer.format] if self._buffer else blocks.dtype).itemsize
        self._check(None if block is None else size)
        lanes.expire("compute")

        alike = self._alike, blocks.dtype, blocks.shape[1:], block is None, word is None
        with lanes.steps.meeting("cast", *alike):
            self._hear_receivers()
            if block is not None:
                if self._blocks >= max(self._window, 1):
                    lanes.wait(senders, self._released[0], "broadcastdone")
                # The receivers acknowledge a block before its marker goes.
                lanes.clock[senders] += costs.multicast + costs.moving(size) + 2 * costs.between(*self._reach)
            lanes.clock[senders] += costs.multicast
            times, their_blocks, their_words = self._lines.spread(lanes.clock[senders], sent, words[senders])
            lanes.wait(receivers, times[self._line] + self._distance, "broadcastvalid")
            lanes.clock[receivers] += costs.mark
            self._taken = None if word is None else lanes.clock[receivers]
            self._blocks += 1

        taken_blocks, taken_words = np.zeros(blocks.shape, blocks.dtype), np.zeros_like(words)
        taken_blocks[senders], taken_blocks[receivers] = sent, their_blocks[self._line]
        taken_words[senders], taken_words[receivers] = words[senders], their_words[self._line]
        return None if block is None else taken_blocks, taken_words

    def _finish(self) -> None:
        """A sender reports only once its receivers have released every block."""
        with self._lanes.steps.meeting("the end of a broadcast", self._alike):
            self._hear_receivers()
            if self._blocks:
                self._lanes.wait(self._senders, self._released[-1], "broadcastdone")

    def _hear_receivers(self) -> None:
        """A receiver releases a block when it comes for the next. A word is not replaced until all have taken it."""
        if not self._blocks:
            return
        lanes = self._lanes
        clocks = [lanes.clock[self._receivers], *([] if self._taken is None else [self._taken])]
        latest = np.zeros((len(self._lines.origins), len(clocks)), np.int64)
        np.maximum.at(latest, self._line, np.stack(clocks, 1) + self._distance[:, None])
        self._lines.gather([np.maximum], latest)
        latest = latest[self._lines.own]
        self._released.append(latest[:, 0])
        if self._taken is not None:
            lanes.wait(self._senders, latest[:, 1], "broadcastdone")

    def _ends(self, along: str, rectangle: list[int] | None) -> tuple[Array, Array, Array]:
        """For each lane: whether it is in a line, and the lowest and the highest core of that line."""
        card, first, last = self._costs.card, self._lanes.group[0], self._lanes.group[-1]
        width, (y, x) = card.width, divmod(self._lanes.core, card.width)
        x0, y0, columns, rows = rectangle or (0, 0, width, card.height)
        x1, y1 = x0 + columns - 1, y0 + rows - 1
        if rectangle and not (columns and rows and x1 < width and first <= y0 * width + x0 <= y1 * width + x1 <= last):
            self._refuse(f"Rectangle {tuple(rectangle)} is not inside group ({first}, {last - first + 1}).")
            return np.zeros(len(x), bool), x, x
        if along == "row":
            panel = x - x % card.panel_width
            lowest = np.maximum(y * width + np.maximum(panel, x0), first)
            highest = np.minimum(y * width + np.minimum(panel + card.panel_width - 1, min(x1, width - 1)), last)
        else:
            lowest = np.maximum(y0 * width + x, first + (x - first) % width)
            highest = np.minimum(y1 * width + x, last - (last - x) % width)
        return (x >= x0) & (x <= x1) & (y >= y0) & (y <= y1), lowest, highest

    def _check(self, size: int | None) -> None:
        if self._blocks == _MOST_BLOCKS:
            self._refuse(f"A broadcast casts at most {_MOST_BLOCKS:,} blocks in a command.")
        if size is None:
            return
        if not self._window:
            self._refuse("A window of 0 casts words alone.")
        elif self._buffer and self._buffer.pages != (pages := self._window * -(-size // self._buffer.page_bytes)):
            self._refuse(f"Buffer {self._buffer.index} must have exactly {pages} pages, for a window of these blocks.")
        elif not self._buffer and self._window * size > (free := self._lanes.tile.free_l1()):
            self._refuse(f"A window of these blocks takes {self._window * size:,} bytes, and L1 has {free:,} free.")

    def _refuse(self, note: str) -> None:
        self._lanes.give_up(np.arange(len(self._lanes)), "bad_broadcast", "broadcastbegin", note=note)
