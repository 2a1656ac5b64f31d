"""Reads and writes of DRAM, and writes to other cores' ports. The `Server` of the rank that holds a page does them."""

from typing import Any

import numpy as np

from mpiwse.commands.device.lanes import NEVER, Lanes, lane_shape
from mpiwse.commands.device.memory import Stored
from mpiwse.commands.device.server import CLEARED, COUNT, LANDED, PORTS, PORTS_TABLE, Request
from mpiwse.commands.device.tiles import by_home
from mpiwse.commands.errors import BadCall
from mpiwse.commands.formats import FORMATS, Array, narrow, numbers, widen
from mpiwse.commands.words import whole


def buffer_table(index: int) -> str:
    return f"buffer {index}"


def read(lanes: Lanes, address: Any, pages: Any, where: Any, buffer: int | None) -> Array:
    tensor, wanted, mask = _item(lanes, address, pages, where, buffer, "data")
    rows = read_rows(lanes, int(address), *_pages_and_cores(lanes, wanted, mask))
    if not mask.all():
        rows, chosen = np.zeros((mask.size, tensor.paging.page_bytes), np.uint8), rows
        rows[mask.ravel()] = chosen
    lanes.read_bytes += _charge(lanes, mask, tensor.paging.page_bytes, "core_read", "data")
    return widen(tensor.paging.values_of(rows)).reshape(*wanted.shape, *tensor.paging.page_shape)


def write(lanes: Lanes, address: Any, pages: Any, values: Any, where: Any, buffer: int | None) -> None:
    tensor, wanted, mask = _item(lanes, address, pages, where, buffer, "coutput")
    values, shape = numbers(values, "the values to write"), (*wanted.shape, *tensor.paging.page_shape)
    if values.ndim and (values := lanes.each(values, "the values to write")).shape != shape:
        needed = lane_shape(wanted, *tensor.paging.page_shape)
        raise BadCall(f"these pages of {tensor.table.name} take values of shape {needed}, not {lane_shape(values)}.")
    values = np.broadcast_to(values, shape)[mask]
    if buffer is not None:
        values = narrow(values, lanes.tile.buffer(buffer).format)
    rows = _as_rows(narrow(values, tensor.paging.dtype), tensor.paging.page_bytes)
    write_rows(lanes, int(address), *_pages_and_cores(lanes, wanted, mask), rows)
    lanes.written_bytes += _charge(lanes, mask, tensor.paging.page_bytes, "core_write", "coutput")


def read_rows(lanes: Lanes, address: int, pages: Array, cores: Array) -> Array:
    """One step. Gives the bytes of each page."""
    memory = lanes.tile.memory
    parts = dict(by_home(memory.dram_homes(pages)))
    answers: dict[int, Array] = lanes.steps.ask(
        {home: Request(address, pages[at], cores[at]) for home, at in parts.items()}
    )
    if len(parts) == 1:
        return answers.popitem()[1]
    rows = np.empty((len(pages), memory.tensors[address].paging.page_bytes), np.uint8)
    for home, at in parts.items():
        rows[at] = answers[home]
    return rows


def write_rows(lanes: Lanes, address: int, pages: Array, cores: Array, rows: Array) -> None:
    """One step."""
    parts = by_home(lanes.tile.memory.dram_homes(pages))
    lanes.steps.ask({home: Request(address, pages[at], cores[at], rows[at]) for home, at in parts})


def move_parts(
    lanes: Lanes, address: int, pages: Array, cores: Array, spans: Array, data: Array | None
) -> Array | None:
    """One step, for parts of pages. It writes `data`, which has their bytes one after another, or else gives those."""
    homes = lanes.tile.memory.dram_homes(pages)
    of_bytes = dict(by_home(homes.astype(np.int32).repeat(spans[:, 1])))
    requests = {
        home: Request(
            address, pages[at], cores[at], None if data is None else data[of_bytes.get(home, slice(0))], spans=spans[at]
        )
        for home, at in by_home(homes)
    }
    answers = lanes.steps.ask(requests)
    if data is not None:
        return None
    read = np.empty(spans[:, 1].sum(), np.uint8)
    for home, at in of_bytes.items():
        read[at] = answers[home]
    return read


