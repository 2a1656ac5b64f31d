"""A function as buffers, temps and stores, before anything has been given storage.

Everything is in the file's coordinates, along each array's own axes.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from mpiwse.stencil import expr
from mpiwse.stencil.expr import Access, DType, Expr
from mpiwse.stencil.frontends.mlir.datatypes import Bounds
from mpiwse.stencil.ir import MAX_OPERATIONS, too_many_operations


class Phase(IntEnum):
    BEFORE_LOOP = 0
    IN_LOOP = 1
    AFTER_LOOP = 2


class Moment(NamedTuple):
    """A place in the order in which the file does things."""

    phase: Phase
    order: int


@dataclass(eq=False)
class Buffer:
    """Memory: an argument or an allocation.

    In loads and stores it stands, as a field does in the IR, for whichever buffer has rotated into its place.
    """

    name: str
    dtype: DType
    # The extents that its type fixes.
    shape: tuple[int | None, ...]
    origin: str
    allocated: bool
    bounds: Bounds | None = None
    returned: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(eq=False)
class Temp:
    """A value in every cell, which no later store changes."""

    # Unique, and starts with a %, which no buffer's name does.
    name: str
    dtype: DType
    rank: int
    origin: str
    moment: Moment


@dataclass(eq=False)
class Loaded(Temp):
    buffer: Buffer


@dataclass(eq=False)
class Computed(Temp):
    """A result of `stencil.apply`. Its expressions read other temps by name."""

    value: Expr
    # False in the cells that get an empty `stencil.store_result`.
    is_set: Expr
    access_origins: dict[Access, str]


@dataclass(eq=False)
class Combined(Temp):
    """`lower` below `index` along the array axis `dim`, and `upper` from there on. None sets no cells."""

    dim: int
    index: int
    lower: Temp | None
    upper: Temp | None


@dataclass(eq=False)
class Store:
    temp: Temp
    buffer: Buffer
    # None stands for the whole buffer, whose bounds a later cast may give.
    bounds: Bounds | None
    # False in the steps in which an enclosing `scf.if` skips it.
    guard: Expr
    origin: str
    moment: Moment


@dataclass
class Dataflow:
    name: str
    origin: str
    steps: int
    # Without a loop, everything happens in the first phase, and that is the step.
    has_loop: bool = False
    buffers: list[Buffer] = field(default_factory=list)
    rotations: list[tuple[Buffer, ...]] = field(default_factory=list)
    # Both in the file's order.
    temps: dict[str, Temp] = field(default_factory=dict)
    stores: list[Store] = field(default_factory=list)


class Budget:
    """Ends a pass as soon as it has met more operations than a program may have."""

    def __init__(self) -> None:
        self._left = MAX_OPERATIONS

    def spend(self, count: int, origin: str) -> None:
        self._left -= count
        if self._left < 0:
            raise too_many_operations(origin)

    def accesses(self, origin: str, *roots: Expr) -> list[Access]:
        nodes = expr.walk(*roots)
        self.spend(len(nodes), origin)
        return [node.detail for node in nodes if node.op == "read"]
