"""Routed messages, with quotas and the detection of the end.

Messages move in *generations*: all that are on their way cross the ranks together, and each core then takes its own in
the order of their arrival. That is one of the orders that the card allows, and it does not depend on the tiling.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mpiwse.commands.device.lanes import NEVER, Lanes, fixed, lane_shape
from mpiwse.commands.errors import BadCall, unknown_choice
from mpiwse.commands.formats import Array, numbers
from mpiwse.commands.program import Dynamic


class _Letters(NamedTuple):
    receiver: Array
    arrival: Array
    sender: Array
    handler: Array
    words: Array
    body: Array

    def taking(self, index: Any) -> "_Letters":
        return _Letters(*(column[index] for column in self))


class Messages:
    """Send the first messages, then iterate: the loop gives packets until no message is left on any core."""

    def __init__(self, lanes: Lanes, dynamic: Dynamic) -> None:
        assert dynamic.max_live is not None
        self._lanes, self._dynamic, self._costs = lanes, dynamic, lanes.tile.costs
        self.count = len(lanes.group)
        self._quota = np.full(len(lanes), dynamic.max_live // self.count)
        nothing = np.zeros(0, np.int64)
        words, body = np.zeros((0, dynamic.words), np.uint32), np.zeros((0, dynamic.body_bytes), np.uint8)
        self._outbox = [_Letters(nothing, nothing, nothing, nothing, words, body)]
        self._has_begun = self._has_ended = False
        # Messages that will never be counted as consumed, so that the run cannot end.
        self._lost = 0

    @property
    def quota(self) -> Array:
        return fixed(self._quota.copy())

    def handler(self, name: str) -> int:
        loaded = self._lanes.tile.loaded
        dynamic = {name: number for name, number in loaded.handlers.items() if number in self._dynamic.handlers}
        if name not in dynamic:
            raise unknown_choice("dynamic handler", name, dynamic)
        return dynamic[name]

    def send(self, to: Any, words: Any = 0, where: Any = None, handler: Any = None, body: Any = None) -> Array:
        """To the ranks `to`, of shape [lanes] or [lanes, n]. Gives which were sent: one without quota is not."""
        lanes = self._lanes
        if self._has_ended:
            raise BadCall("the loop over the messages has ended, so no core would take these.")
        ranks = lanes.integers(to, "to", 2)
        mask = lanes.chosen_of(ranks, where)
        words, handler, body = (
            values if values is None or isinstance(values, str) else _by_lane(lanes, values, what)
            for values, what in ((words, "words"), (handler, "handler"), (body, "body"))
        )
        columns = self._columns(mask, ranks, lanes.command.handler if handler is None else handler, words, body)
        sent = np.zeros(mask.shape, bool)
        sent[mask] = self._send_new(np.nonzero(mask)[0], columns)
        return sent

    def __iter__(self) -> Iterator["Packet"]:
        if self._has_begun:
            raise BadCall("a command has one loop over its messages.")
        self._has_begun = True
        for letters in self._turns():
            packet = Packet(self, self._take(letters))
            yield packet
            packet._close()
        self._end()

    def _turns(self) -> Iterator[_Letters]:
        """Every rank takes as many, so that the body of the loop runs as often on each."""
        size, was_empty = self._dynamic.packet_messages, True
        while (generation := self._next_generation()) is not None or not was_empty:
            was_empty = generation is None
            if generation is None:
                # A constant may be as long as all other packets on one number of ranks. It fails here on any.
                self._lanes.spends_nothing = True
                yield self._outbox[0]
                self._lanes.spends_nothing = False
                continue
            letters, place, rounds = generation
            order = np.argsort(place // size, kind="stable")
            edges = np.searchsorted(place[order] // size, np.arange(rounds + 1))
            for turn in range(rounds):
                yield letters.taking(order[edges[turn] : edges[turn + 1]])

    def _finish(self) -> None:
        if self._has_begun and not self._has_ended:
            raise BadCall("the kernel left the loop over its messages before the end.")
        if not self._has_begun and any(True for _ in self):
            raise BadCall("messages were sent, but the kernel has no loop `for packet in cores.messages:`.")

    def _columns(self, mask: Array, to: Any, handler: Any, words: Any, body: Any) -> tuple[Array, ...]:
        """The ranks, handlers, words and bodies of the messages in `mask`."""
        handler = self.handler(handler) if isinstance(handler, str) else handler
        ranks, handlers = (_for_each(v, mask, name, 0)[:, 0] for v, name in ((to, "to"), (handler, "handler")))
        if not np.isin(handlers, self._dynamic.handlers).all():
            raise BadCall(f"a message's handler must be one of the dynamic handlers {self._dynamic.handlers}.")
        bodies = np.zeros((len(ranks), self._dynamic.body_bytes), np.uint8)
        if body is not None:
            given = _for_each(body, mask, "body", self._dynamic.body_bytes, are_words=False)
            raw = np.ascontiguousarray(given).view(np.uint8)
            if raw.shape[1] > bodies.shape[1]:
                raise BadCall(
                    f"a body has {raw.shape[1]:,} bytes, and the program's body_bytes is {bodies.shape[1]:,}."
                )
            bodies[:, : raw.shape[1]] = raw
        given, padded = (
            _for_each(words, mask, "words", self._dynamic.words),
            np.zeros((len(ranks), self._dynamic.words), np.uint32),
        )
        if given.shape[1] > padded.shape[1]:
            raise BadCall(f"a message has room for {padded.shape[1]} words, not {given.shape[1]}. Raise message_bytes.")
        padded[:, : given.shape[1]] = given
        return ranks.astype(np.int64), handlers.astype(np.int64), padded, bodies

    def _send_new(self, senders: Array, columns: tuple[Array, ...]) -> Array:
        order = np.argsort(senders, kind="stable")
        accepted = np.empty(len(senders), bool)
        accepted[order] = _places(senders[order]) < self._quota[senders[order]]
        accepted &= self._lanes.clock[senders] < NEVER
        np.subtract.at(self._quota, senders[accepted], 1)
        self._post(senders[accepted], *(column[accepted] for column in columns))
        return accepted

    def _post(self, senders: Array, ranks: Array, handlers: Array, words: Array, bodies: Array) -> None:
        """A sender flushes one bin after another: one for each packet's worth of messages to one receiver."""
        lanes, costs = self._lanes, self._costs
        if (bad := (ranks < 0) | (ranks >= self.count)).any():
            note = f"A message is addressed to none of the {self.count:,} ranks (26, bad dest)."
            lanes.give_up(np.unique(senders[bad]), "bad_dest", "message", note=note)
        order = np.flatnonzero(lanes.clock[senders] < NEVER)
        self._lost += len(senders) - len(order)
        keys = senders[order] * self.count + ranks[order]
        by_bin = np.argsort(keys, kind="stable")
        order, opens_bin = order[by_bin], _places(keys[by_bin]) % (1 if bodies.shape[1] else 32) == 0
        senders, opened = senders[order], np.cumsum(opens_bin)
        flushes = opened - opened[np.arange(len(order)) - _places(senders)] + 1
        departure = lanes.clock[senders] + flushes * (costs.flush + costs.moving(bodies.shape[1], "core_write"))
        np.maximum.at(lanes.clock, senders, departure)
        cores, receivers = senders + lanes.held.start, ranks[order] + lanes.group.start
        arrival = departure + costs.delivery + costs.between(cores, receivers)
        self._outbox.append(_Letters(receivers, arrival, cores, handlers[order], words[order], bodies[order]))

    def _next_generation(self) -> tuple[_Letters, Array, int] | None:
        """The messages for these lanes in order, the place of each among its core's, and the packets that they need."""
        columns = [np.concatenate(parts) for parts in zip(*self._outbox, strict=True)]
        self._outbox = [self._outbox[0]]
        with self._lanes.steps.meeting("the loop over the messages") as circle:
            letters = _Letters(*circle.route(*columns))
            order = np.lexsort((letters.sender, letters.arrival, letters.receiver))
            order = order[letters.arrival[order] <= self._lanes.deadline]
            self._lost += len(letters.arrival) - len(order)
            place = _places(letters.receiver[order])
            most = circle.combine(int(place.max(initial=-1)), max)
        return None if most < 0 else (letters.taking(order), place, most // self._dynamic.packet_messages + 1)

    def _take(self, letters: _Letters) -> _Letters:
        """Each core handles its messages one after another, none before it has arrived."""
        lanes, costs = self._lanes, self._costs
        lane = letters.receiver - lanes.held.start
        if not (alive := lanes.clock[lane] <= lanes.deadline).all():
            self._lost += int(np.count_nonzero(~alive))
            letters, lane = letters.taking(alive), lane[alive]
        each = (
            costs.message
            + costs.moving(self._dynamic.body_bytes, "core_read")
            + (costs.dram if self._dynamic.body_bytes else 0)
        )
        np.add.at(lanes.clock, lane, each)
        np.maximum.at(lanes.clock, lane, letters.arrival + (_places(lane[::-1])[::-1] + 1) * each)
        return letters

    def _end(self) -> None:
        """The dispatcher sees that every core is idle and that as many were consumed as sent, and tells them all."""
        lanes, costs = self._lanes, self._costs
        lanes.expire("message")
        with lanes.steps.meeting("the end of the messages") as circle:
            idle = circle.combine(NEVER if self._lost else int(lanes.clock.max()), max)
        end = idle + costs.ending_messages(self._dynamic.idle_cycles)
        if end > lanes.deadline:
            lanes.give_up(np.arange(len(lanes)), "deadline", "next")
        np.maximum(lanes.clock, end, out=lanes.clock)
        self._has_ended = True


class Packet:
    """Up to 32 messages for each lane, with an entry for each message. It may be empty."""

    def __init__(self, messages: Messages, letters: _Letters) -> None:
        self._messages, lanes = messages, messages._lanes
        self.lane, self.rank = fixed(letters.receiver - lanes.held.start), fixed(letters.receiver - lanes.group.start)
        self.handler, self.words, self.body = fixed(letters.handler), letters.words, letters.body
        self._settled, self._is_open = np.zeros(len(self.lane), bool), True

    def __len__(self) -> int:
        return len(self.lane)

    def forward(self, to: Any, words: Any = None, where: Any = None, handler: Any = None) -> None:
        """Sends the messages on, with `words` or else their own, and with their bodies."""
        mask, body = self._settle(where), self.body if self.body.shape[1] else None
        words, handler = self.words if words is None else words, self.handler if handler is None else handler
        self._messages._post(self.lane[mask], *self._messages._columns(mask, to, handler, words, body))

    def consume(self, where: Any = None) -> None:
        """Ends the messages, and gives their quota to the cores where they end."""
        np.add.at(self._messages._quota, self.lane[self._settle(where)], 1)

    def send(self, to: Any, words: Any = 0, where: Any = None, handler: Any = None, body: Any = None) -> Array:
        """New messages, to the ranks `to`, of shape [messages] or [messages, n]. Gives which were sent."""
        mask, handlers = self._mask(where, 2), self.handler
        if np.ndim(to) == 2:
            mask = np.broadcast_to(mask[:, None] if mask.ndim == 1 else mask, (len(self), np.shape(to)[1]))
            handlers = np.broadcast_to(handlers[:, None], mask.shape)
        columns = self._messages._columns(mask, to, handlers if handler is None else handler, words, body)
        sent = np.zeros(mask.shape, bool)
        sent[mask] = self._messages._send_new(self.lane[np.nonzero(mask)[0]], columns)
        return sent

    def _mask(self, where: Any, most_axes: int = 1) -> Array:
        if not self._is_open:
            raise BadCall("this packet belongs to an earlier turn of the loop.")
        mask = np.asarray(True if where is None else where)
        mask = mask if mask.ndim else np.broadcast_to(mask, len(self))
        if (mask.dtype != bool and mask.size) or len(mask) != len(self) or mask.ndim > most_axes:
            raise BadCall("where must be one boolean, or have one for each message.")
        return mask.astype(bool, copy=False)

    def _settle(self, where: Any) -> Array:
        if (twice := (mask := self._mask(where)) & self._settled).any():
            raise BadCall(f"a message on rank {self.rank[twice][0]} gets more than one forward or consume.")
        self._settled |= mask
        return mask

    def _close(self) -> None:
        self._is_open = False
        if not self._settled.all():
            note = "A message was neither forwarded nor consumed."
            self._messages._lanes.give_up(np.unique(self.lane[~self._settled]), "deadline", "message", note=note)


def _places(keys: Array) -> Array:
    """For keys that lie together: how many equal ones come before each."""
    index = np.arange(len(keys))
    starts = index.copy()
    starts[1:][keys[1:] == keys[:-1]] = 0
    return np.asarray(index - np.maximum.accumulate(starts))


def _by_lane(lanes: Lanes, values: Any, what: str) -> Array:
    array = numbers(values, what)
    return lanes.each(array, what) if array.ndim else array


def _for_each(values: Any, mask: Array, what: str, width: int, are_words: bool = True) -> Array:
    """One value, or one for each message, or (if `width`) a row for each. Gives a row for each message in `mask`."""
    array = numbers(values, what)
    if are_words and array.dtype.kind not in "biu" and array.size:
        raise BadCall(f"{what} must be whole numbers, not {array.dtype}. For the bits of float32, use .view('u4').")
    array = array if array.ndim else np.broadcast_to(array, mask.shape)
    if array.shape[: mask.ndim] != mask.shape or array.ndim > mask.ndim + (bool(width) or not are_words):
        shape = lane_shape(mask, first="messages")
        rows = f", or {shape[:-1]}, k] for a row each" if width or not are_words else ""
        raise BadCall(f"{what} must be one value, or have the shape {shape}{rows}.")
    return np.asarray(array[mask] if array.ndim > mask.ndim else array[mask][:, None])
