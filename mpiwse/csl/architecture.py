"""What a WSE-2 and a WSE-3 PE have, from the SDK's documentation."""

from dataclasses import dataclass

MEMORY_BYTES = 48 * 1024
# Eight banks of 16 bits take turns.
BANK_CYCLE_BYTES = 16
COLORS = 24
TASK_IDS = 32
CONTROL_TASK_IDS = 64
QUEUES = 8
MICROTHREADS = 8
TEARDOWN_TASK = 29
NO_CONTROL_TASK = 31
# The sides of a router, in the order of their bits in a route.
SIDES = ("WEST", "EAST", "SOUTH", "NORTH", "RAMP")
WEST, EAST, SOUTH, NORTH, RAMP = range(5)


@dataclass(frozen=True)
class Architecture:
    name: str
    local_tasks: range
    input_depths: tuple[int, ...]
    output_depths: tuple[int, ...]
    switched_colors: frozenset[int]
    dsrs: int

    @property
    def is_wse3(self) -> bool:
        return self.name == "wse3"


ARCHITECTURES = {
    "wse2": Architecture("wse2", range(31), (6, 6, 4, 4, 2, 2, 2, 2), (2, 2, 6, 6, 2, 2), frozenset(range(COLORS)), 44),
    "wse3": Architecture(
        "wse3", range(8, 31), (8, 8, 4, 4, 4, 4, 4, 4), (8,) * 8, frozenset({*range(10), 12, 13, 16, 17, 20, 21}), 48
    ),
}
