"""One rank's part of the machine's memory."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mpiwse.commands.errors import BadCall
from mpiwse.commands.formats import Array, Paging
from mpiwse.fabric.tiling import Tiling
from mpiwse.fabric.world import World
from mpiwse.machine.card import Card


class Move(NamedTuple):
    """A core that goes from one rank to another."""

    core: int
    giver: int
    taker: int


class Tiles:
    """Each rank holds a run of the cores in their order, so that its part of any group is a slice.

    No kernel runs with as many lanes on each of several ranks. If one did, a constant of that length would pass for
    an array over the lanes, which one rank would refuse. So the first core of a tile can be lent to the rank before.
    """

    def __init__(self, cores: int, ranks: int) -> None:
        # A tile that lends a core keeps one.
        tiling = Tiling.choose((cores, 1), min(ranks, max(cores // 2, 1)))
        self._usual = [tiling.span(0, place)[0] for place in range(tiling.count)] + [cores] * (ranks - tiling.count + 1)
        self.edges = list(self._usual)
        self.make_uneven(range(cores))

    def of(self, rank: int) -> range:
        return range(self.edges[rank], self.edges[rank + 1])

    def room(self, rank: int) -> range:
        """The cores that the rank may come to hold, by which it indexes its arrays."""
        return range(self._usual[rank], min(self._usual[rank + 1] + 1, self._usual[-1]))

    def make_uneven(self, group: range) -> Move | None:
        """Moves an edge, if all of the group's ranks hold as many of its cores."""
        holders = self.holders(group.start, len(group))
        each, rest = divmod(len(group), len(holders))
        if len(holders) == 1 or rest or self.edges[holders.start + 1 : holders.stop] != list(group[each::each]):
            return None
        second = holders[1]
        core = self._usual[second]
        is_lent = self.edges[second] > core
        self.edges[second] = core if is_lent else core + 1
        return Move(core, second - 1, second) if is_lent else Move(core, second, second - 1)

    def holders(self, first: int, count: int) -> range:
        return range(bisect_right(self.edges, first) - 1, bisect_right(self.edges, first + count - 1))

    def homes(self, cores: Array) -> Array:
        return np.searchsorted(self.edges, cores, "right") - 1


def by_home(homes: Array) -> Iterator[tuple[int, Any]]:
    """Each rank among `homes`, with the index of its entries, in their order."""
    if not len(homes):
        return
    if homes.min() == homes.max():
        yield int(homes[0]), slice(None)
        return
    order = np.argsort(homes, kind="stable")
    for part in np.split(order, np.flatnonzero(np.diff(homes[order])) + 1):
        yield int(homes[part[0]]), part


