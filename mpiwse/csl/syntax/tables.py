"""The parser's tables, which take a second to compute and so are cached."""

import hashlib
import io
from functools import cache
from pathlib import Path

import lark

from mpiwse.common.cache import cache_root, read_cached, write_cached
from mpiwse.csl.syntax.builder import Builder

GRAMMAR = Path(__file__).with_name("csl.lark")


@cache
def load_parser() -> lark.Lark:
    grammar = GRAMMAR.read_text(encoding="utf-8")
    key = hashlib.sha256(f"{lark.__version__} {Builder.__module__} {grammar}".encode()).hexdigest()[:32]
    path = cache_root() / "grammar" / f"{key}.tables"
    if tables := read_cached(path):
        return lark.Lark.load(io.BytesIO(tables))
    parser = lark.Lark(grammar, parser="lalr", lexer="basic", transformer=Builder())
    saved = io.BytesIO()
    parser.save(saved)
    write_cached(path, saved.getvalue())
    return parser
