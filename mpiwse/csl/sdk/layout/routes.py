"""Colours, edges, and the positions of a router's switch."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from mpiwse.csl.architecture import COLORS, EAST, NORTH, SIDES, SOUTH, WEST
from mpiwse.csl.sdk.enums import Edge, Route
from mpiwse.csl.sdk.messages import CallError, expect, expect_list
from mpiwse.csl.sdk.transfers import integer

MOST_POSITIONS = 4
SIDE_OF_EDGE = {Edge.TOP: NORTH, Edge.BOTTOM: SOUTH, Edge.LEFT: WEST, Edge.RIGHT: EAST}
STEPS = {WEST: (-1, 0), EAST: (1, 0), SOUTH: (0, 1), NORTH: (0, -1)}
OPPOSITE = {WEST: EAST, EAST: WEST, SOUTH: NORTH, NORTH: SOUTH}


class Color:
    def __init__(self, name: str, value: int | None = None) -> None:
        self._name = expect("Color", "the name", name, str)
        self._value = None if value is None else integer("Color", "the value", value, 0)
        if self._value is not None and self._value >= COLORS:
            raise CallError(f"Color: the value of {name!r} must be from 0 to {COLORS - 1}, not {value}.")
        # The name of the region that made it.
        self.scope: str | None = None

    def get_global_name(self) -> str:
        return self._name if self.scope is None else f"{self.scope}_{self._name}"

    def get_local_param_name(self) -> str:
        return self._name

    def get_value(self) -> int | None:
        return self._value

    def __repr__(self) -> str:
        return f"Color({self.get_global_name()!r}, {self._value})"


class RoutingPosition:
    def __init__(self) -> None:
        self._input: list[Route] = []
        self._output: list[Route] = []

    def set_input(self, routes: Sequence[Route]) -> Self:
        self._input = expect_list("set_input", "the routes", routes, Route)
        return self

    def set_output(self, routes: Sequence[Route]) -> Self:
        self._output = expect_list("set_output", "the routes", routes, Route)
        return self

    def add_input(self, route: Route) -> Self:
        self._input.append(expect("add_input", "the route", route, Route))
        return self

    def add_output(self, route: Route) -> Self:
        self._output.append(expect("add_output", "the route", route, Route))
        return self

    def get_input(self) -> list[Route]:
        return list(self._input)

    def get_output(self) -> list[Route]:
        return list(self._output)


class Position(NamedTuple):
    """A bit for each of `SIDES`."""

    rx: int
    tx: int


Switch = tuple[Position, ...]


@dataclass(frozen=True)
class EdgeRouteInfo:
    edge: Edge
    switch: Switch


def get_edge_routing(edge: Edge, routes: Sequence[RoutingPosition]) -> EdgeRouteInfo:
    return EdgeRouteInfo(expect("get_edge_routing", "the edge", edge, Edge), switch_of("get_edge_routing", routes))


def switch_of(call: str, routes: Any) -> Switch:
    """The positions as they are now: a script may go on to change them. One inherits a side that it leaves empty."""
    positions = expect_list(call, "the routes", routes, RoutingPosition)
    if not 1 <= len(positions) <= MOST_POSITIONS:
        raise CallError(f"{call}: a router has 1 to {MOST_POSITIONS} positions, but {len(positions)} are given.")
    switch = [Position(0, 0)]
    for each in positions:
        switch.append(Position(_bits(each.get_input()) or switch[-1].rx, _bits(each.get_output()) or switch[-1].tx))
    return tuple(switch[1:])


def _bits(routes: list[Route]) -> int:
    return sum({1 << SIDES.index(route.name) for route in routes})


def words_of_switch(switch: Switch) -> list[int]:
    """For `.routes`, `.pos1` and so on. A later position has only what changes, and 0 is no position."""
    words = [switch[0].rx | switch[0].tx << len(SIDES)]
    for before, now in itertools.pairwise(switch):
        rx, tx = now.rx if now.rx != before.rx else 0, now.tx if now.tx != before.tx else 0
        words.append(rx | tx << len(SIDES) or now.rx or now.tx << len(SIDES))
    return words + [0] * (MOST_POSITIONS - len(words))


def changes_both_sides(switch: Switch) -> bool:
    return any(before.rx != now.rx and before.tx != now.tx for before, now in itertools.pairwise(switch))
