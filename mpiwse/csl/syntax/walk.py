"""Visits the nodes of a syntax tree without recursion."""

from collections.abc import Iterator
from dataclasses import fields

from mpiwse.csl.syntax.nodes import Node

_FIELD_NAMES = {kind: [field.name for field in fields(kind) if field.name != "span"] for kind in Node.__subclasses__()}


def _children(node: Node) -> list[Node]:
    found = []
    for name in _FIELD_NAMES[node.__class__]:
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
