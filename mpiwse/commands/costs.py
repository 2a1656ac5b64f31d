"""A machine's costs in whole cycles of its cores' clock, so that sums of them do not depend on their order."""

from typing import Any

import numpy as np

from mpiwse.commands.errors import BadCall
from mpiwse.commands.formats import TILE, Array
from mpiwse.commands.records import TICKS_PER_MICROSECOND
from mpiwse.machine.card import Card

# With these, no clock comes near the limit of 64 bits.
_MOST_CYCLES = 10**9
_MOST_HZ = 1e11


class Costs:
    def __init__(self, card: Card) -> None:
        self.card = card
        self._per_microsecond = card.clock_hz / 1e6
        dispatcher = {name: self.of_microseconds(value) for name, value in card.microseconds.items()}
        cores = {name: round(value) for name, value in card.cycles.items()}
        a_byte = [1 / rate for rate in card.rates.values()] + [card.clock_hz / rate for rate in card.dram.values()]
        steps = [*dispatcher.values(), *cores.values(), *card.kernels.values(), card.hop_cycles, card.ramp_cycles]
        if card.clock_hz > _MOST_HZ or max(steps) > _MOST_CYCLES or max(a_byte) > _MOST_CYCLES / 2**20:
            raise BadCall(
                f"machine {card.name}: a step, or moving a MiB, costs more than {_MOST_CYCLES:,} cycles, or its clock "
                f"is above {_MOST_HZ:g} Hz."
            )
        self.issue, self.acknowledge, self.enqueue = (dispatcher[name] for name in ("issue", "acknowledge", "enqueue"))
        self.micro_op, self.engine, self.host = (dispatcher[name] for name in ("micro_op", "engine", "host"))
        self.command, self.report, self.dram = (cores[name] for name in ("command", "report", "dram"))
        self.port, self.multicast, self.mark = (cores[name] for name in ("port", "multicast", "mark"))
        self.message, self.flush, self.delivery = (cores[name] for name in ("message", "flush", "delivery"))

    def of_microseconds(self, microseconds: float) -> int:
        return round(microseconds * self._per_microsecond)

    def of_seconds(self, seconds: float) -> int:
        return self.of_microseconds(seconds * 1e6)

    def microseconds(self, cycles: int) -> float:
        return cycles / self._per_microsecond

    def ticks(self, cycles: int) -> int:
        return int(self.microseconds(cycles) * TICKS_PER_MICROSECOND)

    def across(self, hops: Any) -> Array:
        """From one core to another."""
        return np.asarray(hops * self.card.hop_cycles + 2 * self.card.ramp_cycles).astype(np.int64)

    def between(self, one: Any, other: Any) -> Array:
        (y, x), (other_y, other_x) = divmod(one, self.card.width), divmod(other, self.card.width)
        return self.across(abs(x - other_x) + abs(y - other_y))

    def reach_of(self, first: int, stop: int) -> tuple[int, int]:
        """The least and the most that it takes from core 0 to one of these cores."""
        width, hop, ramps = self.card.width, self.card.hop_cycles, 2 * self.card.ramp_cycles
        (y, x), (last_y, last_x) = divmod(first, width), divmod(stop - 1, width)
        fewest, most = y + x, last_y + last_x
        if last_y > y:
            fewest, most = min(fewest, y + 1), max(most, last_y - 1 + width - 1)
        return int(fewest * hop + ramps), int(most * hop + ramps)

    def moving(self, size: Any, rate: str = "link") -> Array:
        return np.asarray(np.ceil(size / self.card.rates[rate])).astype(np.int64)

    def of_all_dram(self, read: int, written: int) -> int:
        return self.of_seconds(read / self.card.dram["read"] + written / self.card.dram["write"])

    def ending_messages(self, idle_cycles: int) -> int:
        """From when the last core is idle, until the dispatcher has seen that and told them all."""
        return idle_cycles + self.acknowledge + self.issue + self.command

    def adding(self, elements: int) -> int:
        return round(self.card.cycles["tile_add"] * elements / TILE**2)

    def combining(self, elements: int) -> int:
        return round(self.card.cycles["combine"]) + self.adding(elements)
