"""Where the cycles went: what to record, and what all tiles have recorded."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.csl.architecture import COLORS, MICROTHREADS, SIDES
from mpiwse.csl.core.state import NEVER, NOBODY, Event
from mpiwse.csl.core.watching import TASK, USES, Span
from mpiwse.csl.device.tile import LoadedTile
from mpiwse.fabric.world import World
from mpiwse.native.records import dtype_of


@dataclass(frozen=True)
class Interest:
    """A colour filter applies to links, and to the spans of operations that use the fabric."""

    # Left, top, right and bottom, all included.
    corners: tuple[int, int, int, int] | None = None
    colors: tuple[int, ...] | None = None
    cycles: tuple[float, float] = (0.0, NEVER)
    # On each rank. Spans past this many are counted, and lost.
    most_events: int = 0


@dataclass
class Recording:
    # [site, `watching.Use`], summed over PEs.
    lines: NDArray[np.float64]
    # [y, x]: cycles of work; and [y, x, side]: wavelets that each router sent on.
    work: NDArray[np.float64]
    links: NDArray[np.int64]
    # Of `state.Event`, by start and then by PE. What had not ended has NEVER as its end.
    events: NDArray[Any]
    lost_events: int


class Recorder:
    def __init__(self, tile: LoadedTile, interest: Interest) -> None:
        self._tile, program, watch = tile, tile.program, tile.state["watch"]
        self._arrays: dict[str, NDArray[Any]] = {
            "lines": np.zeros((len(program.sites), USES)),
            "work": np.zeros(tile.count),
            "links": np.zeros((tile.count, len(SIDES)), np.int64),
            "began": np.full((tile.count, TASK + 1), NEVER),
            "events": np.zeros(interest.most_events, dtype_of(Event)),
        }
        for name, array in self._arrays.items():
            watch[name] = array.ctypes.data
        corners = interest.corners or (0, 0, program.width - 1, program.height - 1)
        watch["left"], watch["top"], watch["right"], watch["bottom"] = corners
        watch["colors"] = sum(1 << color for color in set(interest.colors or range(COLORS)))
        watch["start"], watch["end"] = interest.cycles
        watch["is_on"], watch["most_events"] = 1, interest.most_events

    def _unfinished(self) -> NDArray[Any]:
        """The tasks and microthreads that are still under way, as they are in a program that has stalled."""
        tile, began = self._tile, self._arrays["began"]
        in_use = tile.cores["busy"][:, None] >> np.arange(TASK + 1) & 1
        in_use[:, 0], in_use[:, TASK] = 0, tile.cores["pc"] > 0
        lanes, slots = np.nonzero(in_use * (began < tile.state["watch"]["end"]))
        cores, threads, is_task = tile.cores[lanes], tile.threads[slots % (MICROTHREADS + 1), lanes], slots == TASK
        events = np.zeros(len(lanes), dtype_of(Event))
        events["start"], events["end"], events["color"] = began[lanes, slots], NEVER, NOBODY
        events["pe"] = cores["y"].astype(np.int32) * tile.program.width + cores["x"]
        events["kind"] = np.where(is_task, Span.TASK, Span.MICROTHREAD)
        events["number"] = np.where(is_task, cores["task"], threads["microthread"])
        events["site"], events["count"] = np.where(is_task, -1, threads["site"]), threads["done"] * ~is_task
        return events[: len(self._arrays["events"])]

    def collect(self, world: World) -> Recording | None:
        """Rank 0 gets it."""
        tile, arrays, watch = self._tile, self._arrays, self._tile.state["watch"]
        events = np.concatenate([arrays["events"][: watch["event_count"]], self._unfinished()])
        mine = tile.bounds, arrays["lines"], arrays["work"], arrays["links"], events, int(watch["lost_events"])
        parts = world.gather_first(mine)
        if not parts:
            return None
        shape = tile.program.height, tile.program.width
        work, links = np.zeros(shape), np.zeros((*shape, len(SIDES)), np.int64)
        for bounds, _, own_work, own_links, _, _ in parts:
            work[bounds.window] = own_work.reshape(bounds.height, bounds.width)
            links[bounds.window] = own_links.reshape(bounds.height, bounds.width, len(SIDES))
        events = np.concatenate([part[4] for part in parts])
        events = events[np.lexsort((events["pe"], events["start"]))]
        return Recording(
            np.sum([part[1] for part in parts], axis=0), work, links, events, sum(part[5] for part in parts)
        )
