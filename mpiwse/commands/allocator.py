"""Addresses for tensors, and the budget of a core's L1."""

from collections.abc import Collection
from typing import NamedTuple

from mpiwse.commands.errors import BadCall, L1BudgetError
from mpiwse.commands.formats import Paging
from mpiwse.machine.card import Card

L1_ALIGNMENT, DRAM_ALIGNMENT = 16, 64
# Above any address in L1, so that a kernel that takes one for the other can be told.
_DRAM_START = 2**21
# What a program holds at the bottom of L1, and its bytes.
Rows = list[tuple[str, int]]


class Allocation(NamedTuple):
    """Where a tensor lies."""

    name: str
    addresses: range
    paging: Paging

    @property
    def address(self) -> int:
        return self.addresses.start

    @property
    def in_dram(self) -> bool:
        return self.paging.shard_grid is None


class Allocator:
    def __init__(self, card: Card, tensors: Collection[Allocation]) -> None:
        self._card = card
        self._in_dram = [tensor for tensor in tensors if tensor.in_dram]
        self._in_l1 = [tensor for tensor in tensors if not tensor.in_dram]
        self._lowest = min((tensor.address for tensor in self._in_l1), default=card.memory_bytes)

    def room_for(self, paging: Paging, name: str, program: Rows) -> range:
        return self._room_in_l1(paging, name, program) if paging.shard_grid else self._room_in_dram(paging, name)

    def require_room(self, program: Rows) -> None:
        if self._floor(program) > self._lowest:
            raise self._over_budget(program)

    def _room_in_dram(self, paging: Paging, name: str) -> range:
        """The same addresses in every bank."""
        card, banks = self._card, self._card.dram_banks
        size = -(-paging.pages // banks) * aligned(paging.page_bytes, DRAM_ALIGNMENT)
        bottom = max(_DRAM_START, aligned(card.memory_bytes, DRAM_ALIGNMENT))
        free = _gaps(self._in_dram, range(bottom, min(card.dram_bytes // banks, 2**32)))
        for gap in free:
            if len(gap) >= size:
                return gap[:size]
        raise BadCall(
            f"tensor {name!r} takes {size:,} bytes in each of {banks} DRAM banks, and the largest free block has "
            f"{max(map(len, free)):,}."
        )

    def _room_in_l1(self, paging: Paging, name: str, program: Rows) -> range:
        """From the top down."""
        size = aligned(paging.page_bytes, L1_ALIGNMENT)
        for gap in reversed(_gaps(self._in_l1, range(self._floor(program), self._card.memory_bytes))):
            if len(gap) >= size:
                return gap[-size:]
        raise self._over_budget([*program, (f"tensor {name!r}", size)])

    def _floor(self, program: Rows) -> int:
        return self._card.reserved_bytes + sum(size for _, size in program)

    def _over_budget(self, rows: Rows) -> L1BudgetError:
        held = [(f"tensor {tensor.name!r}", len(tensor.addresses)) for tensor in self._in_l1]
        holes = self._card.memory_bytes - self._lowest - sum(size for _, size in held)
        if holes:
            held.append(("gaps between tensors", holes))
        return L1BudgetError(held + rows, self._card.memory_bytes - self._card.reserved_bytes)


def aligned(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def _gaps(tensors: list[Allocation], within: range) -> list[range]:
    """What they leave, from the lowest address up."""
    found, start = [], within.start
    for tensor in sorted(tensors, key=lambda tensor: tensor.address):
        found.append(range(start, tensor.address))
        start = tensor.addresses.stop
    return [*found, range(start, within.stop)]
