"""The cores of one command that this rank holds: their clocks, and which of them have given up."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from mpiwse.commands.costs import Costs
from mpiwse.commands.device.memory import Memory
from mpiwse.commands.device.steps import Steps
from mpiwse.commands.device.tasks import Task
from mpiwse.commands.device.watch import Watch
from mpiwse.commands.errors import BadCall
from mpiwse.commands.formats import Array, numbers
from mpiwse.commands.loader import Loaded
from mpiwse.commands.program import Buffer
from mpiwse.commands.records import CAUSES, place_code

# The clock of a core that has given up. Whoever waits for it therefore gives up too.
NEVER = 2**60


class Tile:
    """What the commands of a run share on one rank."""

    def __init__(self, memory: Memory, costs: Costs, loaded: Loaded, watch: Watch) -> None:
        self.memory, self.costs, self.loaded, self.watch, self.room = memory, costs, loaded, watch, memory.room
        self.wait_limit = costs.of_seconds(loaded.wait)

    def free_l1(self) -> int:
        taken = sum(size for _, size in self.loaded.l1_table())
        return self.memory.lowest_l1_address() - self.costs.card.reserved_bytes - taken

    def buffer(self, index: Any) -> Buffer:
        if index not in self.loaded.buffers:
            raise BadCall(f"the program has no buffer {index!r:.60}. It has: {sorted(self.loaded.buffers) or 'none'}.")
        return self.loaded.buffers[index]


class Lanes:
    """A lane that has given up stays in the kernel's arrays, but nothing that it does from then on has any effect."""

    def __init__(self, tile: Tile, steps: Steps, task: Task, held: range, clock: Callable[[], Array]) -> None:
        self.tile, self.steps, self.held, self._first_clock = tile, steps, held, clock
        self.command, self.ticket, self.group, self.deadline = task.command, task.ticket, task.group, task.deadline
        self.read_bytes = self.written_bytes = 0
        # In the empty turn that ends a loop over messages, which the card does not take.
        self.spends_nothing = False
        self.given_up: list[Array] = []
        self.notes: list[str] = []
        # Views of L1 that the kernel has, each with the rows of lanes that have given up, as they were then.
        self._views: dict[int, tuple[Array, list[tuple[Array, Array]]]] = {}

    def __len__(self) -> int:
        return len(self.held)

    @cached_property
    def clock(self) -> Array:
        return self._first_clock()

    @property
    def has_used_clock(self) -> bool:
        return "clock" in vars(self)

    @cached_property
    def core(self) -> Array:
        return fixed(np.arange(self.held.start, self.held.stop))

    @cached_property
    def rank(self) -> Array:
        return fixed(np.arange(self.held.start - self.group.start, self.held.stop - self.group.start))

    @property
    def in_tile(self) -> slice:
        return slice(self.held.start - self.tile.room.start, self.held.stop - self.tile.room.start)

    def each(self, values: Any, what: str) -> Array:
        """From one value, or an array with first the lanes or all cores of the group."""
        array = numbers(values, what)
        if not array.ndim:
            return np.broadcast_to(array, len(self))
        if len(array) == len(self.group):
            return array[self.held.start - self.group.start : self.held.stop - self.group.start]
        if len(array) != len(self):
            raise BadCall(
                f"{what} needs one entry for each lane first, not shape {array.shape}. To give every lane the same "
                "array, use np.broadcast_to(array, (len(cores), *array.shape))."
            )
        return array

    def integers(self, values: Any, what: str, most_axes: int = 1) -> Array:
        array = self.each(values, what)
        if (array.dtype.kind not in "biu" and array.size) or array.ndim > most_axes:
            shapes = "[lanes] or [lanes, n]" if most_axes > 1 else "[lanes]"
            raise BadCall(f"{what} must be whole numbers of shape {shapes}, not {array.dtype} {lane_shape(array)}.")
        return array.astype(np.int64, copy=False)

    def chosen(self, where: Any, most_axes: int = 1) -> Array:
        """`where`, without the lanes that have given up or are past the deadline."""
        self.expire("compute")
        mask = self.each(True if where is None else where, "where")
        if mask.dtype != bool or mask.ndim > most_axes:
            raise BadCall(f"where must be a boolean for each lane, not {mask.dtype} of shape {lane_shape(mask)}.")
        return np.asarray(mask & (self.clock < NEVER).reshape(-1, *[1] * (mask.ndim - 1)))

    def chosen_of(self, items: Array, where: Any) -> Array:
        """For each of [lanes] or [lanes, n] items."""
        mask = self.chosen(where, items.ndim)
        if mask.shape[1:] not in ((), (1,), items.shape[1:]):
            raise BadCall(f"where has shape {lane_shape(mask)}, but chooses among {lane_shape(items)}.")
        return np.broadcast_to(mask[:, None] if mask.ndim < items.ndim else mask, items.shape)

    def use_channel(self, call: str) -> None:
        if not self.command.exclusive:
            self.tile.watch.report(
                self.steps.moment,
                "exclusive",
                f"calls {call} without exclusive=True. On the card, a command that overlaps it can land in its ports.",
            )

    def l1(self, address: int) -> Array:
        if address not in self._views:
            view = self.tile.memory.l1_rows(address, self.held)
            gone = [records["core"] - self.held.start for records in self.given_up]
            self._views[address] = view, [(lanes, view[lanes]) for lanes in gone]
        return self._views[address][0][...]

    def wait(self, lanes: Any, until: Any, place: str, port: int = -1, wanted: Any = 0) -> None:
        """For another core. `lanes` is an index without repeats."""
        clock = self.clock[lanes]
        late = until > np.minimum(clock + self.tile.wait_limit, self.deadline)
        if late.any():
            index, is_limit = np.arange(len(self))[lanes], clock + self.tile.wait_limit < self.deadline
            for cause, mask in (("limit", late & is_limit), ("deadline", late & ~is_limit)):
                self.give_up(index[mask], cause, place, port, np.broadcast_to(wanted, late.shape)[mask])
        self.clock[lanes] = np.maximum(self.clock[lanes], until)

    def expire(self, place: str) -> None:
        if self.clock.max(initial=0) > self.deadline:
            self.give_up(np.flatnonzero(self.clock > self.deadline), "deadline", place)

    def give_up(self, lanes: Array, cause: str, place: str, port: int = -1, wanted: Any = 0, note: str = "") -> None:
        """Only a lane's first give-up is kept."""
        fresh = ~self._gone[lanes]
        if fresh.any():
            records = np.zeros(np.count_nonzero(fresh), self.tile.loaded.state_dtype)
            records["wanted"], lanes = np.broadcast_to(wanted, fresh.shape)[fresh], lanes[fresh]
            records["core"], records["port"] = lanes + self.held.start, port
            records["cause"], records["place"] = CAUSES.index(cause), place_code(place)
            self.given_up.append(records)
            if note:
                self.notes.append(note)
            self._gone[lanes], self.clock[lanes] = True, NEVER
            for view, kept in self._views.values():
                kept.append((lanes, view[lanes]))

    def undo_late_writes(self) -> None:
        for view, kept in reversed(self._views.values()):
            for lanes, rows in kept:
                view[lanes] = rows

    @cached_property
    def _gone(self) -> Array:
        return np.zeros(len(self), bool)


def lane_shape(array: Array, *more: int, first: str = "lanes") -> str:
    """In words that are the same on every rank."""
    return f"[{', '.join(map(str, (first, *array.shape[1:], *more)))}]"


def fixed(array: Array) -> Array:
    array.flags.writeable = False
    return array
