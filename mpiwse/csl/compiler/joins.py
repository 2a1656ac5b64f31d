"""Joins values that differ only in their numbers into one value, whose numbers are lanes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpiwse.csl.compiler.context import Context
from mpiwse.csl.compiler.lanes import Codes, Diverged, Lanes, Space, in_space, of_table
from mpiwse.csl.compiler.values import ActiveField, CellPlace, Value
from mpiwse.csl.errors import CompileError


def with_numbers(data: Any, change: Callable[[Any], Any]) -> Any:
    """With each number replaced."""
    kind = type(data)
    if kind in (int, float, Lanes):
        return change(data)
    if kind in (tuple, list):
        return kind([with_numbers(item, change) for item in data])
    if kind is Value:
        return Value(data.type, with_numbers(data.data, change))
    return ActiveField(data.place, with_numbers(data.data, change)) if kind is ActiveField else data


def outline(data: Any, numbers: list[Any]) -> Any:
    """All but the numbers, as a key. The numbers are collected."""
    kind = type(data)
    if kind in (int, float, Lanes):
        numbers.append(data)
        return int
    if kind in (tuple, list):
        return tuple([outline(item, numbers) for item in data])
    if kind is Value or kind is ActiveField:
        return data.type if kind is Value else data.place, outline(data.data, numbers)
    return (data.cell, data.path) if kind is CellPlace else data


def joined(space: Space, order: Codes, parts: Sequence[Space], column: Sequence[Any]) -> Any:
    """One number for each part, as lanes of `space`. `order` sorts the parts' lanes into its own."""
    if set(map(type, column)) == {int} and len(set(column)) == 1:
        return column[0]
    table: list[Any] = []
    codes = []
    for part, data in zip(parts, column, strict=True):
        data = in_space(data, part)
        codes.append(data.codes + len(table) if type(data) is Lanes else np.full(part.size, len(table)))
        table += data.table if type(data) is Lanes else [data]
    return of_table(space, np.concatenate(codes)[order], table)


def in_parts(cx: Context, evaluate: Callable[[Context], Value]) -> Value:
    """Evaluates a call or a global at compile time, for PEs that may take different ways through it.

    Each way is evaluated for its own PEs, and the results are joined, so that the PEs can still share a variant. They
    are parted after all if the results differ in more than numbers, or if the evaluation does anything but compute.
    `evaluate` must reach no comptime variable but its own.
    """
    steps_left = cx.unit.steps_left
    try:
        return evaluate(cx)
    except Diverged as split:
        if cx.layout or split.is_final:
            raise
        try:
            value = _each_way(cx, evaluate, split, steps_left)
        except CompileError:
            value = None
        if value is None:
            raise split from None
        return value


def _each_way(cx: Context, evaluate: Callable[[Context], Value], split: Diverged, steps_left: int) -> Value | None:
    pending = list(split.groups())
    groups, parts, rows, outlines, steps = [], [], [], set(), []
    while pending:
        group = pending.pop()
        part, cx.unit.steps_left = cx.space.subspace(group), steps_left
        try:
            value = evaluate(cx.but(space=part, code=None))
        except Diverged as further:
            if further.is_final:
                raise
            pending += [group[lanes] for lanes in further.groups()]
            continue
        numbers: list[Any] = []
        outlines.add(outline(value, numbers))
        if len(outlines) > 1:
            return None
        groups.append(group)
        parts.append(part)
        rows.append(numbers)
        steps.append(cx.unit.steps_left)
    order, cx.unit.steps_left = np.argsort(np.concatenate(groups)), min(steps)
    columns = (joined(cx.space, order, parts, column) for column in zip(*rows, strict=True))
    result: Value = with_numbers(value, lambda _: next(columns))
    return result
