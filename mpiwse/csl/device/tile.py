"""The arrays of one rank's tile, loaded with a program. Each has a lane for every PE, row by row."""

import math
import mmap
import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpiwse.csl.architecture import MICROTHREADS, QUEUES, SIDES
from mpiwse.csl.core.bursts import HEAP_MARGIN_BLOCKS
from mpiwse.csl.core.critical_path import running_sums
from mpiwse.csl.core.engine import engine
from mpiwse.csl.core.state import (
    BLOCK_BYTES,
    CORES_IN_CACHE,
    LINE_BYTES,
    NEVER,
    NOBODY,
    OWN_SETUP,
    UNLIMITED,
    Agenda,
    Burst,
    Core,
    CoreExtra,
    Flow,
    Gate,
    Mailbox,
    Route,
    RouteExtra,
    Thread,
    Tile,
    Variant,
)
from mpiwse.csl.device import costs
from mpiwse.csl.device.checks import LoadedChecks, shadow_bytes
from mpiwse.csl.device.tile_program import TileProgram
from mpiwse.csl.isa import Format
from mpiwse.csl.pricing.banks import bank_shifts
from mpiwse.csl.pricing.prices import priced
from mpiwse.csl.program import Image
from mpiwse.fabric.host import available_memory
from mpiwse.machine import Machine
from mpiwse.native.records import dtype_of

_WORKING_BYTES_PER_PE = 640
# The heap is only reserved: its pages cost nothing until wavelets fill them.
_HEAP_BYTES, _HEAP_BYTES_PER_PE, _MOST_HEAP_BYTES = 1 << 30, 1 << 18, 1 << 36


class Port(NamedTuple):
    """A side of a PE's router that leads to the host."""

    x: int
    y: int
    color: int
    side: str


def bytes_needed(program: TileProgram) -> int:
    """With a few operations and bursts under way on each PE. Data that is copied while in flight is not foreseen."""
    each = dtype_of(Core).itemsize + _WORKING_BYTES_PER_PE + shadow_bytes(program)
    each += len(program.colors) * (dtype_of(Route).itemsize + dtype_of(Flow).itemsize)
    sizes = np.array([image.memory_bytes + 8 * image.registers + each for image in program.images], np.int64)
    return int(np.bincount(program.image_of, minlength=len(sizes)) @ sizes)


def _task_places(image: Image) -> NDArray[np.intp]:
    is_bound = image.bindings["tasks"] > 0
    return np.where(is_bound, np.cumsum(is_bound), 0)


def _in_lines(shape: tuple[int, ...], record: Any) -> NDArray[Any]:
    """Zeros that start at a cache line, so that a record of that size fills one and does not span two."""
    size = math.prod(shape) * dtype_of(record).itemsize
    raw = np.zeros(size + LINE_BYTES, np.uint8)
    return raw[-raw.ctypes.data % LINE_BYTES :][:size].view(dtype_of(record)).reshape(shape)


def _reserve(size: int) -> mmap.mmap:
    # Python names the flag only from 3.13. Without it, the heaps of many loads count as memory, and a fork fails.
    is_known = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000 if is_known else 0)
    while size > 4 * HEAP_MARGIN_BLOCKS * BLOCK_BYTES:
        with suppress(OSError):
            return mmap.mmap(-1, size, flags)
        size //= 2
    return mmap.mmap(-1, size, flags)