def _item(
    lanes: Lanes, address: Any, pages: Any, where: Any, buffer: int | None, place: str
) -> tuple[Stored, Array, Array]:
    """The tensor, the pages, and which of those are moved."""
    tensor = lanes.tile.memory.in_dram(whole(address, "an address"))
    wanted = lanes.integers(pages, "pages", 2)
    mask = lanes.chosen_of(wanted, where).copy()
    if buffer is not None:
        through = lanes.tile.buffer(buffer)
        sizes = mask.reshape(len(lanes), -1).sum(1) * tensor.paging.page_bytes
        over = np.flatnonzero(sizes > through.pages * through.page_bytes)
        note = f"An item passes the end of buffer {buffer}, which has {through.pages} pages."
        lanes.give_up(over, "bad_item", place, note=note)
        mask[over] = False
    if (outside := mask & ((wanted < 0) | (wanted >= tensor.paging.pages))).any():
        at = tuple(np.argwhere(outside)[0])
        raise BadCall(
            f"core {lanes.core[at[0]]} asks for page {wanted[at]} of {tensor.table.name}, which has "
            f"{tensor.paging.pages:,}. Use where= to leave a lane out."
        )
    return tensor, wanted, mask


def _as_rows(values: Array, size: int) -> Array:
    return np.ascontiguousarray(values).view(np.uint8).reshape(len(values), size)


def _pages_and_cores(lanes: Lanes, wanted: Array, mask: Array) -> tuple[Array, Array]:
    return wanted[mask], np.nonzero(mask)[0] + lanes.held.start


def _charge(lanes: Lanes, mask: Array, page_bytes: int, rate: str, place: str) -> int:
    sizes, costs = mask.reshape(len(lanes), -1).sum(1) * page_bytes, lanes.tile.costs
    lanes.clock += (sizes > 0) * costs.dram + costs.moving(sizes, rate)
    lanes.expire(place)
    return int(sizes.sum())


def emit(lanes: Lanes, values: Any, to: Any, index: int, port: int, slot: Any, where: Any) -> None:
    tile, port = lanes.tile, whole(port, "a port", 0, PORTS - 1)
    buffer, costs = tile.buffer(index), tile.costs
    lanes.use_channel("emit")
    values, mask = lanes.each(values, "the values to emit"), lanes.chosen(where)
    receivers, slots = lanes.integers(to, "to"), lanes.integers(slot, "slot")
    if (outside := mask & ((receivers < 0) | (receivers >= tile.loaded.cores))).any():
        at = np.argmax(outside)
        raise BadCall(f"core {lanes.core[at]} emits to core {receivers[at]}, and there are {tile.loaded.cores:,}.")
    size = values[0].size * FORMATS[buffer.format].itemsize
    per = max(-(-size // buffer.page_bytes), 1)
    over = mask & ((slots < 0) | (slots >= buffer.pages // per))
    lanes.give_up(
        np.flatnonzero(over), "bad_item", "emit", note=f"Buffer {index} has {buffer.pages // per} such slots."
    )
    senders = np.flatnonzero(mask & ~over)

    rows = np.zeros((len(senders), per * buffer.page_bytes), np.uint8)
    rows[:, :size] = _as_rows(narrow(values[senders], buffer.format), size)
    lanes.clock[senders] += costs.port + costs.moving(size)
    cores, receivers = lanes.core[senders], receivers[senders]
    times = lanes.clock[senders] + costs.between(cores, receivers)
    pages = (receivers * buffer.pages + slots[senders] * per)[:, None] + np.arange(per)
    requests = {}
    for home, at in by_home(lanes.steps.circle.tiles.homes(receivers)):
        data, bumps = rows[at].reshape(-1, buffer.page_bytes), (port, receivers[at], times[at])
        requests[home] = Request(buffer_table(index), pages[at].ravel(), cores[at].repeat(per), data, *bumps)
    lanes.steps.ask(requests)


def arrive(lanes: Lanes, index: int, port: int, count: Any, where: Any) -> Array:
    tile, port = lanes.tile, whole(port, "a port", 0, PORTS - 1)
    buffer = tile.buffer(index)
    lanes.use_channel("arrive")
    waiting = np.flatnonzero(lanes.chosen(where))
    wanted = lanes.integers(count, "count")[waiting]
    # Every earlier emit has landed once all ranks are here.
    with lanes.steps.meeting("arrive", index, port):
        ports = tile.memory.by_core(PORTS_TABLE, np.int64)[lanes.in_tile, port]
        landed = np.where(ports[waiting, COUNT] < wanted, NEVER, ports[waiting, LANDED] * (wanted > 0))
        lanes.wait(waiting, landed, "port", port, wanted)
        ports[waiting] = 0
        ports[waiting, CLEARED] = np.where(lanes.clock[waiting] < NEVER, lanes.clock[waiting], 0)
    slots = tile.memory.by_core(buffer_table(index), FORMATS[buffer.format])[lanes.in_tile]
    taken = np.zeros_like(slots)
    taken[waiting] = slots[waiting]
    return widen(taken)
