"""Joins the PEs whose params differ only in numbers, so that they can be compiled together."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.csl.compiler.joins import joined, outline, with_numbers
from mpiwse.csl.compiler.lanes import Lanes, Space, in_space
from mpiwse.csl.compiler.layout import TileCode
from mpiwse.csl.compiler.values import Value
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
        filled: Value | None = with_numbers(self.arguments, lambda _: next(numbers))
        return filled

    def part(self, lanes: NDArray[np.intp]) -> "Group":
        space = self.space.subspace(lanes)
        numbers = [in_space(each, space) for each in self.numbers]
        return Group(self.file, self.span, self.pes[lanes], space, self.arguments, numbers)


def groups_of(placements: list[TileCode]) -> Iterator[Group]:
    alike: dict[Any, list[tuple[TileCode, list[Any]]]] = {}
    for placement in placements:
        numbers: list[Any] = []
        alike.setdefault((placement.file, outline(placement.arguments, numbers)), []).append((placement, numbers))
    for pairs in alike.values():
        members, first = [member for member, _ in pairs], pairs[0][0]
        pes = np.concatenate([member.pes for member in members])
        order, space = np.argsort(pes), Space(len(pes))
        parts = [member.space for member in members]
        columns = [joined(space, order, parts, column) for column in zip(*(row for _, row in pairs), strict=True)]
        yield Group(first.file, first.span, pes[order], space, first.arguments, columns)
