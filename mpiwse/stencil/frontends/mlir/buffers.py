"""Gathers what the file says about the bounds of each buffer."""

from __future__ import annotations

from collections import defaultdict

from xdsl.dialects.builtin import ShapedType
from xdsl.ir import Attribute

from mpiwse.stencil.frontends.mlir.dataflow import Buffer
from mpiwse.stencil.frontends.mlir.datatypes import Bounds, bounds_of, element_dtype, format_bounds, rank_of
from mpiwse.stencil.frontends.mlir.refusal import Refusal, located, shortened


def new_buffer(name: str, type: Attribute, origin: str, *, allocated: bool) -> Buffer:
    dtype = element_dtype(type)
    return Buffer(name, dtype, _shape_of(type), origin, allocated, bounds_of(type))


def view_as(buffer: Buffer, type: Attribute, bounds: Bounds | None) -> None:
    """Notes that a cast or the like shows the buffer under another type."""
    dtype, shape = element_dtype(type), _shape_of(type)
    if dtype != buffer.dtype or not _agree(shape, buffer.shape):
        raise Refusal(f"%{buffer.name} has another shape or type of cell than {shortened(type)}.")
    buffer.shape = tuple(new if old is None else old for new, old in zip(shape, buffer.shape, strict=True))
    if bounds is not None:
        _set_bounds(buffer, bounds)


class Likeness:
    """Buffers that rotate together, or are copied whole to one another, have the same bounds."""

    def __init__(self) -> None:
        self._alike: dict[Buffer, list[tuple[Buffer, str]]] = defaultdict(list)

    def add(self, first: Buffer, second: Buffer, origin: str) -> None:
        if (first.dtype, first.rank) != (second.dtype, second.rank):
            raise Refusal(f"%{first.name} and %{second.name} must have the same rank and type of cell.")
        self._alike[first].append((second, origin))
        self._alike[second].append((first, origin))

    def share_bounds(self) -> None:
        pending = [buffer for buffer in self._alike if buffer.bounds]
        while pending:
            buffer = pending.pop()
            assert buffer.bounds is not None
            for other, origin in self._alike[buffer]:
                if other.bounds is None:
                    pending.append(other)
                with located(origin):
                    _set_bounds(other, buffer.bounds)


def _set_bounds(buffer: Buffer, bounds: Bounds) -> None:
    problem = f"%{buffer.name} gets the bounds {format_bounds(bounds)} here, but has"
    if buffer.bounds not in (None, bounds):
        raise Refusal(f"{problem} {format_bounds(buffer.bounds or ())}. A buffer has one set of bounds.")
    if not _agree(tuple(hi - lo for lo, hi in bounds), buffer.shape):
        shape = "x".join("?" if extent is None else str(extent) for extent in buffer.shape)
        raise Refusal(f"{problem} the shape {shape}.")
    buffer.bounds = bounds


def _shape_of(type: Attribute) -> tuple[int | None, ...]:
    rank_of(type)
    assert isinstance(type, ShapedType)
    return tuple(extent if extent >= 0 else None for extent in type.get_shape())


def _agree(first: tuple[int | None, ...], second: tuple[int | None, ...]) -> bool:
    return len(first) == len(second) and all(
        None in pair or pair[0] == pair[1] for pair in zip(first, second, strict=True)
    )
