"""Moves the arrays of a host script, which only rank 0 has, to and from the ranks.

All ranks call each function. `whole` is None on all but rank 0.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.common.box import Box, Triple
from mpiwse.fabric.memory import Layout, TileArray
from mpiwse.fabric.world import World

# In place of the host's array, on the ranks that never touch it.
_NO_CELLS = np.empty((0, 0, 0))


def scatter(world: World, array: TileArray, whole: NDArray[Any] | None) -> None:
    """Gives each tile its own cells of the user's array. Halos are left as they are."""
    layout = array.layout
    read, write = _reader(_on_grid(layout, whole), layout.box.lo), _writer(array.data, array.held.lo)
    for rank in ranks_served(world, layout.tiling.count):
        world.transfer(0, rank, layout.part(layout.tiling.place_of(rank)), layout.dtype, read, write)


def gather(world: World, array: TileArray, whole: NDArray[Any] | None) -> None:
    """Fills the user's array from the tiles."""
    layout, write = array.layout, _writer(_on_grid(array.layout, whole), array.layout.box.lo)
    for rank in ranks_served(world, layout.tiling.count):
        if layout.is_original(place := layout.tiling.place_of(rank)):
            world.transfer(rank, 0, layout.part(place), layout.dtype, array.__getitem__, write)


def ranks_served(world: World, tiles: int) -> Sequence[int]:
    """Rank 0 serves each tile in turn, and its own last, so that the others need not wait for that."""
    return [world.rank] if world.rank else [*range(1, tiles), 0]


def _reader(data: NDArray[Any], origin: Triple = (0, 0, 0)) -> Callable[[Box], NDArray[Any]]:
    return lambda box: data[box.slices(origin)]


def _writer(data: NDArray[Any], origin: Triple = (0, 0, 0)) -> Callable[[Box, NDArray[Any]], None]:
    return lambda box, values: data.__setitem__(box.slices(origin), values)


def _on_grid(layout: Layout, whole: NDArray[Any] | None) -> NDArray[Any]:
    """A view that is indexed by x, y and z."""
    if whole is None:
        return _NO_CELLS
    ordered = whole.transpose(sorted(range(whole.ndim), key=layout.axes.__getitem__))
    return np.expand_dims(ordered, [axis for axis in range(3) if axis not in layout.axes])


def scatter_columns(world: World, mine: NDArray[Any], numbers: NDArray[Any], whole: NDArray[Any] | None) -> None:
    """Fills `mine` with the columns of a table that have these numbers."""
    table = _NO_CELLS if whole is None else whole[..., None]
    for rank, cells, columns in _shares(world, mine, numbers):
        world.transfer(0, rank, cells, mine.dtype, partial(_read_columns, table, columns), _writer(mine[..., None]))


def gather_columns(world: World, mine: NDArray[Any], numbers: NDArray[Any], whole: NDArray[Any] | None) -> None:
    """The reverse of `scatter_columns`."""
    table = _NO_CELLS if whole is None else whole[..., None]
    for rank, cells, columns in _shares(world, mine, numbers):
        world.transfer(rank, 0, cells, mine.dtype, _reader(mine[..., None]), partial(_write_columns, table, columns))


def _shares(world: World, mine: NDArray[Any], numbers: NDArray[Any]) -> Iterator[tuple[int, Box, NDArray[Any]]]:
    """For each rank that this one deals with: its share of a table, and the numbers of those columns."""
    everyone = dict(enumerate(world.gather_first(numbers))) or {world.rank: numbers}
    return ((rank, Box.of_shape((len(mine), len(theirs), 1)), theirs) for rank, theirs in everyone.items())


def _read_columns(table: NDArray[Any], numbers: NDArray[Any], block: Box) -> NDArray[Any]:
    rows, columns, _ = block.slices()
    return table[rows, numbers[columns]]


def _write_columns(table: NDArray[Any], numbers: NDArray[Any], block: Box, values: NDArray[Any]) -> None:
    rows, columns, _ = block.slices()
    table[rows, numbers[columns]] = values
