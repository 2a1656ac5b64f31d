"""The arrays of one rank's tile, loaded with a program. Each has a lane for every PE, row by row."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpiwse.csl.architecture import ARCHITECTURES, SIDES
from mpiwse.csl.core.bursts import HEAP_MARGIN_BLOCKS
from mpiwse.csl.core.engine import engine
from mpiwse.csl.core.state import BLOCK_BYTES, NEVER, NOBODY, UNLIMITED, Burst, Core, Queue, Route, Tile, Variant
from mpiwse.csl.device import costs
from mpiwse.csl.isa import Format
from mpiwse.csl.program import Program
from mpiwse.fabric.host import available_memory
from mpiwse.fabric.tiling import Tiling
from mpiwse.machine import Machine
from mpiwse.native.records import dtype_of

NO_OVERRUN = np.iinfo(np.int64).max
_FIRST_RANDOM_STATE = 0xDEADBEEF
# The heap is only reserved: its pages cost nothing until wavelets fill them.
_HEAP_BYTES, _HEAP_BYTES_PER_PE, _MOST_HEAP_BYTES = 1 << 30, 1 << 18, 1 << 36


class Port(NamedTuple):
    """A side of a PE's router that leads to the host."""

    x: int
    y: int
    color: int
    side: str


class Bounds(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @staticmethod
    def of_rank(tiling: Tiling, rank: int) -> "Bounds":
        """An idle rank has no PEs."""
        place = tiling.place_of(rank)
        (left, right), (top, bottom) = (tiling.span(axis, place[axis]) if place else (0, 0) for axis in range(2))
        return Bounds(left, top, right - left, bottom - top)

    @property
    def window(self) -> tuple[slice, slice]:
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)


def bytes_needed(program: Program, bounds: Bounds) -> int:
    each = dtype_of(Core).itemsize + len(program.colors) * dtype_of(Route).itemsize
    sizes = np.array([len(image.memory) + each for image in program.images])
    return int(sizes[program.image_of[bounds.window]].sum())


def _reserve(size: int) -> mmap.mmap:
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0)
    while size > 4 * HEAP_MARGIN_BLOCKS * BLOCK_BYTES:
        with suppress(OSError):
            return mmap.mmap(-1, size, flags)
        size //= 2
    return mmap.mmap(-1, size, flags)