class LoadedTile:
    def __init__(self, program: TileProgram, machine: Machine, queues: str, checks: str, ranks_here: int) -> None:
        # These go into the PEs' records, and a second copy would take a hundred bytes or more for each.
        self.program = replace(program, lane_values=[], setup_of=np.empty(0, np.uint8))
        self.bounds, self.count = program.bounds, len(program.image_of)
        self._kept: list[Any] = []
        self._header = np.zeros(1, dtype_of(Tile))
        self.state: Any = self._header[0]
        self.address: int = self._header.ctypes.data
        self.cores = np.zeros(self.count, dtype_of(Core))
        self.core_extras = np.zeros(self.count, dtype_of(CoreExtra))
        self.routes = _in_lines((self.count, len(program.colors)), Route)
        self.extras = np.zeros(self.routes.shape, dtype_of(RouteExtra))
        self.flows, self.gates = _in_lines(self.routes.shape, Flow), np.zeros(self.routes.shape, dtype_of(Gate))
        # By slot, and then by lane.
        self.threads = _in_lines((MICROTHREADS + 1, self.count), Thread)
        self.output_room_at = np.zeros((self.count, QUEUES))
        self.agendas = np.zeros(-(-self.count // 64), dtype_of(Agenda))
        self.wake_at = np.full(self.count, NEVER)
        # By lane, and then by the parity of the round in which it was sent.
        self.mail = np.zeros((self.count, 2), dtype_of(Mailbox))
        self.image_of = program.image_of
        # By image: the memory, registers and tasks' times of its PEs here. `row_of` is each PE's row in them.
        self.memories: dict[int, NDArray[np.uint8]] = {}
        self.registers: dict[int, NDArray[np.int64]] = {}
        self.ready_at: dict[int, NDArray[np.float64]] = {}
        self.variants = np.zeros(len(program.images), dtype_of(Variant))
        self.row_of = np.zeros(self.count, np.int32)
        self.checks = LoadedChecks(self.program, self.count, checks, self.state["checks"])

        costs.configure(self.state, machine, Format[program.options.fp16.upper()], queues)
        self._lay_out_tile(ranks_here)
        self._lay_out_cores(program.setup_of)
        for number, lanes in self.by_image(np.arange(self.count)):
            self._load_image(number, lanes, program.lane_values[number], machine)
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

    def _lay_out_tile(self, ranks_here: int) -> None:
        state, program = self.state, self.program
        state["x"], state["y"], state["width"], state["height"] = self.bounds
        state["whole_width"], state["whole_height"] = program.width, program.height
        state["slots"], state["slot_count"] = NOBODY, len(program.colors)
        state["slots"][program.colors] = range(len(program.colors))
        for name in (
            "cores",
            "core_extras",
            "routes",
            "extras",
            "flows",
            "gates",
            "threads",
            "output_room_at",
            "agendas",
            "wake_at",
            "mail",
        ):
            state[name] = getattr(self, name).ctypes.data
        state["core_count"], state["earliest"], state["setups"] = self.count, NEVER, self._keep(program.setups)
        swapped = program.swapped_colors
        state["has_swaps"], state["ahead_colors"] = swapped, ~swapped if state["has_bursts"] else 0
        state["live"] = self._keep(np.zeros(-(-len(self.agendas) // 64), np.int64))
        size = min(
            _HEAP_BYTES + _HEAP_BYTES_PER_PE * self.count, available_memory() // (ranks_here + 1), _MOST_HEAP_BYTES
        )
        heap = _reserve(size)
        if self.count > CORES_IN_CACHE:
            with suppress(AttributeError, OSError):
                heap.madvise(mmap.MADV_HUGEPAGE)
        self.bursts = np.frombuffer(heap, dtype_of(Burst), len(heap) // BLOCK_BYTES)
        state["heap"], state["heap_blocks"], state["heap_top"] = self.bursts.ctypes.data, len(self.bursts), 1

    def _lay_out_cores(self, setup_of: NDArray[Any]) -> None:
        cores, routes, bounds, lanes = self.cores, self.routes, self.bounds, np.arange(self.count)
        cores["x"], cores["y"] = bounds.x + lanes % max(bounds.width, 1), bounds.y + lanes // max(bounds.width, 1)
        cores["routes"] = routes.ctypes.data + lanes * routes.itemsize * routes.shape[1]
        cores["input_color"] = cores["output_color"] = routes["input_queue"] = NOBODY
        cores["lane"] = lanes
        is_odd = np.resize((cores["x"] + cores["y"]) % 2 == 1, 64 * len(self.agendas))
        self.agendas["odd"] = np.packbits(is_odd, bitorder="little").view("<i8")
        routes["setup"] = setup_of.T
        routes["has_filter"] = (self.program.setups["filter"] != 0)[routes["setup"]]

    def _load_image(self, number: int, lanes: NDArray[np.intp], values: NDArray[np.int64], machine: Machine) -> None:
        image, cores, rows = self.program.images[number], self.cores, np.arange(len(lanes))
        variant = self.variants[number]
        for name in ("functions", "shapes"):
            variant[name] = self._keep(getattr(image, name))
        for name in ("bindings", "memory_bytes", "statics", "registers", "scratch", "boot"):
            variant[name] = getattr(image, name)
        cycles, kinds = priced(image, machine)
        variant["cycles"], variant["sums"] = self._keep(cycles), self._keep(running_sums(cycles, kinds))
        variant["bank_shifts"] = self._keep(bank_shifts(image))
        variant["function_count"], variant["shape_count"] = len(image.functions), len(image.shapes)
        variant["data_bytes"] = len(image.memory)
        variant["task_places"] = _task_places(image)
        self.row_of[lanes], cores["variant"][lanes] = rows, self.variants[number:].ctypes.data
        cores["blocked"][lanes] = image.bindings["first_blocked"]
        if image.bindings["rotation_start"].any():
            self.core_extras["rotations"][lanes] = image.bindings["rotation_start"]

        self.memories[number] = np.zeros((len(lanes), image.memory_bytes), np.uint8)
        self.registers[number] = np.zeros((len(lanes), image.registers), np.int64)
        self.ready_at[number] = np.zeros((len(lanes), int(variant["task_places"].max()) + 1))
        for name, arrays in (("memory", self.memories), ("registers", self.registers), ("ready_at", self.ready_at)):
            cores[name][lanes] = arrays[number].ctypes.data + rows * arrays[number][0].nbytes
        self.registers[number][:, image.lane_registers] = values.T
        self.checks.load_image(number, variant, lanes, self.registers[number])

    def holds(self, pes: Any) -> Any:
        """Whether each of these PEs, by its place in the whole rectangle, is in this tile."""
        return self.program.holds(pes)

    def setups(self, lanes: Any, slot: Any) -> NDArray[Any]:
        """A copy of how these routers treat a colour now."""
        rows = self.routes["setup"][lanes, slot]
        return np.asarray(np.where(rows == OWN_SETUP, self.extras["setup"][lanes, slot], self.program.setups[rows]))

    def lane_of(self, pe: int) -> int:
        return self.program.lane_of(pe)

    def backlog(self, lanes: Any, slot: int, side: int) -> Any:
        """The wavelets that real queues would hold at this side of these routers."""
        flows = self.flows[lanes, slot]
        return self.routes["waiting"]["count"][lanes, slot, side] + flows["owed"] * (flows["side"] == side)

    def open_ports(self, ports: Sequence[Port], field: str) -> None:
        """`field` is from_host or to_host."""
        for port in ports:
            x, y = port.x - self.bounds.x, port.y - self.bounds.y
            if 0 <= x < self.bounds.width and 0 <= y < self.bounds.height:
                place = y * self.bounds.width + x, self.program.colors.index(port.color)
                extra = self.extras[place]
                extra["setup"], self.routes["setup"][place] = self.setups(*place), OWN_SETUP
                extra["setup"][field] |= 1 << SIDES.index(port.side)
                extra["wanted"] = max(extra["wanted"], UNLIMITED // 2 if field == "to_host" else 0)

    def empty_queues(self) -> None:
        """Forgets every burst, and that any core is due."""
        for records in (self.routes["waiting"], self.routes["arrived"], self.mail, self.agendas[["mail", "waking"]]):
            records[...] = 0
        self.cores["loans"] = self.cores["lent_from"] = self.cores["lent_to"] = 0
        self.state["heap_top"], self.state["free"], self.state["printed"] = 1, 0, (0, 0)

    def queued(self, queue: Any) -> Iterator[Any]:
        """The bursts in a queue."""
        handle = queue["head"]
        while handle:
            yield self.bursts[handle]
            handle = self.bursts[handle]["next"]
