"""Rounds, which all tiles share. A PE sees only what was sent to it in earlier ones, so their order is free."""

from mpiwse.csl.core.links import schedule
from mpiwse.csl.core.router import open_mail
from mpiwse.csl.core.state import NEVER, Tile
from mpiwse.csl.core.tasks import visit


def run_round(tile: Tile, horizon: float) -> None:
    tile.agenda, tile.upcoming = tile.upcoming, tile.agenda
    tile.agenda_count, tile.upcoming_count = tile.upcoming_count, 0
    tile.round += 1
    tile.horizon, tile.earliest = horizon, NEVER
    for position in range(tile.agenda_count):
        index = tile.agenda[position]
        mail = tile.mail[2 * index + (~tile.round & 1)]
        if mail.head or tile.wake_at[index] <= horizon:
            open_mail(tile, tile.cores[index], mail)
            tile.wake_at[index] = visit(tile, tile.cores[index])
            tile.work += 1
        if tile.wake_at[index] < NEVER:
            tile.earliest = min(tile.earliest, tile.wake_at[index])
            schedule(tile, index)


def run_alone(tile: Tile, window: float, deadline: float, work: int) -> None:
    """Rounds for a tile with no neighbours, until nothing is due by the deadline, or this much more work is done."""
    work += tile.work
    while tile.earliest <= deadline and tile.work < work and not tile.mishap.trouble:
        run_round(tile, min(tile.earliest + window, deadline))
