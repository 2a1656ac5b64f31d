"""Finds pages that two cores use with nothing to order them, where the card's answer would depend on timing.

An *epoch* is a stretch of one command between two calls at which its cores wait for each other. Two uses are unordered
if they are in one epoch, or in two commands that are in flight together.
"""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from mpiwse.commands.device.memory import PageTable
from mpiwse.commands.formats import Array
from mpiwse.commands.records import Hazard
from mpiwse.fabric.world import World

# For each page: the latest write, the latest read, and the latest read by a core other than that one.
_USES = np.dtype([("epoch", np.int64), ("core", np.int64)])
_WRITE, _READ, _OTHER_READ = range(3)


class Span(NamedTuple):
    """The epochs of a command."""

    first: int
    last: int
    handler: str
    label: str


class Watch:
    def __init__(self) -> None:
        self.epoch = 0
        self._flying: list[Span] = []
        self._current = Span(0, 0, "", "")
        self._uses: WeakKeyDictionary[PageTable, Array] = WeakKeyDictionary()
        # Of the hazards that are alike, the one that comes first in the run, with its place in that order.
        self._found: dict[tuple[str, ...], tuple[tuple[int, ...], Hazard]] = {}

    def begin(self, handler: str, label: str, flying: list[Span]) -> None:
        self.epoch += 1
        self._current, self._flying = Span(self.epoch, self.epoch, handler, label), flying

    def span(self) -> Span:
        return self._current._replace(last=self.epoch)

    def report(self, kind: str, text: str, alike: tuple[str, ...] = (), order: tuple[int, ...] = ()) -> None:
        """`text` follows the name of the command that is running."""
        key = (kind, self._current.handler, *alike)
        found = (self.epoch, *order), Hazard(kind, f"{self._current.label} {text}")
        self._found[key] = min(found, self._found.get(key, found))

    def gathered(self, world: World) -> list[tuple[tuple[str, ...], tuple[tuple[int, ...], Hazard]]]:
        """Collective. On rank 0, what all ranks have found, in the order of the run."""
        parts = world.gather_first(self._found)
        first: dict[tuple[str, ...], tuple[tuple[int, ...], Hazard]] = {}
        for key, found in sorted((item for part in parts for item in part.items()), key=lambda item: item[1]):
            first.setdefault(key, found)
        return list(first.items())

    def take_found(self, world: World) -> list[tuple[tuple[str, ...], Hazard]]:
        if world.size == 1 and not self._found:
            return []
        found, self._found = self.gathered(world), {}
        return [(key, hazard) for key, (_, hazard) in found]

    def restore(self, epoch: int, gathered: list[Any]) -> None:
        self.epoch = epoch
        self._found = {tuple(key): (tuple(order), Hazard(*hazard)) for key, (order, hazard) in gathered}

    def reading(self, table: PageTable, local: Array, cores: Array) -> None:
        uses = self.uses_of(table)
        self._check(table, local, cores, uses[_WRITE, local], "reads", "writes")
        earlier = uses[_READ, local]
        differs = earlier["core"] != cores
        uses[_OTHER_READ, local[differs]] = earlier[differs]
        uses["epoch"][_READ, local], uses["core"][_READ, local] = self.epoch, cores
        shared = uses["core"][_READ, local] != cores
        uses["epoch"][_OTHER_READ, local[shared]], uses["core"][_OTHER_READ, local[shared]] = self.epoch, cores[shared]

    def writing(self, table: PageTable, local: Array, cores: Array) -> None:
        uses = self.uses_of(table)
        for use, verb in ((_WRITE, "writes"), (_READ, "reads"), (_OTHER_READ, "reads")):
            self._check(table, local, cores, uses[use, local], "writes", verb)
        uses["epoch"][_WRITE, local], uses["core"][_WRITE, local] = self.epoch, cores
        self._check(table, local, cores, uses[_WRITE, local], "writes", "writes")

    def has_seen(self, table: PageTable) -> bool:
        return table in self._uses

    def uses_of(self, table: PageTable) -> Array:
        if table not in self._uses:
            self._uses[table] = np.zeros((3, len(table.room)), _USES)
        return self._uses[table]

    def is_used_since(self, table: PageTable, epoch: int) -> bool:
        return self.has_seen(table) and bool((self._uses[table]["epoch"] >= epoch).any())

    def uses_since(self, table: PageTable, epoch: int) -> Array:
        """A row of six numbers for each page. Earlier uses are zeros."""
        uses = self.uses_of(table).T.copy()
        uses[uses["epoch"] < epoch] = 0
        return uses.view(np.int64)

    def set_uses(self, table: PageTable, rows: Array) -> None:
        self.uses_of(table)[...] = rows.view(_USES).T

    def _check(self, table: PageTable, local: Array, cores: Array, earlier: Array, verb: str, other_verb: str) -> None:
        epochs = earlier["epoch"]
        latest = epochs.max()
        for span in (*self._flying, self._current._replace(first=self.epoch, last=self.epoch)):
            if span.first > latest:
                continue
            clashes = np.flatnonzero((epochs >= span.first) & (epochs <= span.last) & (earlier["core"] != cores))
            if len(clashes):
                at = clashes[np.argmin(local[clashes])]
                page, is_same = table.room[local[at]], span.last == self.epoch
                other = "the same command" if is_same else f"{span.label}, which is in flight with it,"
                self.report(
                    "pages",
                    f"{verb} page {page} of {table.name} on core {cores[at]}, and {other} {other_verb} it on core "
                    f"{earlier['core'][at]}. On the card, nothing orders the two."
                    + ("" if is_same else " Wait for the first, or make the second exclusive."),
                    (table.name, "" if is_same else span.handler, verb, other_verb),
                    (page,),
                )
