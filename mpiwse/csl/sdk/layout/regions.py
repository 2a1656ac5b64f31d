"""`CodeRegion`: a rectangle of PEs with one source file, and what a script has said about each PE."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from mpiwse.csl.sdk.enums import Edge
from mpiwse.csl.sdk.layout.geometry import IntRectangle, IntVector, Point, point_of
from mpiwse.csl.sdk.layout.routes import (
    SIDE_OF_EDGE,
    Color,
    EdgeRouteInfo,
    Position,
    RoutingPosition,
    Switch,
    switch_of,
)
from mpiwse.csl.sdk.messages import CallError, expect, expect_list
from mpiwse.csl.sdk.transfers import integer
from mpiwse.csl.sdk.utils import describe

T = TypeVar("T")
# Rows, then columns.
Window = tuple[slice, slice]

_ALL: Window = (slice(None), slice(None))
_EDGES: dict[Edge, Window] = {
    Edge.TOP: (slice(1), slice(None)),
    Edge.BOTTOM: (slice(-1, None), slice(None)),
    Edge.LEFT: (slice(None), slice(1)),
    Edge.RIGHT: (slice(None), slice(-1, None)),
}
_SYMBOL_TYPES = ("int16", "uint16", "int32", "uint32", "float32")


class Canvas(Generic[T]):
    """A value, or none, for each PE of a rectangle."""

    def __init__(self, width: int, height: int) -> None:
        # [y, x]: a number that `codes` gives, or 0 for none.
        self.grid = np.zeros((height, width), np.int32)
        self.codes: dict[T, int] = {}

    def fill(self, window: Window, value: T) -> None:
        self.grid[window] = self.codes.setdefault(value, len(self.codes) + 1)

    def values(self, window: Window = _ALL) -> dict[int, T]:
        """Those that some PE there has, by their codes."""
        present = set(np.unique(self.grid[window]).tolist())
        return {code: value for value, code in self.codes.items() if code in present}

    def copy(self) -> "Canvas[T]":
        other = Canvas[T](0, 0)
        other.grid, other.codes = self.grid.copy(), dict(self.codes)
        return other


class ColorUse(NamedTuple):
    """A colour as one region has it. It is known by its name, as in the CSL that it stands for."""

    region: str
    scope: str | None
    name: str

    def __str__(self) -> str:
        return f"{self.name!r} of region {self.region!r}"


@dataclass(frozen=True, eq=False)
class PortHandle:
    name: str
    region: "CodeRegion" = field(repr=False)
    color: ColorUse = field(repr=False)
    edge: Edge
    is_input: bool
    size: int
    switch: Switch = field(repr=False)

    @property
    def side(self) -> int:
        return SIDE_OF_EDGE[self.edge]

    @property
    def pes(self) -> list[Point]:
        """On the fabric, from west to east or from north to south."""
        region, (rows, columns) = self.region, _EDGES[self.edge]
        xs, ys = range(region.x, region.x + region.width), range(region.y, region.y + region.height)
        return [(x, y) for y in ys[rows] for x in xs[columns]]


class CodeRegion:
    def __init__(self, source: Path, name: str, width: int, height: int) -> None:
        self.source, self.name, self.width, self.height = source, name, width, height
        self.x = self.y = 0
        # The value that the script gave each colour, if any.
        self.colors: dict[ColorUse, int | None] = {}
        self.params: dict[str, Canvas[int | ColorUse]] = {}
        self.ports: dict[str, PortHandle] = {}
        # [y, x, byte]
        self.symbols: dict[str, NDArray[np.uint8]] = {}
        self._painted: dict[ColorUse, Canvas[Switch]] = {}

    def place(self, x: int, y: int) -> None:
        self.x, self.y = integer("place", "x", x, 0), integer("place", "y", y, 0)

    def color(self, name: str, value: int | None = None) -> Color:
        color = Color(name, value)
        color.scope = self.name
        return color

    def paint(self, coord: IntVector, color: Color, routes: Sequence[RoutingPosition]) -> None:
        self._paint("paint", self._one("paint", coord), color, switch_of("paint", routes))

    def paint_range(self, rect: IntRectangle, color: Color, routes: Sequence[RoutingPosition]) -> None:
        self._paint("paint_range", self._range("paint_range", rect), color, switch_of("paint_range", routes))

    def paint_all(
        self, color: Color, routes: Sequence[RoutingPosition], edge_routes: Sequence[EdgeRouteInfo] = ()
    ) -> None:
        edges = expect_list("paint_all", "the edge routes", edge_routes, EdgeRouteInfo)
        self._paint("paint_all", _ALL, color, switch_of("paint_all", routes))
        for each in edges:
            self._paint("paint_all", _EDGES[each.edge], color, each.switch)

    def set_param(self, coord: IntVector, name: str | Color, value: int | Color | None = None) -> None:
        self._set_param("set_param", self._one("set_param", coord), name, value)

    def set_param_range(self, rect: IntRectangle, name: str | Color, value: int | Color | None = None) -> None:
        self._set_param("set_param_range", self._range("set_param_range", rect), name, value)

    def set_param_all(self, name: str | Color, value: int | Color | None = None) -> None:
        self._set_param("set_param_all", _ALL, name, value)

    def set_symbol_all(self, symbol: str, data: NDArray[Any], width: int, height: int) -> None:
        call = "set_symbol_all"
        expect(call, "the symbol", symbol, str)
        width, height = integer(call, "the width", width, 1), integer(call, "the height", height, 1)
        if not isinstance(data, np.ndarray) or str(data.dtype) not in _SYMBOL_TYPES:
            raise CallError(
                f"{call}: the data must be an array of {', '.join(_SYMBOL_TYPES)}, but is {describe(data)}."
            )
        if data.size != width * height:
            raise CallError(
                f"{call}: the data has {data.size} elements, but width * height is {width} * {height}. Make them equal."
            )
        if width % self.width or height % self.height:
            raise CallError(
                f"{call}: data of {width}x{height} does not divide among the {self.width}x{self.height} PEs of region "
                f"{self.name!r}. Pad it to a multiple."
            )
        blocks = data.reshape(self.height, height // self.height, self.width, width // self.width).swapaxes(1, 2)
        self.symbols[symbol] = np.array(blocks, order="C").reshape(self.height, self.width, -1).view(np.uint8)

    def create_input_port(
        self, c: Color, edge: Edge, routes: Sequence[RoutingPosition], data_size: int, prefix: str = ""
    ) -> PortHandle:
        return self._create_port("create_input_port", True, c, edge, routes, data_size, prefix)

    def create_output_port(
        self, c: Color, edge: Edge, routes: Sequence[RoutingPosition], data_size: int, prefix: str = ""
    ) -> PortHandle:
        return self._create_port("create_output_port", False, c, edge, routes, data_size, prefix)

    @property
    def window(self) -> Window:
        """Its place on the fabric."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    def use_of(self, color: Color) -> ColorUse:
        return ColorUse(self.name, color.scope, color.get_local_param_name())

    def routes(self) -> dict[ColorUse, Canvas[Switch]]:
        """What is painted, with the ports over it."""
        canvases = {use: canvas.copy() for use, canvas in self._painted.items()}
        for use in dict.fromkeys(port.color for port in self.ports.values()):
            canvas = canvases.setdefault(use, Canvas(self.width, self.height))
            taken: dict[Point, tuple[PortHandle, Switch]] = {}
            for port in (port for port in self.ports.values() if port.color == use):
                for pe in port.pes:
                    taken[pe] = port, _merged(pe, *taken[pe], port) if pe in taken else port.switch
            for (x, y), (_, switch) in taken.items():
                canvas.fill(_cell(x - self.x, y - self.y), switch)
        return canvases

    def _one(self, call: str, coord: Any) -> Window:
        x, y = point_of(call, "the coordinate", coord)
        if not (0 <= x < self.width and 0 <= y < self.height):
            raise CallError(f"{call}: ({x}, {y}) is not inside {self._described()}. Count from the region's corner.")
        return _cell(x, y)

    def _range(self, call: str, rect: Any) -> Window:
        expect(call, "the range", rect, IntRectangle)
        left, top, right, bottom = rect.ul.x, rect.ul.y, rect.lr.x, rect.lr.y
        if not (0 <= left <= right <= self.width and 0 <= top <= bottom <= self.height):
            raise CallError(
                f"{call}: the range from ({left}, {top}) to ({right}, {bottom}) is not inside {self._described()}. "
                "An IntRectangle takes its upper left corner, and the point just beyond its lower right one."
            )
        return slice(top, bottom), slice(left, right)

    def _described(self) -> str:
        return f"region {self.name!r}, which is {self.width} wide and {self.height} high"

    def _use(self, call: str, color: Any) -> ColorUse:
        use, value = self.use_of(expect(call, "the colour", color, Color)), color.get_value()
        earlier = self.colors.get(use)
        if earlier is not None and value not in (None, earlier):
            raise CallError(f"{call}: the colour {use} has the value {earlier} already. Give this one another name.")
        self.colors[use] = earlier if value is None else value
        return use

    def _paint(self, call: str, window: Window, color: Any, switch: Switch) -> None:
        use = self._use(call, color)
        if use not in self._painted:
            self._painted[use] = Canvas(self.width, self.height)
        self._painted[use].fill(window, switch)

    def _set_param(self, call: str, window: Window, name: Any, value: Any) -> None:
        if isinstance(name, Color) and value is None:
            name, value = name.get_local_param_name(), name
        if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
            raise CallError(f"{call} takes the name of a param and its value, or one Color, not {name!r:.60}.")
        if not isinstance(value, Color | int | np.integer) or not (isinstance(value, Color) or 0 <= value < 1 << 32):
            raise CallError(
                f"{call}: {name} takes a Color or an unsigned 32-bit integer, not {value!r:.60}. Give a negative "
                "number or a float by its bits, as with np.float32(x).view(np.uint32)."
            )
        if name not in self.params:
            self.params[name] = Canvas(self.width, self.height)
        self.params[name].fill(window, self._use(call, value) if isinstance(value, Color) else int(value))

    def _create_port(
        self, call: str, is_input: bool, color: Any, edge: Any, routes: Any, size: Any, prefix: Any
    ) -> PortHandle:
        outer, inner = 1 << SIDE_OF_EDGE[expect(call, "the edge", edge, Edge)], switch_of(call, routes)
        given, implied = ("output", "input") if is_input else ("input", "output")
        if any(each.rx if is_input else each.tx for each in inner):
            raise CallError(f"{call}: the edge is the port's {implied}, so give its routes only set_{given}.")
        switch = tuple(Position(outer, each.tx) if is_input else Position(each.rx, outer) for each in inner)
        size, use = integer(call, "data_size", size, 0), self._use(call, color)
        name = "_".join(filter(None, (expect(call, "the prefix", prefix, str), self.name, use.name)))
        if name in self.ports:
            raise CallError(f"{call}: there is a port {name!r} already. Give this one a prefix.")
        self.ports[name] = PortHandle(name, self, use, edge, is_input, size, switch)
        return self.ports[name]


def _cell(x: int, y: int) -> Window:
    return slice(y, y + 1), slice(x, x + 1)


def _merged(pe: Point, earlier: PortHandle, switch: Switch, port: PortHandle) -> Switch:
    """Two ports of one colour may share a router if they agree on where its wavelets come from."""
    if [each.rx for each in switch] != [each.rx for each in port.switch]:
        raise CallError(
            f"compile: the ports {earlier.name!r} and {port.name!r} give one colour different inputs on PE {pe}. "
            "Use two colours."
        )
    return tuple(Position(one.rx, one.tx | other.tx) for one, other in zip(switch, port.switch, strict=True))
