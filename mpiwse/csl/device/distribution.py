"""Cuts a compiled program, which only rank 0 has, into what each tile needs."""

import pickle
from collections import deque
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpiwse.csl.device.bounds import Bounds
from mpiwse.csl.device.checks import shadow_sizes
from mpiwse.csl.device.tile_program import TileProgram
from mpiwse.csl.isa import SWAPS_X, SWAPS_Y, Setup
from mpiwse.csl.program import CompiledProgram
from mpiwse.fabric.messages import Tag, pickled, unpickled
from mpiwse.fabric.tiling import Tiling
from mpiwse.fabric.world import Pending, World, when_late
from mpiwse.native.records import dtype_of

_SENDS_IN_FLIGHT = 16
_PATTERNS_KEPT = 64


def _swapped_colors(program: CompiledProgram) -> int:
    swaps = program.setups["config"] & (SWAPS_X | SWAPS_Y) != 0
    if not swaps.any():
        return 0
    swapped = {color for color, rows in zip(program.colors, program.setup_of, strict=True) if swaps[rows].any()}
    return sum(1 << color for color in program.colors if {color, color ^ 1} & swapped)


def _common_fields(program: CompiledProgram) -> dict[str, Any]:
    names = ("options", "target", "width", "height", "colors", "sites", "texts", "sources")
    derived = {"swapped_colors": _swapped_colors(program), "shadow_sizes": shadow_sizes(program.images)}
    return {name: getattr(program, name) for name in names} | derived


def _places_in_images(image_of: NDArray[np.int32]) -> NDArray[np.int32]:
    order, counts = np.argsort(image_of, axis=None, kind="stable"), np.bincount(image_of.ravel())
    places = np.empty(image_of.size, np.int32)
    places[order] = np.arange(image_of.size) - np.repeat(np.cumsum(counts) - counts, counts)
    return places.reshape(image_of.shape)


def _distinct(numbers: NDArray[Any]) -> NDArray[Any]:
    """In order. On a small tile, `np.unique` takes several times as long."""
    ordered = np.sort(numbers, axis=None, kind="stable")
    return np.concatenate((ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]))


def _renumbered(numbers: NDArray[Any]) -> NDArray[Any]:
    """Each as its place among the distinct ones, with no wider copy: the allocator would keep that memory."""
    distinct = _distinct(numbers)
    places = np.zeros(int(distinct.max(initial=0)) + 1, numbers.dtype)
    places[distinct] = np.arange(len(distinct))
    return np.asarray(places[numbers])


class _Cut(NamedTuple):
    """A tile's share, in the whole program's numbers. Arrays are bytes, since pickling one outlasts cutting it."""

    image_of: bytes
    place_in_image: bytes
    setup_of: bytes
    # The rows of the program's table that `setup_of` names, in order.
    setups: bytes
    # By image, in order.
    images: list[bytes]
    lane_values: list[bytes]


class _Cutter:
    """Rank 0 cuts for every rank, so all the work that can be is left to `_tile_program`."""

    def __init__(self, program: CompiledProgram) -> None:
        self._program, self._places = program, _places_in_images(program.image_of)
        self._images = [
            pickle.dumps(replace(image, lane_places=image.lane_places[:0], lane_values=image.lane_values[:0]))
            for image in program.images
        ]
        # Most tiles are like many others.
        self._lanes_by_image = lru_cache(_PATTERNS_KEPT)(_lanes_by_image)
        self._setups_named = lru_cache(_PATTERNS_KEPT)(partial(_setups_named, program))

    def cut(self, bounds: Bounds) -> _Cut:
        program, (rows, columns) = self._program, bounds.window
        image_of, setup_of = program.image_of[rows, columns].tobytes(), program.setup_of[:, rows, columns].tobytes()
        places, images, values = self._places[rows, columns].ravel(), [], []
        for number, lanes in self._lanes_by_image(image_of):
            image = program.images[number]
            images.append(self._images[number])
            values.append(image.lane_values.take(image.lane_places.take(places[lanes], 1)).tobytes())
        return _Cut(image_of, places.tobytes(), setup_of, self._setups_named(setup_of), images, values)


def _lanes_by_image(image_of: bytes) -> list[tuple[int, NDArray[np.intp]]]:
    order = (numbers := np.frombuffer(image_of, np.int32)).argsort(kind="stable")
    ordered, found, start = numbers[order], [], 0
    while start < len(order):
        end = int(ordered.searchsorted(ordered[start], "right"))
        found.append((int(ordered[start]), order[start:end]))
        start = end
    return found


def _setups_named(program: CompiledProgram, setup_of: bytes) -> bytes:
    return program.setups.take(_distinct(np.frombuffer(setup_of, program.setup_of.dtype))).tobytes()


def _tile_program(common: dict[str, Any], setup_type: str, bounds: Bounds, cut: _Cut) -> TileProgram:
    image_of, setup_of = np.frombuffer(cut.image_of, np.int32), np.frombuffer(cut.setup_of, setup_type)
    numbers, counts = np.unique(image_of, return_counts=True)
    return TileProgram(
        **common,
        bounds=bounds,
        images=[pickle.loads(image) for image in cut.images],
        image_numbers=numbers,
        lane_values=[
            np.frombuffer(values, np.int64).reshape(-1, count)
            for values, count in zip(cut.lane_values, counts, strict=True)
        ],
        image_of=_renumbered(image_of),
        place_in_image=np.frombuffer(cut.place_in_image, np.int32),
        setup_of=_renumbered(setup_of).reshape(len(common["colors"]), len(image_of)),
        setups=np.frombuffer(cut.setups, dtype_of(Setup)).copy(),
    )


def share_out(world: World, program: CompiledProgram | None) -> tuple[Tiling, TileProgram]:
    """Collective. `program` is None on all but rank 0."""
    common, setup_type = world.from_first(
        (_common_fields(program), program.setup_of.dtype.str) if program else ({}, "")
    )
    tiling = Tiling.choose((common["width"], common["height"]), world.size)
    bounds = Bounds.of_rank(tiling, world.rank)
    cut = _send_cuts(world, program, tiling) if program else unpickled(world.receive(0, Tag.PROGRAM, when_late))
    return tiling, _tile_program(common, setup_type, bounds, cut)


def _send_cuts(world: World, program: CompiledProgram, tiling: Tiling) -> _Cut:
    """Gives rank 0's own."""
    cutter, sending = _Cutter(program), deque[Pending]()
    for rank in range(1, world.size):
        sending.append(world.start_send(rank, pickled(cutter.cut(Bounds.of_rank(tiling, rank))), Tag.PROGRAM))
        if len(sending) > _SENDS_IN_FLIGHT:
            sending.popleft().wait()
    for pending in sending:
        pending.wait()
    return cutter.cut(Bounds.of_rank(tiling, 0))
