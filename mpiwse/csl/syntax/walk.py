"""Visits the nodes of a syntax tree without recursion."""

from collections.abc import Iterator
from dataclasses import fields
from functools import cache

from mpiwse.csl.syntax.nodes import Node


@cache
def _field_names(kind: type[Node]) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind) if field.name != "span")


def _children(node: Node) -> list[Node]:
    found = []
    for name in _field_names(node.__class__):
        value = getattr(node, name)
        if isinstance(value, Node):
            found.append(value)
        elif value.__class__ is list and value and isinstance(value[0], Node):
            found += value
    return found


def children(node: Node) -> Iterator[Node]:
    """The nodes directly under `node`, in the order of its fields."""
    return iter(_children(node))


def walk(node: Node) -> Iterator[Node]:
    """`node` and everything under it, each node before its children."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(_children(node))
