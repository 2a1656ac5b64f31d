"""Lays Devito's functions out as fields: one for each time level that a step uses.

Positions are Devito's own until `settle` has moved the lowest cell in use, which may be in a halo, to 0.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpiwse.common.box import Box, Triple, hull, triple
from mpiwse.devito.arguments import Arguments, Clock
from mpiwse.devito.equations import Equation
from mpiwse.devito.job import Move, Window
from mpiwse.devito.refusal import Unmappable
from mpiwse.stencil.expr import DType
from mpiwse.stencil.ir import Field

_MOST_LEVELS = 64


class Placing(NamedTuple):
    """Index i along a dimension of a function is the position `stride * i - shift` on `axis`."""

    axis: int
    stride: int
    shift: int


@dataclass(eq=False)
class Level:
    """What becomes one field."""

    name: str
    series: "Series"
    # For a function with a history: the steps in which this level is used.
    active: Any = False
    written: bool = False


@dataclass(eq=False)
class Series:
    """The time levels of a function, or of one slice of it. A temporary has no array."""

    name: str
    dtype: DType
    axes: tuple[int, ...]
    array: NDArray[Any] | None = None
    # By the number of the function's dimension.
    placings: Mapping[int, Placing] = field(default_factory=dict)
    fixed: Mapping[int, int] = field(default_factory=dict)
    # The number of buffers that time goes round, or 0.
    cycle: int = 0
    # By the offset from `time` if the index is such, by the index if it is not, and by None if there is no time.
    levels: dict[Any, Level] = field(default_factory=dict)
    box: Box = field(default_factory=lambda: hull([]))

    @property
    def written(self) -> bool:
        return any(level.written for level in self.levels.values())

    def cover(self, cells: Sequence[NDArray[Any]]) -> None:
        self.box = hull([self.box, Box.of_spans((int(along.min()), int(along.max()) + 1) for along in cells)])


class Storage:
    def __init__(self, grid: Any, arguments: Arguments, clock: Clock) -> None:
        self.arguments, self.clock = arguments, clock
        self._axes = {dimension.root: axis for axis, dimension in enumerate(grid.dimensions)}
        self.rank = len(self._axes)
        self._series: dict[Any, Series] = {}
        self._names: set[str] = set()
        self._lows: list[list[int]] = [[], [], []]
        self.origin: Triple = (0, 0, 0)
        self.fields: dict[str, Field] = {}
        self.rotations: list[tuple[str, ...]] = []
        self.loads: list[Move] = []
        self.stores: list[Move] = []
        self.snapshots: set[str] = set()
        self.buffer_names: dict[str, str] = {}

    @property
    def has_history(self) -> bool:
        return any(not series.cycle and None not in series.levels for series in self._series.values())

    def axis_of(self, dimension: Any) -> int | None:
        return self._axes.get(dimension.root)

    def is_spatial(self, function: Any) -> bool:
        return any(self.axis_of(dimension) is not None for dimension in function.dimensions)

    def fresh_name(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._names:
            name = f"{wanted}_{(number := number + 1)}"
        self._names.add(name)
        return name

    def temporary(self, name: str, dtype: DType, axes: Iterable[int]) -> Level:
        series = Series(self.fresh_name(name), dtype, tuple(sorted(axes)))
        series.levels[None] = Level(series.name, series, written=True)
        self._series[series] = series
        return series.levels[None]

    def scalar(self, name: str, array: NDArray[Any]) -> Level:
        """A symbol whose value the host keeps, in an array of no axes."""
        if name not in self._series:
            self._series[name] = Series(name, array.dtype, (), array)
        return self._level(self._series[name], None)

    def include(self, box: Box, axes: Iterable[int]) -> None:
        """Has the grid reach down to these positions, though no field may."""
        for axis in axes:
            self._lows[axis].append(box.lo[axis])

    def require_apart(self, receivers: Iterable[NDArray[Any]]) -> None:
        """Samples reach the script's arrays only after the last step."""
        for array, series in product(receivers, self._series.values()):
            if series.array is not None and np.may_share_memory(array, series.array):
                raise Unmappable(f"{series.name} takes samples, and is also used by an equation over the grid")

    def level(self, access: Any, equation: Equation) -> Level:
        function = access.function
        fixed, key, cycle, in_time = {}, None, 0, False
        for number, (dimension, index) in enumerate(zip(function.dimensions, access.indices, strict=True)):
            loops = [symbol for symbol in index.free_symbols if getattr(symbol, "is_Dimension", False)]
            if self.axis_of(dimension) is not None:
                continue
            if not loops:
                fixed[number] = int(self.arguments.on_host(index, lambda _: None))
            elif in_time or len(loops) > 1 or not self.clock.is_time(loops[0].root):
                raise equation.refusal(f"loops over {dimension} of {function.name}, which is no axis of the grid")
            else:
                offset, in_time = index - loops[0], True
                key = int(offset) if offset.is_Integer else index
                if loops[0].is_Stepping:
                    if not offset.is_Integer or min(self.clock.times[0], self.clock.times[-1]) < 0:
                        raise equation.refusal(f"indexes the time buffers of {function.name} by {index}, or below 0")
                    cycle = function.shape_allocated[number]
                    key %= cycle
        identity = function.name, tuple(fixed.items()), cycle
        if identity not in self._series:
            self._series[identity] = self._new_series(function, fixed, cycle)
        series = self._series[identity]
        level = self._level(series, key)
        if in_time and not cycle:
            level.active |= self.clock.passing(equation.guards)
        return level

    def _new_series(self, function: Any, fixed: Mapping[int, int], cycle: int) -> Series:
        array, placings = self.arguments.array(function), {}
        for number, dimension in enumerate(function.dimensions):
            if (axis := self.axis_of(dimension)) is not None:
                stride = 1
                if dimension.is_Conditional and dimension.factor is not None:
                    stride = int(self.arguments.on_host(dimension.symbolic_factor, lambda _: None))
                start = self.arguments.span(dimension).start if dimension.is_Sub else 0
                placings[number] = Placing(axis, stride, stride * function._size_nodomain[number].left - start)
        axes = tuple(placing.axis for placing in placings.values())
        if len(set(axes)) < len(axes):
            raise Unmappable(f"{function.name} has an axis of the grid twice")
        if any(not 0 <= index < array.shape[number] for number, index in fixed.items()):
            raise Unmappable(f"it reaches outside the array of {function.name}")
        name = "_".join([function.name, *map(str, fixed.values())])
        return Series(name, array.dtype, axes, array, placings, fixed, cycle)

    def _level(self, series: Series, key: Any) -> Level:
        if key not in series.levels:
            suffix = f"_t{key}".replace("-", "m") if isinstance(key, int) else ""
            series.levels[key] = Level(self.fresh_name(series.name + suffix), series)
        return series.levels[key]

    def settle(self) -> None:
        """Once every access is known: makes the fields, their rotations and their moves."""
        everything = list(self._series.values())
        _check_aliases(everything)
        everything = [series for series in everything if not series.box.empty]
        for series in everything:
            self.include(series.box, series.axes)
        self.origin = triple(min(along, default=0) for along in self._lows)
        for series in everything:
            if series.cycle:
                self._lay_out_cycle(series)
            elif None in series.levels:
                if series.array is not None:
                    self._move(series.levels[None], 0, None, len(self.clock), None)
            elif all(isinstance(key, int) and level.active.all() for key, level in series.levels.items()):
                self._lay_out_history(series)
            else:
                self._lay_out_snapshots(series)
            box = self.on_grid(series.box, series.axes)
            for level in series.levels.values():
                self.fields[level.name] = Field(level.name, series.dtype, box, series.axes, series.array is None)

    def on_grid(self, box: Box, axes: Iterable[int]) -> Box:
        for axis in axes:
            box = box.with_span(axis, box.lo[axis] - self.origin[axis], box.hi[axis] - self.origin[axis])
        return box

    def _rotate(self, series: Series, offsets: range) -> dict[int, Level]:
        """From the level that time leaves behind, to the one that it reaches."""
        if len(offsets) > _MOST_LEVELS:
            raise Unmappable(f"a step spans {len(offsets):,} time levels of {series.name}; the limit is {_MOST_LEVELS}")
        levels = {offset: self._level(series, offset) for offset in offsets[:: self.clock.direction]}
        if len(levels) > 1:
            self.rotations.append(tuple(level.name for level in levels.values()))
        return levels

    def _lay_out_cycle(self, series: Series) -> None:
        times = self.clock.times
        for offset, level in self._rotate(series, range(series.cycle)).items():
            first, last = ((time + offset) % series.cycle for time in (times.start, times[-1] + times.step))
            self._move(level, 0, first, len(times), last)
            self.buffer_names[level.name] = series.levels[first].name

    def _lay_out_history(self, series: Series) -> None:
        """The PEs hold a sliding window. After each step the oldest level leaves, and its buffer takes the next."""
        times = self.clock.times
        levels = self._rotate(series, range(min(series.levels), max(series.levels) + 1))
        (oldest, *_), (*others, newest) = levels, levels
        for offset in others:
            self._move(levels[offset], 0, times[0] + offset, len(times), times[-1] + times.step + offset)
        for step, time in enumerate(times):
            self._move(levels[newest], step, time + newest, step + 1, time + oldest)

    def _lay_out_snapshots(self, series: Series) -> None:
        used: set[tuple[int, int]] = set()
        for key, level in series.levels.items():
            slots = self.clock.all_times + key if isinstance(key, int) else self.clock.by_step(key)
            held = None
            for step in np.flatnonzero(level.active).tolist():
                slot = int(slots[step])
                if series.written and (step, slot) in used:
                    raise Unmappable(f"two indices of {series.name} meet at time {self.clock.times[step]}")
                used.add((step, slot))
                if series.written or slot != held:
                    self.loads.append(Move(step, level.name, _window(series, slot)))
                if level.written:
                    self.stores.append(Move(step + 1, level.name, _window(series, slot)))
                held = slot
            if level.written:
                self.snapshots.add(level.name)

    def _move(self, level: Level, arrives: int, source: int | None, leaves: int, target: int | None) -> None:
        self.loads.append(Move(arrives, level.name, _window(level.series, source)))
        if level.series.written:
            self.stores.append(Move(leaves, level.name, _window(level.series, target)))


