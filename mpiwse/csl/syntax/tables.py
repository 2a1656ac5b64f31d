"""The parser's tables, which take a second to compute and so are cached."""

import io
from functools import cache
from pathlib import Path

import lark

from mpiwse.common.cache import cache_root, read_cached, write_cached
from mpiwse.common.files import files_digest
from mpiwse.csl.syntax.builder import Builder

GRAMMAR = Path(__file__).with_name("csl.lark")


@cache
def load_parser() -> lark.Lark:
    key = files_digest([GRAMMAR], lark.__version__, Builder.__module__)[:32]
    path = cache_root() / "grammar" / f"{key}.tables"
    if tables := read_cached(path):
        return lark.Lark.load(io.BytesIO(tables))
    parser = lark.Lark(GRAMMAR.read_text(encoding="utf-8"), parser="lalr", lexer="basic", transformer=Builder())
    saved = io.BytesIO()
    parser.save(saved)
    write_cached(path, saved.getvalue())
    return parser
