"""Parses a CSL file."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lark import UnexpectedToken

from mpiwse.csl.errors import CompileError, Source, Span
from mpiwse.csl.syntax import nodes
from mpiwse.csl.syntax.depth import MAX_DEPTH, MAX_NESTING, chained_too_long, check_depth, nested_too_deeply
from mpiwse.csl.syntax.lexer import Token, tokenize
from mpiwse.csl.syntax.mistakes import Stop, explain
from mpiwse.csl.syntax.tables import load_parser

_BRACKET_STEPS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
# An unfinished rule keeps at most 16 entries on the stack, so a taller one means a tree that is too deep.
_TALLEST_STACK = 16 * MAX_DEPTH
# In tokens. Few files are this long.
_FIRST_INSPECTION = 2**15


def parse(source: Source) -> nodes.File:
    """Raises CompileError at the first mistake. depth.py bounds the depth of the tree."""
    tables = load_parser()
    spellings = {terminal.name: terminal.pattern.value for terminal in tables.terminals}
    tokens = tokenize(source, {text: name for name, text in spellings.items()})
    # Untyped, because it is not fed Lark's own tokens.
    parser: Any = tables.parse_interactive()
    feed = parser.feed_token
    seen: list[Token] = []
    brackets, next_inspection = 0, _FIRST_INSPECTION
    try:
        for token in tokens:
            seen.append(token)
            declarations = feed(token)
            if token.text in _BRACKET_STEPS:
                brackets += _BRACKET_STEPS[token.text]
                if brackets > MAX_NESTING:
                    raise nested_too_deeply(token.span)
            if len(seen) == next_inspection:
                next_inspection *= 2
                _inspect(parser.parser_state.value_stack, token)
    except UnexpectedToken:
        accepted = {spellings.get(name, name) for name in parser.accepts()}
        raise explain(Stop(seen, _next_if_valid(tokens), accepted)) from None
    check_depth(declarations)
    return nodes.File(Span(source, 1, 1), declarations)


def _inspect(stack: list[Any], latest: Token) -> None:
    """Refuses a huge file that is already too deep, without reading the rest. Doubling keeps the cost linear."""
    unfinished = (part[0] if isinstance(part, list) and part else part for part in stack)
    check_depth(part for part in unfinished if isinstance(part, nodes.Node))
    if len(stack) > _TALLEST_STACK:
        is_chain = sum(isinstance(part, Token) and part.text == "else" for part in stack) > MAX_NESTING
        raise (chained_too_long if is_chain else nested_too_deeply)(latest.span)


def _next_if_valid(tokens: Iterator[Token]) -> Token | None:
    with suppress(CompileError):
        return next(tokens, None)
    return None
