"""A session in a checkpoint, as `docs/commands.md` describes it. Kernels are not in it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from mpiwse.commands.device.dispatcher import Dispatcher
from mpiwse.commands.device.grid import Grid
from mpiwse.commands.device.memory import Memory, PageTable
from mpiwse.commands.device.saved_tables import fill, spread
from mpiwse.commands.encoding import as_json
from mpiwse.commands.formats import Paging
from mpiwse.runtime.checkpoints import listed_as_json
from mpiwse.store.checkpoint import Checkpoint
from mpiwse.store.pieces import SpreadArray

Saved = tuple[dict[str, SpreadArray], Any]


def _tensors(memory: Memory) -> Iterator[tuple[str, PageTable, bool]]:
    """Each with its name in the checkpoint, and whether it is in DRAM."""
    for address, (paging, table) in memory.tensors.items():
        yield f"tensors/{address}", table, not paging.shard_grid


def _tables(memory: Memory, of_run: Sequence[str]) -> list[tuple[str, PageTable, bool]]:
    return [*_tensors(memory), *((f"run/{name}", memory.table(name), False) for name in of_run)]


def save_tensors(memory: Memory) -> Saved:
    arrays = {name: spread(table, table.rows, memory.world.rank, in_dram) for name, table, in_dram in _tensors(memory)}
    tensors = memory.tensors.items()
    return arrays, [{"address": at, "label": table.name} | asdict(paging) for at, (paging, table) in tensors]


def restore_tensors(memory: Memory, checkpoint: Checkpoint, prefix: str, entries: list[dict[str, Any]]) -> None:
    for entry in entries:
        memory.add(entry["address"], entry["label"], Paging.from_json(entry))
    for name, table, _ in _tensors(memory):
        fill(table, table.rows, memory.world.rank, checkpoint, prefix + name)


def save_run(memory: Memory, grid: Grid, dispatcher: Dispatcher) -> Saved:
    """Collective."""
    world, used, watch = memory.world, list(memory.used_tables()), grid.watch
    cores, tables = memory.tiles.of(world.rank), _tables(memory, used)
    free = grid.timeline.free_times()[cores.start - memory.tiles.room(world.rank).start :][: len(cores)]
    arrays = {"free_at": SpreadArray((memory.tiles.edges[-1],), free.dtype, (slice(cores.start, cores.stop),), [free])}
    arrays |= {f"run/{name}": spread(table := memory.table(name), table.rows, world.rank, False) for name in used}

    # Only a use by a command in flight can be part of a hazard that is yet to be found.
    since = min((span.first for span in dispatcher.spans()), default=watch.epoch + 1)
    recent = [name for name, table, _ in tables if watch.is_used_since(table, since)]
    watched = {name for names in world.gather_all(recent) for name in names}
    for name, table, in_dram in tables:
        if name in watched:
            arrays[f"uses/{name}"] = spread(table, watch.uses_since(table, since), world.rank, in_dram)

    arrays["dispatcher"] = listed_as_json(world, [] if world.rank else [as_json(dispatcher.snapshot())])
    state = {"shapes": memory.run_shapes, "tables": used, "dram_free": grid.dram_free, "epoch": watch.epoch}
    return arrays, as_json(state | {"hazards": watch.gathered(world)})


def restore_run(
    memory: Memory, grid: Grid, dispatcher: Dispatcher, checkpoint: Checkpoint, prefix: str, state: dict[str, Any]
) -> None:
    rank, watch = memory.world.rank, grid.watch
    for name in state["tables"]:
        fill(table := memory.table(name), table.rows, rank, checkpoint, f"{prefix}run/{name}")
    for name, table, _ in _tables(memory, state["tables"]):
        if (saved := checkpoint.arrays.get(f"{prefix}uses/{name}")) is not None:
            rows = np.zeros((len(table.room), saved["shape"][-1]), np.int64)
            fill(table, rows, rank, checkpoint, f"{prefix}uses/{name}")
            watch.set_uses(table, rows)
    if room := memory.tiles.room(rank):
        grid.timeline.set_free_times(checkpoint.read(prefix + "free_at", (slice(room.start, room.stop),)))
    grid.dram_free = state["dram_free"]
    watch.restore(state["epoch"], [] if rank else state["hazards"])
    dispatcher.restore(*checkpoint.read_lines(prefix + "dispatcher"))