class PageTable:
    """Pages of one size. `shares` has the page numbers of each rank, and `room` those that this one has rows for."""

    def __init__(self, world: World, name: str, page_bytes: int, shares: list[range], room: range) -> None:
        self._world, self.name, self.shares, self.room = world, name, shares, room
        self.rows = np.zeros((len(room), page_bytes), np.uint8)

    def homes(self, pages: Array) -> Array:
        if self.room.step > 1:
            return pages % self.room.step
        return np.searchsorted([share.stop for share in self.shares], pages, "right")

    def local(self, pages: Array) -> Array:
        return np.asarray((pages - self.room.start) // self.room.step)

    def scatter(self, first: int, count: int, pages: Array | None) -> None:
        """Collective. Only rank 0 has the pages."""
        here, within = self._part(self._world.rank, first, count)
        if pages is None:
            self._world.exchange([], [(0, self.rows[here])])
            return
        self.rows[here] = pages[within]
        others = range(1, self._world.size)
        self._world.exchange([(r, np.ascontiguousarray(pages[self._part(r, first, count)[1]])) for r in others], [])

    def gather(self, first: int, count: int, pages: Array | None) -> None:
        here, within = self._part(self._world.rank, first, count)
        if pages is None:
            self._world.exchange([(0, self.rows[here])], [])
            return
        pages[within] = self.rows[here]
        for rank in range(1, self._world.size):
            theirs = pages[self._part(rank, first, count)[1]]
            self._world.exchange([], [(rank, landed := np.empty(theirs.shape, np.uint8))])
            theirs[...] = landed

    def _part(self, rank: int, first: int, count: int) -> tuple[slice, slice]:
        """Where a rank's share of these pages lies in its rows (only if it is this rank), and among them."""
        share = self.shares[rank]
        lo, hi = (min(len(range(share.start, end, share.step)), len(share)) for end in (first, first + count))
        start = share[lo] - first if lo < hi else 0
        lent = share.start - self.room.start
        return slice(lent + lo, lent + hi), slice(start, start + (hi - lo) * share.step, share.step)


class Stored(NamedTuple):
    paging: Paging
    table: PageTable


class Memory:
    """Tensors by address, and the tables of a run by name. A run's table is made on each rank at its first use."""

    def __init__(self, world: World, card: Card) -> None:
        self.world, self.card = world, card
        self.tiles = Tiles(card.width * card.height, world.size)
        self.tensors: dict[int, Stored] = {}
        self.of_run: dict[str, PageTable] = {}
        # Name: the pages of each core, and their bytes.
        self.run_shapes: dict[str, tuple[int, int]] = {}

    def shares(self, paging: Paging) -> list[range]:
        if paging.shard_grid is None:
            return [range(rank, paging.pages, self.world.size) for rank in range(self.world.size)]
        return [self._rows_of(cores, paging.shard_grid) for cores in map(self.tiles.of, range(self.world.size))]

    def add(self, address: int, name: str, paging: Paging) -> None:
        rank, shares = self.world.rank, self.shares(paging)
        room = self._rows_of(self.tiles.room(rank), paging.shard_grid) if paging.shard_grid else shares[rank]
        self.tensors[address] = Stored(paging, PageTable(self.world, name, paging.page_bytes, shares, room))

    def table(self, key: int | str) -> PageTable:
        if isinstance(key, int):
            return self.tensors[key].table
        if key not in self.of_run:
            room = self._pages_of(key, self.tiles.room(self.world.rank))
            self.of_run[key] = PageTable(self.world, key, self.run_shapes[key][1], self._shares_in_l1(key), room)
        return self.of_run[key]

    def used_tables(self) -> dict[str, tuple[int, int]]:
        """Collective. The shapes of those of the run's tables that any rank has used."""
        names = {name for names in self.world.gather_all(list(self.of_run)) for name in names}
        return {name: self.run_shapes[name] for name in sorted(names)}

    def follow_edges(self) -> None:
        for key in self.keys_in_l1():
            self.table(key).shares = self._shares_in_l1(key)

    def keys_in_l1(self) -> list[int | str]:
        """Of the tables whose pages belong to cores."""
        return [*(address for address, tensor in self.tensors.items() if tensor.paging.shard_grid), *self.of_run]

    def rows_of_core(self, key: int | str, core: int) -> slice:
        pages, first = self._pages_of(key, range(core, core + 1)), self.table(key).room.start
        return slice(pages.start - first, pages.stop - first)

    def by_core(self, key: str, dtype: Any) -> Array:
        """A run's table as [this rank's room for cores, pages, values]."""
        pages, page_bytes = self.run_shapes[key]
        values: Array = self.table(key).rows.view(dtype)
        return values.reshape(-1, pages, page_bytes // np.dtype(dtype).itemsize)

    def in_dram(self, address: int) -> Stored:
        if address not in self.tensors or self.tensors[address].paging.shard_grid:
            raise self._no_tensor(address, "DRAM")
        return self.tensors[address]

    def l1_rows(self, address: int, cores: range) -> Array:
        """A view. An address inside a row tensor leaves out the words before it."""
        for start, (paging, table) in self.tensors.items():
            if paging.shard_grid and start <= address < start + paging.page_bytes:
                lo, hi = (self._rows_before(core, paging.shard_grid) for core in (cores.start, cores.stop))
                if hi - lo < len(cores):
                    raise BadCall(
                        f"{table.name} is on shard_grid {paging.shard_grid}, which lacks some of these cores."
                    )
                values = paging.values_of(table.rows[lo - table.room.start : hi - table.room.start])
                skipped, rest = divmod(address - start, values.strides[1])
                if rest:
                    raise BadCall(f"address {address:#x} is in the middle of a word or a tile of {table.name}.")
                return values[:, skipped:]
        raise self._no_tensor(address, "L1")

    def lowest_l1_address(self) -> int:
        return min(
            (a for a, tensor in self.tensors.items() if tensor.paging.shard_grid), default=self.card.memory_bytes
        )

    def _shares_in_l1(self, key: int | str) -> list[range]:
        return [self._pages_of(key, self.tiles.of(rank)) for rank in range(self.world.size)]

    def _pages_of(self, key: int | str, cores: range) -> range:
        if isinstance(key, str):
            return range(cores.start * self.run_shapes[key][0], cores.stop * self.run_shapes[key][0])
        shard_grid = self.tensors[key].paging.shard_grid
        assert shard_grid
        return self._rows_of(cores, shard_grid)

    def _rows_of(self, cores: range, shard_grid: tuple[int, int]) -> range:
        return range(self._rows_before(cores.start, shard_grid), self._rows_before(cores.stop, shard_grid))

    def _rows_before(self, core: int, shard_grid: tuple[int, int]) -> int:
        y, x = divmod(core, self.card.width)
        return min(y, shard_grid[1]) * shard_grid[0] + (min(x, shard_grid[0]) if y < shard_grid[1] else 0)

    def _no_tensor(self, address: int, wanted: str) -> BadCall:
        if address not in self.tensors:
            return BadCall(f"no tensor in {wanted} has the address {address:#x}.")
        other, calls = ("L1", "cores.l1") if wanted == "DRAM" else ("DRAM", "cores.read or cores.write")
        return BadCall(f"{self.tensors[address].table.name} is in {other}, not in {wanted}. Use {calls}.")
