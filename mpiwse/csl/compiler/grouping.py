"""Joins the PEs whose params differ only in numbers, so that they can be compiled together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.csl.compiler.lanes import Lanes, Space, in_space, of_table
from mpiwse.csl.compiler.layout import TileCode
from mpiwse.csl.compiler.values import ActiveField, CellPlace, Value
from mpiwse.csl.errors import Span
from mpiwse.csl.syntax import nodes


@dataclass
class Group:
    """`numbers` are those of `arguments`, in order, as lanes of `space`. Its PEs ascend."""

    file: nodes.File
    span: Span
    pes: NDArray[np.int64]
    space: Space
    arguments: Value | None
    numbers: list[Any]

    def arguments_in(self, space: Space) -> Value | None:
        numbers = (Lanes(space, each.codes, each.table) if type(each) is Lanes else each for each in self.numbers)
        filled: Value | None = _mapped(self.arguments, lambda _: next(numbers))
        return filled

    def part(self, lanes: NDArray[np.intp]) -> "Group":
        space = self.space.subspace(lanes)
        numbers = [in_space(each, space) for each in self.numbers]
        return Group(self.file, self.span, self.pes[lanes], space, self.arguments, numbers)


def _mapped(data: Any, change: Callable[[Any], Any]) -> Any:
    """With each number replaced."""
    kind = type(data)
    if kind in (int, float, Lanes):
        return change(data)
    if kind in (tuple, list):
        return kind([_mapped(item, change) for item in data])
    if kind is Value:
        return Value(data.type, _mapped(data.data, change))
    return ActiveField(data.place, _mapped(data.data, change)) if kind is ActiveField else data


def _outline(data: Any, numbers: list[Any]) -> Any:
    """All but the numbers, as a key. The numbers are collected."""
    kind = type(data)
    if kind in (int, float, Lanes):
        numbers.append(data)
        return None
    if kind in (tuple, list):
        return tuple([_outline(item, numbers) for item in data])
    if kind is Value or kind is ActiveField:
        return data.type if kind is Value else data.place, _outline(data.data, numbers)
    return (data.cell, data.path) if kind is CellPlace else data


def _joined(space: Space, order: NDArray[np.intp], members: list[TileCode], column: tuple[Any, ...]) -> Any:
    if Lanes not in map(type, column) and len(set(column)) == 1:
        return column[0]
    table: list[Any] = []
    codes = []
    for member, data in zip(members, column, strict=True):
        data = in_space(data, member.space)
        codes.append(data.codes + len(table) if type(data) is Lanes else np.full(len(member.pes), len(table)))
        table += data.table if type(data) is Lanes else [data]
    return of_table(space, np.concatenate(codes)[order], table)


def groups_of(placements: list[TileCode]) -> Iterator[Group]:
    alike: dict[Any, list[tuple[TileCode, list[Any]]]] = {}
    for placement in placements:
        numbers: list[Any] = []
        alike.setdefault((placement.file, _outline(placement.arguments, numbers)), []).append((placement, numbers))
    for pairs in alike.values():
        members, first = [member for member, _ in pairs], pairs[0][0]
        pes = np.concatenate([member.pes for member in members])
        order, space = np.argsort(pes), Space(len(pes))
        columns = [_joined(space, order, members, column) for column in zip(*(row for _, row in pairs), strict=True)]
        yield Group(first.file, first.span, pes[order], space, first.arguments, columns)
