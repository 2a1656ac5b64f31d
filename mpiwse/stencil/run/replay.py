"""Plays the calls of a timed pass against a network, as if every rank made them at the same moments."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import pairwise
from math import ceil, log2
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpiwse.fabric.network import WITHIN_A_NODE, Network
from mpiwse.fabric.tiling import Tiling
from mpiwse.stencil.plan.plan import Fold, Loop, Operation
from mpiwse.stencil.run.trial import Call, Exchange


class _Cost(NamedTuple):
    """Of an exchange, in seconds: for the busiest core, for its latency, and for the bytes of the busiest node."""

    core: float
    latency: float
    flow: float


def _nodes_of(tiling: Tiling, network: Network) -> NDArray[np.intp]:
    """By the place of a tile. A node holds a run of the ranks."""
    nodes = [tiling.rank_at((x, y)) // network.ranks_per_node for x, y in np.ndindex(tiling.tiles)]
    return np.array(nodes, np.intp).reshape(tiling.tiles)


def _cost_of(nodes: NDArray[np.intp], network: Network, exchange: Exchange) -> _Cost:
    """Every tile has these messages, but for those that would leave the grid."""
    (x, y), (width, height) = np.indices(nodes.shape), nodes.shape
    core, flow = np.zeros(nodes.shape), 0.0
    for messages in exchange:
        leaving = np.zeros(nodes.shape)
        for (dx, dy), size in messages:
            exists = (x + dx >= 0) & (x + dx < width) & (y + dy >= 0) & (y + dy < height)
            crosses = exists & (np.roll(nodes, (-dx, -dy), (0, 1)) != nodes)
            core += np.where(crosses, network.core_seconds(size), exists * WITHIN_A_NODE.core_seconds(size)) / 2
            leaving += crosses * size
        flow = max(flow, np.bincount(nodes.ravel(), leaving.ravel()).max() / network.bandwidth)
    latency = (network if flow else WITHIN_A_NODE).latency
    return _Cost(float(core.max()), latency, float(flow))


def message_seconds(calls: Sequence[Call], tiling: Tiling, network: Network) -> dict[str, float]:
    """What the exchanges add to a pass: the core's own work on them, and its waits for latency and for bandwidth."""
    cost_of = cache(partial(_cost_of, _nodes_of(tiling, network), network))
    spent = dict.fromkeys(("messages", "latency", "bandwidth"), 0.0)
    for start, wait in pairwise(calls):
        if start.kind == "start" and any(start.exchange):
            core, latency, flow = cost_of(start.exchange)
            # Meanwhile the core works on the bytes, and computes if it can.
            waiting = max(latency + flow - core - wait.after_seconds, 0)
            spent["messages"] += core
            spent["latency"] += min(waiting, latency)
            spent["bandwidth"] += max(waiting - latency, 0)
    return spent


def reduction_seconds(calls: Sequence[Call], step: Sequence[Operation], tiling: Tiling, network: Network) -> float:
    """What the reductions of a step add to it. A sum goes through the tiles in order, while the others wait."""
    link_work = next((after.after_seconds for link, after in pairwise(calls) if link.kind == "link"), 0)

    def hop(crossing: float) -> float:
        """If this share of such messages goes between nodes."""
        return crossing * network.latency + (1 - crossing) * WITHIN_A_NODE.latency

    steps = (np.diff(_nodes_of(tiling, network), axis=axis) for axis in (0, 1))
    hops = [hop(int(np.count_nonzero(each)) / max(each.size, 1)) for each in steps]

    def seconds_of(op: Operation) -> float:
        if isinstance(op, Loop):
            return op.count * sum(map(seconds_of, op.body))
        if not isinstance(op, Fold):
            return 0
        lines = [(tiling.tiles[axis], hops[axis]) for axis in op.axes if axis < 2]
        chains = sum((tiles - 1) * (link_work + latency) for tiles, latency in lines)
        if len(lines) < 2:
            return chains + sum(ceil(log2(tiles)) * latency for tiles, latency in lines)
        # A tree over all ranks spreads the result. It also finds a minimum or a maximum, which have no order.
        tree = sum(hop(2**level >= network.ranks_per_node) for level in range(ceil(log2(tiling.count))))
        return tree + chains if op.op == "add" else tree

    return sum(map(seconds_of, step))
