"""Where cores lie: groups, panels, broadcasts and counters. A core is its (x, y), or its number, row by row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from mpiwse.commands.device.broadcast import MOST_WINDOW
from mpiwse.commands.errors import BadCall, unknown_choice
from mpiwse.commands.program import MOST_COUNTERS
from mpiwse.commands.words import MASK, several, whole

XY = tuple[int, int]
BROADCAST_NONE = 0xFF
MOST_BROADCAST_CORES = 16
# NoC 0 has other tiles in columns 0, 8 and 9, and in rows 0 and 1.
_TENSIX_COLUMNS, _FIRST_ROW, _PANEL_GAP = (*range(1, 8), *range(10, 17)), 2, 3


class Nocs(NamedTuple):
    grid: XY
    noc_xy: dict[XY, XY]
    noc0: dict[XY, XY]
    words: tuple[int, ...]
    panels: list[XY]


class Counters(NamedTuple):
    workers: range
    counters: range
    counter_of: dict[int, int]
    serves: dict[int, list[int]]


class Broadcast(NamedTuple):
    cores: tuple[XY, ...]

    @property
    def sender(self) -> XY:
        return self.cores[0]


@dataclass(frozen=True)
class Group:
    first: int
    count: int

    def __post_init__(self) -> None:
        whole(self.first, "a group's first core")
        whole(self.count, "a group's count", 1)

    @property
    def indices(self) -> range:
        return range(self.first, self.first + self.count)

    def cores(self, grid: XY) -> list[XY]:
        whole(self.indices.stop, f"the end of a group on a grid of {grid}", 0, grid[0] * grid[1])
        return [(core % grid[0], core // grid[0]) for core in self.indices]

    def partition(self, items: range, index: int) -> range:
        return partition(items, index, self.count)


def core_order(grid: XY) -> list[XY]:
    return Group(0, grid[0] * grid[1]).cores(grid)


def partition(items: range, index: int, count: int) -> range:
    """As `km::partition`: the lowest ranks take the remainder."""
    index = whole(index, f"a rank of {count}", 0, whole(count, "a count of ranks", 1) - 1)
    start, stop = (rank * (len(items) // count) + min(rank, len(items) % count) for rank in (index, index + 1))
    return items[start:stop]


def split_range(total: int, cores: Sequence[Any]) -> dict[Any, XY]:
    parts = (partition(range(total), rank, len(cores)) for rank in range(whole(len(cores), "the number of cores", 1)))
    return {core: (part.start, len(part)) for core, part in zip(cores, parts, strict=True)}


def blackhole_noc0_x(harvest_mask: int) -> list[int]:
    return [x for bit, x in enumerate(_TENSIX_COLUMNS) if not harvest_mask & 1 << bit]


def panels(noc0_x: Sequence[int]) -> list[XY]:
    """The first and last of each run of columns that are neighbours on the NoC."""
    runs = [list(run) for _, run in groupby(range(len(noc0_x)), lambda column: noc0_x[column] - column)]
    return [(run[0], run[-1]) for run in runs]


def nocs_of(grid: XY, panel_width: int) -> Nocs:
    """A core's address is its own (x, y). On NoC 0, the last column of each panel is taken to be the harvested one."""
    cores, columns = core_order(grid), [1 + x + x // panel_width * _PANEL_GAP for x in range(grid[0])]
    noc0 = {(x, y): (columns[x], y + _FIRST_ROW) for x, y in cores}
    return Nocs(grid, {core: core for core in cores}, noc0, tuple(map(_word, cores)), panels(columns))


def counter_tiles(first: int, count: int, counter_count: int) -> Counters:
    counter_count = whole(counter_count, "counters", 1, MOST_COUNTERS)
    cores = Group(first, whole(count, f"a group with {counter_count} counter cores", counter_count + 1)).indices
    workers, counters = cores[:-counter_count], cores[-counter_count:]
    serves = {counter: list(workers[turn::counter_count]) for turn, counter in enumerate(counters)}
    return Counters(workers, counters, {core: tile for tile, some in serves.items() for core in some}, serves)


def broadcasts(
    grid: XY, grid_panels: Sequence[XY], rect: Any, along: str, noc: int, length: int | None = None
) -> list[Broadcast]:
    """One for each column of (x0, y0, columns, rows), or each row in a panel, cut into bands of `length` cores."""
    x0, y0, columns, rows = (whole(n, "a rectangle") for n in several(rect, "rect is (x0, y0, columns, rows)", 4))
    if not (0 < columns <= grid[0] - x0 and 0 < rows <= grid[1] - y0):
        raise BadCall(f"rectangle {rect} is not inside a grid of {grid}.")
    xs, ys = range(x0, x0 + columns), range(y0, y0 + rows)
    if along == "column":
        lines = [[(x, y) for y in ys] for x in xs]
    elif along == "row":
        lines = [[(x, y) for x in range(low, high + 1) if x in xs] for y in ys for low, high in grid_panels]
    else:
        raise unknown_choice("direction", along, ("row", "column"))
    band = max(columns, rows) if length is None else whole(length, "length", 1)
    lines = [line[start : start + band] for line in lines for start in range(0, len(line), band)]
    whole(max(map(len, lines)), "the number of cores in a broadcast", 1, MOST_BROADCAST_CORES)
    # NoC 1 runs the other way.
    direction = -1 if whole(noc, "noc", 0, 1) else 1
    return [Broadcast(tuple(line[::direction])) for line in lines]


def broadcast_rect(broadcast: Broadcast, noc0: Mapping[XY, XY], noc_xy: Mapping[XY, XY], noc: int) -> XY | None:
    """The addresses of the first and the last receiver."""
    (x, y), sign = noc0[broadcast.sender], -1 if noc else 1
    places, steps = [noc0[core] for core in broadcast.cores], range(0, sign * len(broadcast.cores), sign)
    if places not in ([(x + step, y) for step in steps], [(x, y + step) for step in steps]):
        raise BadCall(f"the cores {broadcast.cores} do not follow each other on NoC {noc}.")
    return (_word(noc_xy[broadcast.cores[1]]), _word(noc_xy[broadcast.cores[-1]])) if len(places) > 1 else None


def broadcast_args(
    grid: XY,
    grid_panels: Sequence[XY],
    group: Group,
    rect: Any,
    along: str,
    noc: int,
    noc0: Mapping[XY, XY],
    noc_xy: Mapping[XY, XY],
    buffer: Any,
    length: int | None = None,
) -> dict[int, dict[str, int]]:
    """For each core of the group, the fields of `km::BroadcastArgs` by name."""
    number, cb, window, pages = several(buffer, "buffer is (broadcast, buffer index, window, pages)", 4)
    if window or pages:
        whole(window, "a broadcast's window", 1, MOST_WINDOW)
        whole(pages, "the pages of a broadcast's block", 1)
    shared = {"broadcast": number, "group": _word((group.first, group.count)), "rank": BROADCAST_NONE}
    shared |= dict.fromkeys(("receivers", "sender", "mc_start", "mc_end", "fed", "from"), 0)
    shared |= {"noc": noc, "cb": cb, "window": window, "pages": pages, "next": MASK}
    words = {core: dict(shared) for core in group.indices}
    for line in broadcasts(grid, grid_panels, rect, along, noc, length):
        cores = [y * grid[0] + x for x, y in line.cores]
        start, end = broadcast_rect(line, noc0, noc_xy, noc) or (0, 0)
        for rank, core in enumerate(cores):
            if core not in words:
                raise BadCall(f"core {core} of rectangle {rect} is not in {group}.")
            words[core].update(rank=rank, receivers=len(cores) - 1, sender=cores[0])
            words[core].update(mc_start=start, mc_end=end)
    return words


def _word(halves: XY) -> int:
    return halves[0] | halves[1] << 16
