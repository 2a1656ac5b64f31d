"""One function's instructions, as they are written."""

from dataclasses import dataclass, field

from mpiwse.csl.compiler.types import Type, aligned
from mpiwse.csl.compiler.values import Register
from mpiwse.csl.isa import Op

# Where an instruction keeps `d`, which is a jump's target.
_TARGET = 5


@dataclass(eq=False)
class Label:
    jumps: list[list[int]] = field(default_factory=list)
    position: int | None = None


@dataclass(eq=False)
class Code:
    """Registers and frame memory are taken as from a stack: `top` and `stack` are the first that are free."""

    number: int
    name: str
    instructions: list[list[int]] = field(default_factory=list)
    top: int = 1
    stack: int = 0
    # Memory below this is never freed, because a pointer to it may outlive its scope.
    pinned: int = 0
    most_registers: int = 2
    most_stack: int = 0
    # The callee's number, or its type if it is reached through a pointer; and where its registers and memory start.
    calls: list[tuple[int | Type, int, int]] = field(default_factory=list)
    # How many run-time branches and loops enclose the next instruction.
    depth: int = 0

    def register(self) -> Register:
        self.top += 1
        self.most_registers = max(self.most_registers, self.top)
        return Register(self.top - 1)

    def free_to(self, top: int, stack: int) -> None:
        self.top, self.stack = top, max(stack, self.pinned)

    def reserve(self, size: int, alignment: int) -> int:
        offset = aligned(self.stack, alignment)
        self.stack = aligned(offset + size, 4)
        self.most_stack = max(self.most_stack, self.stack)
        return offset

    def add(self, op: Op, site: int, a: int = 0, b: int = 0, c: int = 0, d: int = 0, e: int = 0, f: int = 0) -> None:
        self.instructions.append([op, site, a, b, c, d, e, f])

    def jump(self, label: Label, site: int, unless: int | None = None) -> None:
        self.add(Op.JUMP if unless is None else Op.JUMP_UNLESS, site, b=unless or 0, d=label.position or 0)
        label.jumps.append(self.instructions[-1])

    def place(self, label: Label) -> None:
        label.position = len(self.instructions)
        for jump in label.jumps:
            jump[_TARGET] = label.position

    def relocated(self, start: int) -> list[list[int]]:
        """Its instructions for a place in the variant's code. A jump to the next one becomes a free move."""
        rows = []
        for position, row in enumerate(self.instructions):
            if row[0] == Op.JUMP and row[_TARGET] == position + 1:
                row = [Op.MOVE, row[1], 0, 0, 0, 0, 0, 0]
            elif row[0] in (Op.JUMP, Op.JUMP_UNLESS):
                row = [*row[:_TARGET], row[_TARGET] + start, *row[_TARGET + 1 :]]
            rows.append(row)
        return rows
