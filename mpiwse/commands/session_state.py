"""What a session shares with its tensors and its run."""

import sys
from itertools import count

from mpiwse.commands.allocator import Allocation, Allocator
from mpiwse.commands.connection import SessionConnection
from mpiwse.commands.costs import Costs
from mpiwse.commands.errors import BadCall
from mpiwse.commands.formats import Array, Paging
from mpiwse.commands.kind import Runs
from mpiwse.commands.loader import Loaded
from mpiwse.machine.card import Card
from mpiwse.runtime.context import context


class SessionState:
    def __init__(self, card: Card) -> None:
        self.runs = context().admit(Runs)
        self.card, self.costs = card, Costs(card)
        # By the tensors' names, in the order of their making.
        self.allocations: dict[str, Allocation] = {}
        # The modelled clock, as the host sees it.
        self.now = 0
        # The program that holds the grid.
        self.loaded: Loaded | None = None
        self.has_used_dram = False
        self.device = SessionConnection(card)

    def allocator(self) -> Allocator:
        return Allocator(self.card, self.allocations.values())

    def allocate(self, paging: Paging, name: str | None) -> Allocation:
        taken = self.allocations
        if name is None:
            name = next(usual for number in count(len(taken)) if (usual := f"tensor{number}") not in taken)
        if not isinstance(name, str) or name in taken:
            raise BadCall(f"each tensor needs a name of its own, which {name!r:.60} is not.")
        addresses = self.allocator().room_for(paging, name, self.loaded.l1_table() if self.loaded else [])
        self.device.make(addresses.start, name, paging)
        self.add(allocation := Allocation(name, addresses, paging))
        return allocation

    def add(self, allocation: Allocation) -> None:
        """One that the device has made."""
        if self.card.is_wafer and allocation.in_dram and not self.has_used_dram:
            text = f"{self.card.name} has no DRAM. Tensor {allocation.name!r} is in one like blackhole's."
            print(f"mpiwse: {text}", file=sys.stderr)
        self.has_used_dram |= allocation.in_dram
        self.allocations[allocation.name] = allocation

    def free(self, allocation: Allocation) -> None:
        self.device.free(allocation.address)
        del self.allocations[allocation.name]

    def values(self, allocation: Allocation) -> Array:
        paging = allocation.paging
        return paging.from_pages(self.device.get(allocation.address, paging.pages, paging.page_bytes))