def _window(series: Series, slot: int | None) -> Window:
    assert series.array is not None
    where: list[Any] = []
    picks = []
    for number, size in enumerate(series.array.shape):
        if number in series.placings:
            axis, stride, shift = series.placings[number]
            lo, hi = (end + shift for end in series.box.spans[axis])
            first, end = -(-lo // stride), -(-hi // stride)
            where.append(slice(first, end))
            picks.append(slice(first * stride - lo, None, stride))
        else:
            index = series.fixed.get(number, slot)
            assert index is not None
            first, end = index, index + 1
            where.append(index)
        if first < 0 or end > size:
            raise Unmappable(f"it reaches outside the array of {series.name}, halo included")
    is_subsampled = any(placing.stride > 1 for placing in series.placings.values())
    return Window(series.array[(*where, ...)], tuple(picks) if is_subsampled else None)


def _check_aliases(everything: Sequence[Series]) -> None:
    for a, b in combinations(everything, 2):
        if a.array is None or b.array is None or not (a.written or b.written):
            continue
        apart = a.array is b.array and any(b.fixed.get(number, index) != index for number, index in a.fixed.items())
        if np.may_share_memory(a.array, b.array) and not apart:
            raise Unmappable(f"{a.name} and {b.name} reach the same memory in different ways, and one is written")
