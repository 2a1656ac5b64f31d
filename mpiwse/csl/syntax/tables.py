"""The parser's tables, which take a second to compute and so are cached. The cache may be damaged or shared."""

import hashlib
import io
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import lark

from mpiwse.common.cache import cache_root
from mpiwse.csl.syntax.builder import Builder

GRAMMAR = Path(__file__).with_name("csl.lark")

_CHECKSUM_BYTES = 32


@cache
def load_parser() -> lark.Lark:
    grammar = GRAMMAR.read_text(encoding="utf-8")
    key = hashlib.sha256(f"{lark.__version__} {Builder.__module__} {grammar}".encode()).hexdigest()[:32]
    path = cache_root() / "grammar" / f"{key}.tables"
    with suppress(OSError):
        stored = path.read_bytes()
        tables = stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(tables).digest() == stored[:_CHECKSUM_BYTES]:
            return lark.Lark.load(io.BytesIO(tables))
    parser = lark.Lark(grammar, parser="lalr", lexer="basic", transformer=Builder())
    saved = io.BytesIO()
    parser.save(saved)
    _store(path, saved.getvalue())
    return parser


def _store(path: Path, tables: bytes) -> None:
    """Processes that start at once each rename a whole file into place, so none needs a lock."""
    partial = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(hashlib.sha256(tables).digest() + tables)
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()
