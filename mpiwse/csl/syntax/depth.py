"""Bounds the depth of a syntax tree, which the compiler recurses over."""

from collections.abc import Iterable

from mpiwse.csl.errors import CompileError, Span
from mpiwse.csl.syntax.nodes import Binary, If, Node
from mpiwse.csl.syntax.walk import children

# Nodes on a path from a declaration, where a chain (`a + b + c`, `else if`) counts once.
MAX_NESTING = 200
# Nodes on such a path, all counted.
MAX_DEPTH = 4000


def nested_too_deeply(span: Span) -> CompileError:
    return CompileError(f"this is nested more than {MAX_NESTING} levels deep, which is the limit", span)


def chained_too_long(span: Span) -> CompileError:
    return CompileError(
        f"this chain of operators or of 'else if' goes more than {MAX_DEPTH:,} levels deep, which is the limit; "
        "split it up",
        span,
    )


def check_depth(roots: Iterable[Node]) -> None:
    # Each node of one depth, with its nesting.
    level = [(root, 1) for root in roots]
    for _ in range(MAX_DEPTH):
        below = []
        for node, nesting in level:
            if nesting > MAX_NESTING:
                raise nested_too_deeply(node.span)
            link = node.left if type(node) is Binary else node.otherwise if type(node) is If else None
            for child in children(node):
                below.append((child, nesting if child is link and type(child) is type(node) else nesting + 1))
        if not below:
            return
        level = below
    raise chained_too_long(level[0][0].span)
