"""The values and effects that are left of an image's instructions once it is optimised, and how constants fold."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from mpiwse.csl import isa
from mpiwse.csl.integers import truncated_quotient, wrapped
from mpiwse.csl.isa import Op
from mpiwse.csl.pricing.listing import Row, Variable

ANY_DSD = isa.put(0, isa.KIND, isa.Kind.MEMORY)


class Extra(IntEnum):
    """What a node may be, besides an `Op`."""

    CONSTANT = max(Op) + 1
    # An argument, or what paths that meet may have left.
    JOIN = auto()
    LOOP = auto()
    # A turn of `@map`, and its reading or writing of one element.
    MAP = auto()
    MAPPED = auto()
    LOAD_DSR = auto()
    # The registers that a function saves if it calls another.
    PROLOGUE = auto()


class Place(NamedTuple):
    """One copy of an instruction, and roughly how often it runs."""

    pc: int
    weight: float
    # The calls through which it is inlined, outermost first, and whether it runs exactly once for the last of them.
    calls: tuple[int, ...] = ()
    is_once: bool = False


@dataclass(eq=False, slots=True)
class Scope:
    """Code that runs only after its parent's. What it computes can be used again while it is open."""

    parent: "Scope | None"
    weight: float
    # Its latest instruction, which pays for what is hoisted out of a loop that follows.
    last: Place
    condition: "Node | None" = None
    # The instruction that chose it, if one is needed.
    branch: "Node | None" = None
    depth: int = 0
    is_open: bool = True


@dataclass(eq=False, slots=True)
class Node:
    op: int
    row: Row | None = None
    inputs: tuple["Node", ...] = ()
    # Where it is paid for; nowhere, for a constant.
    place: Place | None = None
    scope: Scope | None = None
    # Whether a PE's own compilation would know it. `value` is given only if that is the same on all of an image's PEs.
    is_known: bool = False
    value: int | None = None
    bits: int = 16
    # Where a pointer or a DSD points, and what a load or a store reaches, as far as that is known.
    variable: Variable | None = None
    offset: int | None = None
    reaches: Variable | None = None
    # For an operand of an operation: a word of its kind.
    sample: int = ANY_DSD
    has_effect: bool = False
    # Whether it must stay in any loop that it is in.
    is_pinned: bool = False
    # Its inputs that were hoisted, and found no register.
    reloads: int = 0
    # For an operation: whether each of its DSDs is written to a DSR field by field.
    built: tuple[bool, ...] = ()
    # For a jump or a branch: how many nodes there were when its paths met again, if they did.
    until: int | None = None

    @property
    def kind(self) -> int:
        return isa.get(self.sample, isa.KIND)


Cell = tuple[Variable | None, int | Node, int]


@dataclass(slots=True)
class State:
    """On one path: each register's node, and those of the places in memory that need not be read again."""

    scope: Scope
    registers: dict[int, Node] = field(default_factory=dict)
    memory: dict[Cell, Node] = field(default_factory=dict)
    # The jump that it is waiting at the end of.
    jump: Node | None = None

    def within(self, factor: float, condition: Node | None = None, branch: Node | None = None) -> "State":
        outer, weight = self.scope, min(max(self.scope.weight * factor, 1e-12), 1e12)
        scope = Scope(outer, weight, outer.last, condition, branch, outer.depth + 1)
        return State(scope, self.registers.copy(), self.memory.copy())


_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: lambda b, c: truncated_quotient(b, c or 1),
    Op.REMAINDER: lambda b, c: b - c * truncated_quotient(b, c or 1),
    Op.SHIFT_LEFT: lambda b, c: b << c if 0 <= c < 64 else 0,
    Op.SHIFT_RIGHT: lambda b, c: b >> c if 0 <= c < 64 else 0,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.WRAP: lambda b, _: b,
}
COMPARISONS: dict[int, Callable[[int, int], bool]] = {
    Op.EQUAL: operator.eq,
    Op.UNEQUAL: operator.ne,
    Op.LESS: operator.lt,
    Op.AT_MOST: operator.le,
}


def folded(row: Row, b: int, c: int) -> int | None:
    """The result for these operands; or None for a float, whose value decides nothing here."""
    if row.op in COMPARISONS:
        return int(COMPARISONS[row.op](wrapped(b, 64, row.e), wrapped(c, 64, row.e)))
    if row.op in _ARITHMETIC:
        return wrapped(_ARITHMETIC[row.op](b, c), row.d or 64, row.e)
    return isa.put(b, row.d, c) if row.op == Op.INSERT else None


def unchanged(op: int, b: Node, c: Node) -> Node | None:
    """The operand that is also the result, if one is."""
    if op in (Op.ADD, Op.OR, Op.XOR, Op.MULTIPLY):
        neutral = op == Op.MULTIPLY
        for one, other in ((b, c), (c, b)):
            if other.value == neutral or (neutral and one.value == 0):
                return one
    elif op in (Op.SUBTRACT, Op.SHIFT_LEFT, Op.SHIFT_RIGHT, Op.OFFSET, Op.ELEMENT, Op.DIVIDE):
        return b if c.value == (op == Op.DIVIDE) else None
    return None
