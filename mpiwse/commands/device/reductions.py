"""Owner and tree reduce, and all-reduce. Each folds in the order that the card does, whatever the tiling."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mpiwse.commands.device.lanes import ALL, Lanes, lane_shape
from mpiwse.commands.device.steps import Circle
from mpiwse.commands.errors import BadCall, unknown_choice
from mpiwse.commands.formats import BFLOAT16, FORMATS, Array, narrow
from mpiwse.commands.words import whole

Combine = Callable[[Array, Array], Any]
_OPERATIONS: dict[str, Combine] = {
    "add": np.add,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_FORMS = {"owner": "owner", "tree": "tree", 0: "owner", 1: "tree"}
_BATCH_BYTES = 2**24


class Reduction:
    """The ranks that differ only in the digit `rank // stride % radix` reduce together. Digit 0 is their *root*."""

    def __init__(
        self,
        lanes: Lanes,
        values: Any,
        op: str | Combine,
        form: Any,
        buffer: int | None,
        stride: int,
        radix: int | None,
    ) -> None:
        self._lanes, self._costs, size = lanes, lanes.tile.costs, len(lanes.group)
        if not callable(op) and op not in _OPERATIONS:
            raise unknown_choice("operation", op, _OPERATIONS)
        if form not in _FORMS:
            raise unknown_choice("form", form, ("owner", "tree"))
        self._combine, self._form = op if callable(op) else _OPERATIONS[op], _FORMS[form]
        self._stride = whole(stride, "stride", 1)
        self._radix = min(size if radix is None else whole(radix, "radix", 1), -(-size // self._stride))
        self._digit = lanes.rank if self._radix == size else lanes.rank // self._stride % self._radix
        self._buffer = None if buffer is None else lanes.tile.buffer(buffer)

        values = lanes.each(values, "the values to reduce")
        # A sum of booleans is a count.
        self._dtype = np.dtype(np.int64) if values.dtype == bool and self._combine is np.add else values.dtype
        is_half = self._dtype in (BFLOAT16, np.float16)
        self._parts = values.astype(
            np.float32 if is_half and lanes.tile.loaded.compute["fp32_dest_acc_en"] else self._dtype
        )
        self._elements = self._parts[0].size
        self._bytes = self._elements * (FORMATS[self._buffer.format] if self._buffer else self._dtype).itemsize
        if self._buffer and self._dtype.kind not in "biu" and FORMATS[self._buffer.format].kind in "iu":
            raise BadCall(f"buffer {buffer} holds {self._buffer.format}, and cannot carry {self._dtype}.")
        self._failure: Exception | None = None

    def run(self, is_for_all: bool) -> Array:
        lanes, call = self._lanes, "all_reduce" if is_for_all else "reduce"
        lanes.use_channel(call)
        lanes.expire("compute")
        alike = self._form, self._stride, self._radix, self._parts.dtype, self._parts.shape[1:], self._buffer
        with lanes.tile.steps.meeting(call, *alike) as circle, np.errstate(all="ignore"):
            slots = self._slots()
            (self._by_tree if self._form == "tree" else self._by_owner)(circle, slots)
            if is_for_all and self._radix > 1:
                self._spread(circle)
            result: Array = self._parts.astype(self._dtype, copy=False)
        if self._failure:
            raise self._failure
        return result

    def _slots(self) -> int:
        """Without a buffer of the program's they are free L1, and an owner's senders take turns if that is short."""
        needed = (self._radix - 1).bit_length() if self._form == "tree" else self._radix - 1
        if self._buffer:
            slots, place = (
                self._buffer.pages // max(-(-self._bytes // self._buffer.page_bytes), 1),
                f"Buffer {self._buffer.index}",
            )
        else:
            slots, place = self._lanes.tile.free_l1() // max(self._bytes, 1), "Free L1"
            needed = needed if self._form == "tree" else min(needed, 1)
        if slots < needed:
            note = f"{place} has {slots:,} slots of {self._bytes:,} bytes, and this reduce needs {needed:,}."
            self._lanes.give_up(np.arange(len(self._lanes)), "bad_item", "emit", note=note)
        return max(slots, 1)

    def _packed(self, parts: Array) -> Array:
        packed = narrow(parts, self._buffer.format) if self._buffer else parts.astype(self._dtype, copy=False)
        return packed.astype(self._parts.dtype, copy=False)

    def _send(self, circle: Circle, senders: Array, steps_back: Any, *more: Array) -> tuple[Array, ...]:
        """Gives the receivers' lanes, when each part lands, and the parts."""
        lanes, cores = self._lanes, self._lanes.core[senders]
        receivers = cores - steps_back * self._stride
        lanes.clock[senders] += self._costs.port + self._costs.moving(self._bytes)
        times = lanes.clock[senders] + self._costs.between(cores, receivers)
        receivers, *rest = circle.route(receivers, times, self._packed(self._parts[senders]), *more)
        return receivers - lanes.held.start, *rest

    def _combined(self, left: Array, right: Array) -> Array:
        """A failure of the program's function waits until the ranks have stopped talking."""
        try:
            if len(left) and not self._failure:
                if (result := np.asarray(self._combine(left, right))).shape != left.shape:
                    raise BadCall(f"the combine function must keep the shape {lane_shape(left, first='pairs')}.")
                return result.astype(left.dtype, casting="same_kind", copy=False)
        except Exception as error:
            self._failure = error
        return left

    def _by_tree(self, circle: Circle, _: int) -> None:
        active = np.arange(len(self._lanes))
        for round_ in range((self._radix - 1).bit_length()):
            sends = self._digit[active] >> round_ & 1 == 1
            receivers, times, parts = self._send(circle, active[sends], 1 << round_)
            active = active[~sends]
            self._lanes.wait(receivers, times, "port", round_, 1)
            self._lanes.clock[receivers] += self._costs.combining(self._elements)
            self._parts[receivers] = self._combined(self._parts[receivers], parts)

    def _by_owner(self, circle: Circle, slots: int) -> None:
        lanes, size = self._lanes, len(self._lanes.group)
        roots = np.flatnonzero(self._digit == 0)
        senders = np.minimum(self._radix, -((lanes.rank[roots] - size) // self._stride)) - 1
        landed = np.zeros(len(roots), np.int64)
        # So many digits at a time that no rank holds the parts of a whole wafer.
        batch = max(_BATCH_BYTES // max(self._parts[0].nbytes * -(-size // self._radix), 1), 1)
        for first in range(1, self._radix, batch):
            sending = np.flatnonzero((self._digit >= first) & (self._digit < first + batch))
            receivers, times, parts, digits = self._send(circle, sending, self._digit[sending], self._digit[sending])
            row, width = np.searchsorted(roots, receivers), min(batch, self._radix - first)
            np.maximum.at(landed, row, times)
            table = np.zeros((len(roots), 1 + width, *parts.shape[1:]), parts.dtype)
            table[:, 0], table[row, digits - first + 1] = self._parts[roots], parts
            self._parts[roots] = self._folded(table, np.clip(senders - first + 1, 0, width))
        lanes.wait(roots, landed, "port", 0, senders)
        turns = np.maximum(-(-senders // slots) - 1, 0)
        lanes.clock[roots] += senders * self._costs.combining(self._elements) + turns * self._costs.port

    def _folded(self, table: Array, counts: Array) -> Array:
        """Each row's first entry with its next `counts`, from left to right."""
        if isinstance(self._combine, np.ufunc):
            try:
                # `reduce` would choose its order by the shape.
                return np.asarray(self._combine.accumulate(table, 1, table.dtype)[np.arange(len(table)), counts])
            except (TypeError, ValueError) as error:
                self._failure = error
        for column in range(1, counts.max(initial=0) + 1):
            table[counts >= column, 0] = self._combined(table[counts >= column, 0], table[counts >= column, column])
        return table[:, 0]

    def _spread(self, circle: Circle) -> None:
        """A root writes to each run of its ranks in one row of one panel, and then sets their ports."""
        lanes, costs, size = self._lanes, self._costs, len(self._lanes.group)
        roots = np.flatnonzero(self._digit == 0)
        cores = lanes.core[roots]
        members = np.minimum(self._radix, -((lanes.rank[roots] - size) // self._stride))
        last = cores + (members - 1) * self._stride
        runs = members - 1 if self._stride > 1 else self._run_of(last) - self._run_of(cores + 1) + 1
        lanes.clock[roots] += (members > 1) * (costs.port + runs * (costs.multicast + costs.moving(self._bytes)))
        cores, times, sums = circle.cast(cores, cores, last, lanes.clock[roots], self._packed(self._parts[roots]))
        others = np.flatnonzero(self._digit) if len(roots) else ALL
        root = lanes.core[others] - self._digit[others] * self._stride
        at = np.searchsorted(cores, root)
        lanes.wait(others, times[at] + costs.between(root, lanes.core[others]), "port", 0, 1)
        lanes.clock[others] += costs.combining(self._elements)
        self._parts[others] = sums[at]
        self._parts[roots[members > 1]] = self._packed(self._parts[roots[members > 1]])

    def _run_of(self, cores: Array) -> Array:
        card = self._costs.card
        return np.asarray(
            cores // card.width * -(-card.width // card.panel_width) + cores % card.width // card.panel_width
        )
