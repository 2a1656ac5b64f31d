"""What a kernel is given."""

from functools import cached_property
from typing import Any

import numpy as np

from mpiwse.commands.device import pages
from mpiwse.commands.device.broadcast import Broadcast
from mpiwse.commands.device.lanes import Lanes, fixed, lane_shape
from mpiwse.commands.device.messages import Messages
from mpiwse.commands.device.reductions import Combine, Reduction
from mpiwse.commands.errors import BadCall
from mpiwse.commands.formats import TILE, Array, narrow, widen
from mpiwse.commands.program import FIDELITIES
from mpiwse.commands.words import whole

ARGS_TABLE = "args"
_MOST_CYCLES = 2**52
_FLOAT32_BITS = 24


class Cores:
    """The cores of a command's group that this rank holds. An array has one *lane* for each, along its first axis.

    `where` is a boolean for each lane. The reduces, `arrive`, `cast` and the loop over `messages` make cores wait for
    each other, so a kernel calls them for all lanes, and never under a condition on the lanes' values.
    """

    def __init__(self, lanes: Lanes) -> None:
        self._lanes, loaded = lanes, lanes.tile.loaded
        self._broadcasts: list[Broadcast] = []
        self.first, self.size = lanes.group.start, len(lanes.group)
        self.grid = lanes.tile.costs.card.width, lanes.tile.costs.card.height
        self.compile_args, self.defines = loaded.compile_args, loaded.defines

    def __len__(self) -> int:
        return len(self._lanes)

    @property
    def core(self) -> Array:
        return self._lanes.core

    @property
    def rank(self) -> Array:
        return self._lanes.rank

    @cached_property
    def x(self) -> Array:
        return fixed(self.core % self.grid[0])

    @cached_property
    def y(self) -> Array:
        return fixed(self.core // self.grid[0])

    @cached_property
    def leader(self) -> Array:
        return fixed(self.rank == 0)

    @property
    def args(self) -> Array:
        """[lanes, words], from the program's `args(core)`."""
        if ARGS_TABLE not in self._lanes.tile.memory.run_shapes:
            raise BadCall("cores.args needs a program that is made with args=.")
        return fixed(self._lanes.tile.memory.by_core(ARGS_TABLE, np.uint32)[self._lanes.in_tile, 0])

    @property
    def block(self) -> Array:
        """The bytes of the command's block."""
        if self._lanes.command.block is None:
            raise BadCall("cores.block needs a command that is submitted with block=.")
        return np.frombuffer(self._lanes.command.block, np.uint8)

    def partition(self, items: int) -> tuple[Array, Array]:
        """Each lane's first item and its number of items."""
        each, more = divmod(whole(items, "items", 0, 2**62), self.size)
        return self.rank * each + np.minimum(self.rank, more), each + (self.rank < more)

    def l1(self, address: int) -> Array:
        """These cores' own rows of a sharded tensor, writable, in its format."""
        return self._lanes.l1(whole(address, "an address"))

    def read(self, address: int, page: Any, where: Any = None, buffer: int | None = None) -> Array:
        """Pages of DRAM, by numbers of shape [lanes] or [lanes, n]. A page that `where` leaves out is zeros."""
        return pages.read(self._lanes, address, page, where, buffer)

    def write(self, address: int, page: Any, values: Any, where: Any = None, buffer: int | None = None) -> None:
        pages.write(self._lanes, address, page, values, where, buffer)

    def sum_tiles(self, tiles: Any, count: Any = None, start: Any = None) -> Array:
        """Adds each lane's first `count` of [lanes, n, ...] to `start`, one by one, as the card's accumulator does."""
        tiles = self._lanes.each(tiles, "tiles")
        if tiles.ndim < 2:
            raise BadCall(f"tiles must have the shape [lanes, n, ...], not {lane_shape(tiles)}.")
        counts = np.clip(self._lanes.integers(tiles.shape[1] if count is None else count, "count"), 0, tiles.shape[1])
        total = self._accumulator(start, tiles.shape[:1] + tiles.shape[2:])
        for index in range(counts.max()):
            adding = slice(None) if counts.min() > index else counts > index
            total[adding] = self._held(total[adding] + tiles[adding, index].astype(np.float32, copy=False))
        self._lanes.clock += counts * self._lanes.tile.costs.adding(total[0].size)
        return total

    def matmul(self, left: Any, right: Any, start: Any = None) -> Array:
        """`start + left @ right` for each lane, with the operands cut to the bits of the program's math_fidelity."""
        lanes = self._lanes
        left, right = lanes.each(left, "left"), lanes.each(right, "right")
        if left.ndim != 3 or right.ndim != 3 or left.shape[2] != right.shape[1]:
            shapes = f"{lane_shape(left)} and {lane_shape(right)}"
            raise BadCall(f"matmul takes [lanes, m, k] and [lanes, k, n], not {shapes}.")
        left, right = map(_cut, (left, right), FIDELITIES[lanes.tile.loaded.compute["math_fidelity"]])
        (_, rows, inner), columns = left.shape, right.shape[2]
        total = self._accumulator(start, (len(self), rows, columns))
        for first in range(0, inner, TILE):
            # The products are exact in float64, so the library's order of summing hardly shows after rounding.
            total = self._held(
                (total + left[:, :, first : first + TILE] @ right[:, first : first + TILE]).astype(np.float32)
            )
        products = -(-rows // TILE) * -(-inner // TILE) * -(-columns // TILE)
        lanes.clock += round(products * lanes.tile.costs.card.cycles["tile_product"])
        return total

    @property
    def clock(self) -> Array:
        """Modelled cycles since the session began."""
        return fixed(self._lanes.clock.copy())

    def spend(self, cycles: Any, where: Any = None) -> None:
        """Charges for arithmetic. What a kernel does in plain numpy costs no modelled time otherwise."""
        cycles = self._lanes.each(cycles, "cycles")
        if cycles.ndim > 1 or not ((cycles >= 0) & (cycles <= _MOST_CYCLES)).all():
            raise BadCall("cycles must be a number from 0 to 2**52 for each lane.")
        chosen = self._lanes.chosen(where)
        if not self._lanes.spends_nothing:
            self._lanes.clock += np.ceil(cycles).astype(np.int64) * chosen

    def stall(self, where: Any = None) -> None:
        """These cores go no further, and never report."""
        self._lanes.give_up(np.flatnonzero(self._lanes.chosen(where)), "deadline", "stall")

    def reduce(
        self,
        values: Any,
        op: str | Combine = "add",
        form: str | int = "owner",
        buffer: int | None = None,
        stride: int = 1,
        radix: int | None = None,
    ) -> Array:
        """Only the leader's lane has the result. With `stride` and `radix`, the first of each digit group has one."""
        return Reduction(self._lanes, values, op, form, buffer, stride, radix).run(is_for_all=False)

    def all_reduce(
        self,
        values: Any,
        op: str | Combine = "add",
        form: str | int = "owner",
        buffer: int | None = None,
        stride: int = 1,
        radix: int | None = None,
    ) -> Array:
        return Reduction(self._lanes, values, op, form, buffer, stride, radix).run(is_for_all=True)

    def emit(self, values: Any, to: Any, buffer: int, port: int = 0, slot: Any = 0, where: Any = None) -> None:
        """Writes each lane's values to a slot of the buffer on core number `to`, and then adds 1 to its port."""
        pages.emit(self._lanes, values, to, buffer, port, slot, where)

    def arrive(self, buffer: int, port: int = 0, count: Any = 1, where: Any = None) -> Array:
        """Waits until the port has counted `count`, and clears it. Gives the buffer, as [lanes, pages, values]."""
        return pages.arrive(self._lanes, buffer, port, count, where)

    def broadcast(
        self,
        along: str,
        rectangle: tuple[int, int, int, int] | None = None,
        window: int = 1,
        buffer: int | None = None,
        noc: int = 0,
    ) -> Broadcast:
        self._broadcasts.append(Broadcast(self._lanes, len(self._broadcasts), along, rectangle, window, buffer, noc))
        return self._broadcasts[-1]

    @cached_property
    def messages(self) -> Messages:
        loaded = self._lanes.tile.loaded
        if not loaded.dynamic or not loaded.is_dynamic(self._lanes.command.handler):
            name = loaded.name_of(self._lanes.command.handler)
            raise BadCall(f"cores.messages needs a dynamic handler. Call program.dynamic({name!r}) before the load.")
        return Messages(self._lanes, loaded.dynamic)

    def _finish(self) -> None:
        if self._lanes.tile.loaded.is_dynamic(self._lanes.command.handler):
            self.messages._finish()
        for broadcast in self._broadcasts:
            broadcast._finish()

    def _accumulator(self, start: Any, shape: tuple[int, ...]) -> Array:
        given = self._lanes.each(0 if start is None else start, "start")
        if np.ndim(start) and given.shape != shape:
            raise BadCall(f"start must have the shape of the result, {shape[1:]} for each lane, not {given.shape[1:]}.")
        return self._held(given.astype(np.float32) if np.ndim(start) else np.full(shape, given[0], np.float32))

    def _held(self, values: Array) -> Array:
        return values if self._lanes.tile.loaded.compute["fp32_dest_acc_en"] else widen(narrow(values, "bfloat16"))


def _cut(values: Array, bits: int) -> Array:
    kept = np.uint32(2**32 - 2 ** (_FLOAT32_BITS - bits))
    return np.asarray((values.astype(np.float32).view(np.uint32) & kept).view(np.float32), np.float64)