class LoadedTile:
    def __init__(self, program: Program, bounds: Bounds, machine: Machine, is_elastic: bool) -> None:
        self.program, self.bounds, self.count = program, bounds, bounds.width * bounds.height
        self._kept: list[Any] = []
        self._header = np.zeros(1, dtype_of(Tile))
        self.state: Any = self._header[0]
        self.address: int = self._header.ctypes.data
        self.cores = np.zeros(self.count, dtype_of(Core))
        self.routes = np.zeros((self.count, len(program.colors)), dtype_of(Route))
        self.image_of = program.image_of[bounds.window].ravel()
        # By image: the memory and the registers of its PEs here. `row_of` is each PE's row in them.
        self.memories: dict[int, NDArray[np.uint8]] = {}
        self.registers: dict[int, NDArray[np.int64]] = {}
        self.row_of = np.zeros(self.count, np.intp)
        self.overruns = np.full(len(program.sites) + 1, NO_OVERRUN)

        costs.configure(self.state, ARCHITECTURES[program.options.arch], machine, is_elastic)
        self._lay_out_tile()
        self._lay_out_cores()
        for number, lanes in self.by_image(np.arange(self.count)):
            self._load_image(number, lanes)
        engine().boot(self.address)

    def _keep(self, array: NDArray[Any]) -> int:
        """Its address, which is good for as long as the tile is."""
        self._kept.append(np.ascontiguousarray(array))
        return int(self._kept[-1].ctypes.data)

    def by_image(self, lanes: NDArray[np.intp]) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """Each image among these lanes, with the places in `lanes` that have it."""
        images = self.image_of[lanes]
        order = np.argsort(images, kind="stable")
        numbers, starts = np.unique(images[order], return_index=True)
        yield from zip(numbers.tolist(), np.split(order, starts[1:]), strict=False)

    def _lay_out_tile(self) -> None:
        state, program = self.state, self.program
        state["x"], state["y"], state["width"], state["height"] = self.bounds
        state["whole_width"], state["whole_height"] = program.width, program.height
        state["is_wse3"], state["half_format"] = program.options.arch == "wse3", Format[program.options.fp16.upper()]
        state["slots"], state["slot_count"] = NOBODY, len(program.colors)
        state["slots"][program.colors] = range(len(program.colors))
        state["cores"], state["overruns"] = self.cores.ctypes.data, self.overruns.ctypes.data
        for name, kind in (("agenda", np.int32), ("upcoming", np.int32), ("listed", np.int64)):
            state[name] = self._keep(np.zeros(self.count, kind))
        state["wake_at"], state["earliest"] = self._keep(np.full(self.count, NEVER)), NEVER
        state["mail"] = self._keep(np.zeros(2 * self.count, dtype_of(Queue)))
        size = min(_HEAP_BYTES + _HEAP_BYTES_PER_PE * self.count, available_memory() // 2, _MOST_HEAP_BYTES)
        heap = _reserve(size)
        self.bursts = np.frombuffer(heap, dtype_of(Burst), len(heap) // BLOCK_BYTES)
        state["heap"], state["heap_blocks"], state["heap_top"] = self.bursts.ctypes.data, len(self.bursts), 1

    def _lay_out_cores(self) -> None:
        cores, routes, bounds, lanes = self.cores, self.routes, self.bounds, np.arange(self.count)
        cores["x"], cores["y"] = bounds.x + lanes % max(bounds.width, 1), bounds.y + lanes // max(bounds.width, 1)
        cores["routes"] = routes.ctypes.data + lanes * routes.itemsize * routes.shape[1]
        cores["input_color"] = cores["output_color"] = routes["input_queue"] = NOBODY
        cores["random"] = _FIRST_RANDOM_STATE
        for slot, rows in enumerate(self.program.setup_of):
            routes["setup"][:, slot] = self.program.setups[rows[bounds.window].ravel()]
        routes["has_filter"] = routes["setup"]["filter"] != 0

    def _load_image(self, number: int, lanes: NDArray[np.intp]) -> None:
        image, cores, rows = self.program.images[number], self.cores, np.arange(len(lanes))
        memory = self.memories[number] = np.zeros((len(lanes), image.memory_bytes), np.uint8)
        registers = self.registers[number] = np.zeros((len(lanes), image.registers + 16), np.int64)
        if len(image.lane_registers):
            pes = cores["y"][lanes].astype(np.intp) * self.program.width + cores["x"][lanes]
            registers[:, image.lane_registers] = image.lane_values[
                np.searchsorted(np.flatnonzero(self.program.image_of == number), pes)
            ]
        variant = np.zeros(1, dtype_of(Variant))
        for name in ("code", "constants", "functions", "shapes"):
            variant[name] = self._keep(getattr(image, name))
        for name in ("bindings", "memory_bytes", "statics", "registers", "scratch", "boot"):
            variant[name] = getattr(image, name)
        variant["function_count"], variant["shape_count"] = len(image.functions), len(image.shapes)
        variant["initial_memory"], variant["data_bytes"] = self._keep(image.memory), len(image.memory)
        self.row_of[lanes], cores["variant"][lanes] = rows, self._keep(variant)
        cores["memory"][lanes] = memory.ctypes.data + rows * image.memory_bytes
        cores["registers"][lanes] = registers.ctypes.data + rows * registers.shape[1] * 8
        cores["blocked"][lanes], cores["rotations"][lanes] = (
            image.bindings["first_blocked"],
            image.bindings["rotation_start"],
        )

    def open_ports(self, ports: Sequence[Port], field: str) -> None:
        """`field` is from_host or to_host."""
        for port in ports:
            x, y = port.x - self.bounds.x, port.y - self.bounds.y
            if 0 <= x < self.bounds.width and 0 <= y < self.bounds.height:
                route = self.routes[y * self.bounds.width + x, self.program.colors.index(port.color)]
                route["setup"][field] |= 1 << SIDES.index(port.side)
                route["wanted"] = max(route["wanted"], UNLIMITED // 2 * (field == "to_host"))

    def queued(self, queue: Any) -> Iterator[Any]:
        """The bursts in a queue."""
        handle = queue["head"]
        while handle:
            yield self.bursts[handle]
            handle = self.bursts[handle]["next"]
