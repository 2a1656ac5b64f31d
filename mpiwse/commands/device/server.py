"""Serves the pages and ports that this rank holds, whether or not it has cores in the command that asks.

The requests of one step come from several ranks, in any order. A read is answered at once. All else is held until the
step has ended, and then done as one request in the order of the cores, so neither timing nor the tiling can show.
"""

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from mpiwse.commands.device.memory import Memory
from mpiwse.commands.device.watch import Found, Moment, Watch
from mpiwse.commands.formats import Array

PORTS = 8
PORTS_TABLE = "ports"
# In place of a table: `data` has letters from C++ kernels, for `Memory.letters`.
LETTERS = "letters"
# Of a port: its count, when the last of those landed, and when it was last cleared.
PORT_BYTES = 24
COUNT, LANDED, CLEARED = range(3)
# A command's first epoch, and the number of the step within it.
Step = tuple[int, int]


class Request(NamedTuple):
    table: int | str
    pages: Array
    cores: Array
    # None for a read.
    data: Array | None = None
    # For an emit: the port, and for each sender its receiver and the time of landing.
    port: int | None = None
    receivers: Array | None = None
    times: Array | None = None
    # For parts of pages: each one's first byte, in the card's order, and its length. `data` is then flat.
    spans: Array | None = None


class Asking(NamedTuple):
    request: Request
    moment: Moment
    # None if one rank holds the whole group, so that no other request can come.
    step: Step | None


class End(NamedTuple):
    """All requests of this step have come. They are dropped if the kernel had failed on some rank by then."""

    step: Step
    has_failed: bool


class Server:
    def __init__(self, memory: Memory, watch: Watch) -> None:
        self._memory, self._watch = memory, watch
        self._step: Step | None = None
        self._held: dict[int, Asking] = {}

    def answer(self, sender: int, asked: Asking | End) -> tuple[Array | None, Found]:
        """The pages of a read, and the hazards that have been found here."""
        if isinstance(asked, End):
            self.end(asked)
            return None, self._watch.take_found()
        request, moment, step = asked
        # No rank begins a step before all have ended the last.
        if step != self._step:
            self._release()
        if step is None:
            self._apply(request, moment)
        else:
            self._step, self._held[sender] = step, asked
        if request.data is not None:
            return None, self._watch.take_found()
        table = self._memory.table(request.table)
        at = table.local(request.pages) if request.spans is None else self._bytes_of(request, request.spans)
        return table.rows[at], self._watch.take_found()

    def end(self, end: End) -> None:
        if end.step == self._step:
            if end.has_failed:
                self._held = {}
            self._release()

    def _bytes_of(self, request: Request, spans: Array) -> tuple[Array, Array]:
        """The row and the column of each."""
        (paging, table), (offsets, lengths) = self._memory.tensors[int(request.table)], spans.T
        columns = np.arange(lengths.sum()) + (offsets - lengths.cumsum() + lengths).repeat(lengths)
        return table.local(request.pages).repeat(lengths), paging.in_rows(columns)

    def _release(self) -> None:
        held, self._held, self._step = [self._held[rank] for rank in sorted(self._held)], {}, None
        # They differ only if the ranks have taken different ways through the kernel.
        for _, alike in groupby((asked.request for asked in held), lambda r: (r.table, r.data is None, r.port)):
            self._apply(Request._make(map(_joined, zip(*alike, strict=True))), held[0].moment)

    def _apply(self, request: Request, moment: Moment) -> None:
        if request.table == LETTERS and request.data is not None:
            self._memory.letters.append(request.data)
            return
        table = self._memory.table(request.table)
        local = table.local(request.pages)
        if request.data is None:
            self._watch.reading(moment, table, local, request.cores)
            return
        if request.spans is not None:
            # Cores may share a page by parts, which the watch cannot tell apart.
            if (whole := request.spans[:, 1] == table.rows.shape[1]).any():
                self._watch.writing(moment, table, local[whole], request.cores[whole])
            table.rows[self._bytes_of(request, request.spans)] = request.data
            return
        self._watch.writing(moment, table, local, request.cores)
        table.rows[local] = request.data
        if request.receivers is not None and request.times is not None:
            port = self._memory.by_core(PORTS_TABLE, np.int64)[:, request.port]
            at = request.receivers - self._memory.room.start
            if len(early := request.receivers[request.times < port[at, CLEARED]]):
                text = (
                    f"emits to port {request.port} of core {early.min()} before that core has taken the previous "
                    "turn. The card's senders are never held back, so make this one wait for a reply."
                )
                self._watch.report(moment, "port", text, order=(early.min(),))
            np.add.at(port[:, COUNT], at, 1)
            np.maximum.at(port[:, LANDED], at, request.times)


def _joined(parts: tuple[Any, ...]) -> Any:
    return np.concatenate(parts) if len(parts) > 1 and isinstance(parts[0], np.ndarray) else parts[0]
