"""Lays each array along axes of the grid.

An array of full rank has axis i on grid axis i. One of lower rank lies where its accesses, such as
`[_, 0]`, put it. Only what reaches a store counts.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from mpiwse.common.box import Box
from mpiwse.common.errors import InputError
from mpiwse.stencil import expr
from mpiwse.stencil.expr import ABSENT, Expr
from mpiwse.stencil.frontends.mlir.dataflow import Budget, Buffer, Combined, Computed, Dataflow, Loaded, Temp
from mpiwse.stencil.frontends.mlir.datatypes import Bounds, format_bounds

Array = Buffer | Temp


@dataclass(frozen=True)
class Layout:
    # The grid axis of each array axis.
    axes: dict[Array, tuple[int, ...]]

    def box(self, array: Array, bounds: Bounds | None) -> Box:
        """`bounds` on the grid, still in the file's coordinates."""
        assert bounds is not None
        spans = dict(zip(self.axes[array], bounds, strict=True))
        return Box.of_spans(spans.get(axis, (0, 1)) for axis in range(3))

    def describe(self, array: Array, box: Box) -> str:
        return format_bounds(box.spans[axis] for axis in self.axes[array])

    def placed(self, temp: Computed, value: Expr) -> Expr:
        """An expression of the temp, moved from the temp's own axes to those of the grid."""
        axes = self.axes[temp]

        def moved(node: Expr) -> Expr:
            if node.op == "read":
                indices = dict(zip(axes, node.detail.indices, strict=False))
                return expr.read(node.detail.field, (indices.get(a, ABSENT) for a in range(3)), node.dtype)
            return expr.position(axes[node.detail[0]], node.detail[1]) if node.op == "position" else node

        return value if axes == tuple(range(temp.rank)) else expr.rewrite(value, moved)


class _Link(NamedTuple):
    """`other` lies along the axes `dims` of the array that has this link."""

    other: Array
    dims: tuple[int, ...]
    origin: str


def lay_out(flow: Dataflow) -> Layout:
    links = _links(flow)
    axes: dict[Array, tuple[int, ...]] = {}
    arrays: list[Array] = [*(buffer for buffer in flow.buffers if buffer.bounds), *links]
    for first in sorted(arrays, key=lambda array: -array.rank):
        if first in axes:
            continue
        axes[first], pending = tuple(range(first.rank)), [first]
        while pending:
            array = pending.pop()
            for other, dims, origin in links[array]:
                wanted = tuple(axes[array][dim] for dim in dims)
                if other not in axes:
                    axes[other] = wanted
                    pending.append(other)
                elif axes[other] != wanted:
                    raise InputError(
                        f"{origin}: %{other.name.removeprefix('%')} lies along the axes {list(wanted)} here, "
                        f"and {list(axes[other])} elsewhere. An array has one direction on the wafer."
                    )
    return Layout(axes)


def _links(flow: Dataflow) -> dict[Array, list[_Link]]:
    links: dict[Array, list[_Link]] = defaultdict(list)

    def link(array: Array, other: Array, origin: str, dims: tuple[int, ...] | None = None) -> None:
        links[array].append(_Link(other, dims or tuple(range(array.rank)), origin))
        # Even an empty entry marks it as alive.
        backwards = links[other]
        if array.rank == other.rank:
            backwards.append(_Link(array, tuple(range(array.rank)), origin))

    for rotation in flow.rotations:
        for buffer in rotation[1:]:
            link(rotation[0], buffer, flow.origin)
    for store in flow.stores:
        link(store.temp, store.buffer, store.origin)
    budget = Budget()
    # Backwards, so that a temp which nothing has linked by its turn is dead.
    for temp in reversed(flow.temps.values()):
        if temp not in links:
            continue
        if isinstance(temp, Loaded):
            if temp.buffer.bounds is None:
                raise InputError(f"{temp.origin}: nothing gives %{temp.buffer.name} its bounds.")
            link(temp, temp.buffer, temp.origin)
        elif isinstance(temp, Combined):
            for side in filter(None, (temp.lower, temp.upper)):
                link(temp, side, temp.origin)
        elif isinstance(temp, Computed):
            for access in budget.accesses(temp.origin, temp.value, temp.is_set):
                dims = tuple(dim for dim, index in enumerate(access.indices) if index != ABSENT)
                link(temp, flow.temps[access.field], temp.access_origins.get(access, temp.origin), dims)
    return links
