"""Finds the routers that join two ports."""

import heapq
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

from mpiwse.csl.architecture import EAST, NORTH, SOUTH, WEST
from mpiwse.csl.sdk.layout.geometry import Point
from mpiwse.csl.sdk.layout.routes import OPPOSITE, STEPS

_CLOCKWISE = (NORTH, EAST, SOUTH, WEST)


class Hop(NamedTuple):
    pe: Point
    rx: int
    tx: int


class End(NamedTuple):
    """A PE of a port, and the side on which the port is."""

    pe: Point
    side: int

    @property
    def outside(self) -> Point:
        return _beside(self.pe, self.side)


def _beside(pe: Point, side: int) -> Point:
    return pe[0] + STEPS[side][0], pe[1] + STEPS[side][1]


def find_bundle(lanes: Sequence[tuple[End, End]], is_open: Callable[[Point], bool]) -> list[Hop] | None:
    """A path for each lane. They have one colour, so no two may share a router."""
    apart = [(source, target) for source, target in lanes if (source.outside, target.outside) != (target.pe, source.pe)]
    mouths = [pe for source, target in apart for pe in {source.outside, target.outside}]
    if len(set(mouths)) < len(mouths) or not all(map(is_open, mouths)):
        return None
    # The first lane is the leftmost of those that head north or east. Each keeps to that hand, to leave room.
    hand = -1 if lanes[0][0].side in (NORTH, EAST) else 1
    for order, turn in ((apart, hand), (apart[::-1], -hand))[: 1 + (len(apart) > 1)]:
        hops: list[Hop] = []
        taken = set(mouths)
        for source, target in order:
            taken.discard(target.outside)
            path = _shortest(source, target, turn, is_open, taken)
            if path is None:
                break
            hops += path
            taken.update(hop.pe for hop in path)
        else:
            return hops
    return None


def _shortest(
    source: End, target: End, turn: int, is_open: Callable[[Point], bool], taken: set[Point]
) -> list[Hop] | None:
    """A* that goes deep first, so that open ground costs only the path's length."""
    goal, serials = target.outside, count()
    frontier = [(0, 0, 0, source.outside, source.side)]
    entered: dict[Point, int] = {}
    while frontier and goal not in entered:
        _, depth, _, pe, heading = heapq.heappop(frontier)
        if pe in entered:
            continue
        entered[pe] = OPPOSITE[heading]
        for swing in (turn, 0, -turn):
            side = _CLOCKWISE[(_CLOCKWISE.index(heading) + swing) % 4]
            after = _beside(pe, side)
            if after not in entered and after not in taken and is_open(after):
                estimate = 1 - depth + abs(after[0] - goal[0]) + abs(after[1] - goal[1])
                heapq.heappush(frontier, (estimate, depth - 1, next(serials), after, side))
    if goal not in entered:
        return None
    path = [Hop(goal, entered[goal], OPPOSITE[target.side])]
    while path[-1].pe != source.outside:
        pe = _beside(path[-1].pe, path[-1].rx)
        path.append(Hop(pe, entered[pe], OPPOSITE[path[-1].rx]))
    return path[::-1]
