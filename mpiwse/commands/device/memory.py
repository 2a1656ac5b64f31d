"""One rank's part of the machine's memory."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mpiwse.commands.device.tiles import Tiles
from mpiwse.commands.errors import BadCall
from mpiwse.commands.formats import Array, Paging
from mpiwse.fabric.world import World
from mpiwse.machine.card import Card


class PageTable:
    """Pages of one size. `share_of` gives the page numbers of a rank, and `room` those that this one has rows for."""

    def __init__(
        self, world: World, name: str, page_bytes: int, share_of: Callable[[int], range], room: range | None = None
    ) -> None:
        """Without `room` it is in DRAM, whose pages are dealt out to the ranks in turn."""
        self._world, self.name, self.share_of, self.in_dram = world, name, share_of, room is None
        self.share, self.pages = share_of(world.rank), share_of(world.size - 1).stop
        self.room = self.share if room is None else room
        self.rows = np.zeros((len(self.room), page_bytes), np.uint8)

    def local(self, pages: Array) -> Array:
        return np.asarray((pages - self.room.start) // self.room.step)

    def scatter(self, first: int, count: int, pages: Array | None) -> None:
        """Only rank 0 has the pages. A rank that holds none of them sends and receives nothing."""
        here, within = self._part(self.share, first, count)
        if pages is not None:
            self.rows[here] = pages[within]
            self._world.exchange([(rank, np.ascontiguousarray(part)) for rank, part in self._others(first, pages)], [])
        elif here.stop > here.start:
            self._world.exchange([], [(0, self.rows[here])])

    def gather(self, first: int, count: int, pages: Array | None) -> None:
        here, within = self._part(self.share, first, count)
        if pages is not None:
            pages[within], parts = self.rows[here], self._others(first, pages)
            self._world.exchange([], landed := [(rank, np.empty(part.shape, np.uint8)) for rank, part in parts])
            for (_, part), (_, rows) in zip(parts, landed, strict=True):
                part[...] = rows
        elif here.stop > here.start:
            self._world.exchange([(0, self.rows[here])], [])

    def _others(self, first: int, pages: Array) -> list[tuple[int, Array]]:
        """The ranks but 0 that hold any of these pages, each with a view of its own."""
        size, count = self._world.size, len(pages)
        ranks: Iterable[int]
        if self.in_dram:
            ranks = (page % size for page in range(first, first + min(count, size)))
        else:
            home = partial(bisect_right, range(size), key=lambda rank: self.share_of(rank).stop)
            ranks = range(home(first), home(first + count - 1) + 1)
        parts = ((rank, pages[self._part(self.share_of(rank), first, count)[1]]) for rank in ranks if rank)
        return [(rank, part) for rank, part in parts if len(part)]

    def _part(self, share: range, first: int, count: int) -> tuple[slice, slice]:
        """Where a share of these pages lies in the rows (only if it is this rank's), and among them."""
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
        self.room = self.tiles.room(world.rank)
        self.tensors: dict[int, Stored] = {}
        self.of_run: dict[str, PageTable] = {}
        # Name: the pages of each core, and their bytes.
        self.run_shapes: dict[str, tuple[int, int]] = {}
        # What C++ kernels have sent to these cores since their last round.
        self.letters: list[Array] = []

    def share_of(self, paging: Paging, rank: int) -> range:
        return _share_of(paging, self.card.width, self.tiles, self.world.size, rank)

    def add(self, address: int, name: str, paging: Paging) -> None:
        room = _rows_of(self.room, paging.shard_grid, self.card.width) if paging.shard_grid else None
        share_of = partial(_share_of, paging, self.card.width, self.tiles, self.world.size)
        self.tensors[address] = Stored(paging, PageTable(self.world, name, paging.page_bytes, share_of, room))

    def table(self, key: int | str) -> PageTable:
        if isinstance(key, int):
            return self.tensors[key].table
        if key not in self.of_run:
            (pages, page_bytes), tiles = self.run_shapes[key], self.tiles
            self.of_run[key] = PageTable(
                self.world, key, page_bytes, lambda rank: _times(tiles.of(rank), pages), _times(self.room, pages)
            )
        return self.of_run[key]

    def used_tables(self) -> dict[str, tuple[int, int]]:
        """Collective. The shapes of those of the run's tables that any rank has used."""
        names = self.world.combine(set(self.of_run), set.union)
        return {name: self.run_shapes[name] for name in sorted(names)}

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

    def dram_homes(self, pages: Array) -> Array:
        return pages % self.world.size

    def in_dram(self, address: int) -> Stored:
        if address not in self.tensors or self.tensors[address].paging.shard_grid:
            raise self._no_tensor(address, "DRAM")
        return self.tensors[address]

    def l1_rows(self, address: int, cores: range) -> Array:
        """A view. An address inside a row tensor leaves out the words before it."""
        for start, (paging, table) in self.tensors.items():
            if paging.shard_grid and start <= address < start + paging.page_bytes:
                if len(rows := _rows_of(cores, paging.shard_grid, self.card.width)) < len(cores):
                    raise BadCall(
                        f"{table.name} is on shard_grid {paging.shard_grid}, which lacks some of these cores."
                    )
                values = paging.values_of(table.rows[rows.start - table.room.start : rows.stop - table.room.start])
                skipped, rest = divmod(address - start, values.strides[1])
                if rest:
                    raise BadCall(f"address {address:#x} is in the middle of a word or a tile of {table.name}.")
                return values[:, skipped:]
        raise self._no_tensor(address, "L1")

    def shards(self, address: int, pages: slice) -> tuple[Array, Array]:
        """This rank's cores that have one of these pages of a tensor in L1, and a view of those rows."""
        paging, table = self.tensors[address]
        assert paging.shard_grid
        wanted = range(table.pages)[pages]
        own = range(max(wanted.start, table.share.start), min(wanted.stop, table.share.stop))
        y, x = np.divmod(np.arange(own.start, own.stop), paging.shard_grid[0])
        return y * self.card.width + x, table.rows[own.start - table.room.start :][: len(own)]

    def lowest_l1_address(self) -> int:
        return min(
            (a for a, tensor in self.tensors.items() if tensor.paging.shard_grid), default=self.card.memory_bytes
        )

    def _pages_of(self, key: int | str, cores: range) -> range:
        if isinstance(key, str):
            return _times(cores, self.run_shapes[key][0])
        shard_grid = self.tensors[key].paging.shard_grid
        assert shard_grid
        return _rows_of(cores, shard_grid, self.card.width)

    def _no_tensor(self, address: int, wanted: str) -> BadCall:
        if address not in self.tensors:
            return BadCall(f"no tensor in {wanted} has the address {address:#x}.")
        other, calls = ("L1", "cores.l1") if wanted == "DRAM" else ("DRAM", "cores.read or cores.write")
        return BadCall(f"{self.tensors[address].table.name} is in {other}, not in {wanted}. Use {calls}.")


# These are no methods, since a table that referred to its `Memory` would keep it from being freed at once.
def _share_of(paging: Paging, width: int, tiles: Tiles, ranks: int, rank: int) -> range:
    return _rows_of(tiles.of(rank), paging.shard_grid, width) if paging.shard_grid else range(rank, paging.pages, ranks)


def _rows_of(cores: range, shard_grid: tuple[int, int], width: int) -> range:
    def rows_before(core: int) -> int:
        y, x = divmod(core, width)
        return min(y, shard_grid[1]) * shard_grid[0] + (min(x, shard_grid[0]) if y < shard_grid[1] else 0)

    return range(rows_before(cores.start), rows_before(cores.stop))


def _times(cores: range, pages: int) -> range:
    return range(cores.start * pages, cores.stop * pages)
