"""Hands all that a rank knows of one core to its neighbour, when the edge between their tiles moves."""

from typing import Any

from mpiwse.commands.device.memory import Memory, Move
from mpiwse.commands.device.timeline import Timeline
from mpiwse.commands.device.watch import Watch
from mpiwse.commands.formats import Array
from mpiwse.fabric.parcels import swap


def hand_over(move: Move, memory: Memory, timeline: Timeline, watch: Watch) -> None:
    """Collective."""
    world, pair = memory.world, sorted((move.giver, move.taker))
    place = move.core - memory.tiles.room(world.rank).start
    memory.follow_edges()
    # By table: its key, the core's rows, and their latest uses.
    tables: list[tuple[int | str, Array, Array | None]]
    if world.rank == move.giver:
        free_at, tables = timeline.free_at(place), []
        for key in memory.keys_in_l1():
            table, at = memory.table(key), memory.rows_of_core(key, move.core)
            tables.append((key, table.rows[at], watch.uses_of(table)[:, at] if watch.has_seen(table) else None))
        swap(world, pair, {move.taker: (free_at, tables)})
    elif world.rank == move.taker:
        parcels: dict[int, Any] = swap(world, pair, {})
        free_at, tables = parcels[move.giver]
        timeline.adopt(place, free_at)
        for key, rows, uses in tables:
            table, at = memory.table(key), memory.rows_of_core(key, move.core)
            table.rows[at] = rows
            if uses is not None:
                watch.uses_of(table)[:, at] = uses
