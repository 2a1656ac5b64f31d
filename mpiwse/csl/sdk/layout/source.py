"""Writes a settled layout as CSL. Its length follows the variety among the PEs, and not their number."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.csl.sdk.layout.regions import Canvas, CodeRegion, ColorUse, Window
from mpiwse.csl.sdk.layout.routes import Switch, words_of_switch
from mpiwse.csl.sdk.layout.wiring import Wiring

Grid = NDArray[np.integer[Any]]

# Beyond this many rectangles of like PEs, their values come from tables.
_MOST_RECTANGLES = 16
_ABSENT = -1


def layout_source(regions: Sequence[CodeRegion], files: Sequence[str], wiring: Wiring) -> str:
    """`files` are the regions' sources, as the layout file is to name them."""
    writer, is_idle = _Writer(), np.ones(wiring.size[::-1], np.int8)
    for region, file in zip(regions, files, strict=True):
        writer.region(region, file, wiring.numbers)
        is_idle[region.window] = 0
    writer.lines.append("// PEs of no region")
    writer.for_each(is_idle, {}, (0, 0), lambda *_: '@set_tile_code(x, y, "<empty>");')
    for color, canvas in sorted(wiring.routers.items()):
        writer.routes(color, canvas)
    body = [f"@set_rectangle({wiring.size[0]}, {wiring.size[1]});", *writer.lines]
    return "\n".join(["// Written by SdkLayout.", *writer.tables, "layout {", *(f"  {line}" for line in body), "}\n"])


def rectangles(grid: Grid) -> Iterator[Window]:
    """Covers the cells that are not 0 with rectangles of one value each."""
    height, width = grid.shape
    growing: dict[tuple[int, int, int], int] = {}
    for y in [0, *(np.flatnonzero((grid[1:] != grid[:-1]).any(axis=1)) + 1).tolist(), height]:
        runs = []
        if y < height:
            cuts = [0, *(np.flatnonzero(np.diff(grid[y])) + 1).tolist(), width]
            runs = [(a, b, int(grid[y, a])) for a, b in pairwise(cuts) if grid[y, a]]
        earlier, growing = growing, {run: growing.get(run, y) for run in runs}
        yield from ((slice(top, y), slice(*run[:2])) for run, top in earlier.items() if run not in growing)


def _classes(grids: Sequence[NDArray[Any]], shape: tuple[int, ...]) -> Grid:
    """Numbers the PEs from 1, alike where all grids are."""
    classes: Grid = np.ones(shape, np.int64)
    for grid in grids:
        if grid.min() != grid.max():
            classes = np.unique((classes << 33) + grid, return_inverse=True)[1].reshape(shape) + 1
    return classes


def _parts(kinds: Grid, values: Sequence[Grid]) -> Iterator[tuple[Window, NDArray[np.bool_]]]:
    """Rectangles, each with a mask of its PEs of one kind. If few will do, they are whole, and alike in `values`."""
    for grid in (_classes([kinds, *values], kinds.shape) * (kinds != 0), kinds):
        windows = list(islice(rectangles(grid), _MOST_RECTANGLES + 1))
        if len(windows) <= _MOST_RECTANGLES:
            yield from ((window, kinds[window] != 0) for window in windows)
            return
    for kind in np.unique(kinds[kinds != 0]):
        ys, xs = np.nonzero(kinds == kind)
        window = slice(int(ys[0]), int(ys[-1]) + 1), slice(int(xs.min()), int(xs.max()) + 1)
        yield window, kinds[window] == kind


def _distinct_rows(grid: Grid) -> tuple[Grid, list[int]]:
    """Each row once, and each row's place among them."""
    places: dict[bytes, int] = {}
    order = [places.setdefault(row.tobytes(), len(places)) for row in grid]
    return grid[np.unique(order, return_index=True)[1]], order


class _Writer:
    def __init__(self) -> None:
        self.tables: list[str] = []
        self.lines: list[str] = []

    def region(self, region: CodeRegion, file: str, numbers: Mapping[ColorUse, int]) -> None:
        values = {}
        for name, canvas in region.params.items():
            table = [_ABSENT, *(numbers[each] if isinstance(each, ColorUse) else each for each in canvas.codes)]
            values[name] = np.array(table, np.int64)[canvas.grid]

        def statement(given: dict[str, str]) -> str:
            params = ", ".join(f".{name} = @__bits({value})" for name, value in given.items())
            return f"@set_tile_code(x, y, {json.dumps(file, ensure_ascii=False)}, .{{ {params} }});"

        self.lines.append(f"// Region {region.name!r}")
        kinds = _classes([grid != _ABSENT for grid in values.values()], (region.height, region.width))
        self.for_each(kinds, values, (region.x, region.y), statement)

    def routes(self, color: int, canvas: Canvas[Switch]) -> None:
        table = np.array([words_of_switch(switch) for switch in canvas.codes], np.int16)
        names = ("routes", "pos1", "pos2", "pos3")[: max(map(len, canvas.codes))]
        words = {name: np.append(np.int16(0), table[:, place])[canvas.grid] for place, name in enumerate(names)}

        def statement(given: dict[str, str]) -> str:
            positions = ", ".join(f".{name} = {given[name]}" for name in names[1:] if given[name] != "0")
            switches = f", .switches = .{{ {positions} }}" if positions else ""
            return f"@set_color_config(x, y, @get_color({color}), .{{ .routes = {given['routes']}{switches} }});"

        self.lines.append(f"// Colour {color}. Bits 0-4 are rx and 5-9 tx: WEST, EAST, SOUTH, NORTH, RAMP.")
        self.for_each(np.sign(canvas.grid), words, (0, 0), statement)

    def for_each(
        self,
        kinds: Grid,
        values: Mapping[str, Grid],
        origin: tuple[int, int],
        statement: Callable[[dict[str, str]], str],
    ) -> None:
        """A statement for each PE whose kind is not 0. PEs of one kind have the same `values` absent."""
        for (rows, columns), mask in _parts(kinds, list(values.values())):
            left, top = origin[0] + columns.start, origin[1] + rows.start
            bottom, right, given = top + mask.shape[0], left + mask.shape[1], {}
            for name, grid in values.items():
                if (first := grid[rows, columns].flat[mask.argmax()]) != _ABSENT:
                    given[name] = self._expression(np.where(mask, grid[rows, columns], first), left, top)
            text = statement(given)
            if not mask.all():
                text = f"if ({self._expression(mask.astype(np.int8), left, top)} == 1) {text}"
            loops = f"for (@range(i32, {top}, {bottom}, 1)) |y| {{ for (@range(i32, {left}, {right}, 1)) |x| {{"
            self.lines += [loops, f"  {text}", "} }"]

    def _expression(self, grid: Grid, left: int, top: int) -> str:
        rows, row_of = _distinct_rows(grid)
        columns, column_of = _distinct_rows(rows.T)
        if columns.size == 1:
            return str(int(grid[0, 0]))
        terms = []
        if len(columns) > 1:
            terms.append(f"{self._table([place * len(rows) for place in column_of])}[x - {left}]")
        if len(rows) > 1:
            terms.append(f"{self._table(row_of)}[y - {top}]")
        return f"{self._table(columns.ravel().tolist())}[{' + '.join(terms)}]"

    def _table(self, numbers: list[int]) -> str:
        name = f"table{len(self.tables)}"
        self.tables.append(f"const {name} = [{len(numbers)}]u32{{ {', '.join(map(str, numbers))} }};")
        return name
