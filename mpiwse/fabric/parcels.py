"""Python objects of any size between some of the ranks. The others take no part."""

import pickle
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from mpiwse.fabric.world import World, pickled

T = TypeVar("T")


def swap(world: World, ranks: Sequence[int], parcels: Mapping[int, T]) -> dict[int, T]:
    """Each of `ranks` calls it with parcels for any of them. Gives those for this rank, in the order of the senders."""
    others = [rank for rank in ranks if rank != world.rank]
    if not others:
        return dict(parcels)
    packed = {rank: pickled(parcels[rank]) for rank in others if rank in parcels}
    sizes = {rank: np.empty(1, np.int64) for rank in others}
    world.exchange([(rank, np.array([len(packed.get(rank, b""))], np.int64)) for rank in others], list(sizes.items()))
    landed = {rank: np.empty(size[0], np.uint8) for rank, size in sizes.items() if size[0]}
    world.exchange(list(packed.items()), list(landed.items()))
    received: dict[int, T] = {rank: pickle.loads(data.data) for rank, data in landed.items()}
    if world.rank in parcels:
        received[world.rank] = parcels[world.rank]
    return dict(sorted(received.items()))
