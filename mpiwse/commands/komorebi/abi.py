"""Reads what a script shares with its kernels from their headers: constants, and the fields of structs."""

import ast
import operator
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path

from mpiwse.commands.cpp.compiler import INCLUDE
from mpiwse.commands.device.broadcast import MOST_BROADCASTS
from mpiwse.commands.errors import BadCall
from mpiwse.commands.komorebi.errors import Figures
from mpiwse.commands.komorebi.layout import MOST_BROADCAST_CORES
from mpiwse.commands.program import MOST_COUNTERS
from mpiwse.commands.words import MASK
from mpiwse.common.text import read_text

# Those that our headers do not need.
_LIMITS = {
    "KM_COUNTERS_MAX": MOST_COUNTERS,
    "KM_BROADCASTS": MOST_BROADCASTS,
    "KM_BROADCAST_RANKS": MOST_BROADCAST_CORES,
}
_DEFINITION = re.compile(
    r"\bconstexpr\s+(?:std::)?uint32_t\s+(?P<constant>k\w+)\s*=(?P<value>[^;]*);"
    r"|^[ \t]*#[ \t]*define[ \t]+(?P<macro>KM[A-Z]*_\w+)[ \t]+(?P<text>\S.*)"
    r"|\benum\b[^{};]*\{(?P<members>[^{}]*)\}",
    re.MULTILINE,
)
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}
_TYPE_BYTES = {"uint8_t": 1, "uint16_t": 2, "uint32_t": 4, "int32_t": 4, "float": 4, "uint64_t": 8}


class HeaderError(BadCall):
    """A definition that cannot be read with certainty."""


@dataclass(frozen=True)
class Headers:
    """Ours. That of broadcasts is the last of `device`, where scripts look for it."""

    device: tuple[Path, ...]
    constants: dict[str, int]

    def __getitem__(self, name: str) -> int:
        return self.constants[name]


@cache
def headers() -> Headers:
    paths = sorted((INCLUDE / "mpiwse").glob("*.hpp"), key=lambda path: (path.stem == "broadcast", path))
    definitions = [each for path in paths for each in _definitions(_without_comments(path))]
    found, count = Figures(_LIMITS), 0
    # One may use that of a later file. Those that need the compiler, as in a template, are not for scripts.
    while count < len(found):
        count = len(found)
        for name, text in definitions:
            with suppress(HeaderError):
                found[name] = _evaluate(text, found, {}, name)
    return Headers(tuple(paths), found)


def constants(
    *paths: str | PathLike[str], sizes: Mapping[str, int] | None = None, known: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Each `constexpr uint32_t kName`, `#define KM_NAME` and member of an enum. They may use those that are `known`."""
    found: dict[str, int] = {}
    for path in map(Path, paths):
        for name, text in _definitions(_compiled_part(path)):
            value = _evaluate(text, {**(known or {}), **found}, sizes or {}, f"{path}: {name}")
            if found.setdefault(name, value) != value:
                raise HeaderError(f"{path}: {name} is both {found[name]} and {value}.")
    return found


def struct_fields(path: str | PathLike[str], name: str) -> list[str]:
    text, body = _without_comments(Path(path)), r"\s*\{([^{}]*)\}\s*"
    found = re.findall(
        rf"\bstruct\s+{re.escape(name)}{body};|\btypedef\s+struct\s*\w*{body}{re.escape(name)}\s*;", text
    )
    if len(found) != 1:
        raise HeaderError(f"{path}: needs one struct {name} of plain words, and has {len(found)}.")
    members = "".join(found[0])
    if not re.fullmatch(r"(\s*uint32_t\s+\w+(\s*,\s*\w+)*\s*;)*\s*", members):
        raise HeaderError(f"{path}: each member of struct {name} must be a plain uint32_t.")
    return [word for word in re.findall(r"\w+", members) if word != "uint32_t"]


def _without_comments(path: Path) -> str:
    text = re.sub(r"\\\r?\n", "", read_text(path))
    return re.sub(
        r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', lambda found: '""' if found[1] else " ", text, flags=re.S
    )


def _compiled_part(path: Path) -> str:
    """Only `#if 0`, `#if 1` and guards are decided. Any other condition depends on how the kernel is built."""
    text = re.sub(r"#\s*ifndef\s+(\w+)(?=\s*#\s*define\s+\1\b)", "#if 1", _without_comments(path))
    kept: list[str] = []
    conditions: list[bool | None] = []
    for number, part in enumerate(re.split(r"^[ \t]*#[ \t]*((?:if|el|endif).*)", text, flags=re.MULTILINE)):
        if number % 2 and part.startswith("if"):
            conditions.append({"if0": False, "if1": True}.get("".join(part.split())))
        elif number % 2:
            if not conditions:
                raise HeaderError(f"{path}: #{part.strip()} has no #if.")
            last = conditions.pop()
            if not part.startswith("endif"):
                conditions.append(not last if last is not None and part.startswith("else") else None)
        elif False not in conditions:
            if None in conditions and _DEFINITION.search(part):
                raise HeaderError(f"{path}: a constant lies under an #if, which only the compiler can decide.")
            kept.append(part)
    return "\n".join(kept)


def _definitions(text: str) -> Iterator[tuple[str, str]]:
    for found in _DEFINITION.finditer(text):
        if found["members"] is None:
            yield found["constant"] or found["macro"], found["value"] or found["text"] or ""
            continue
        following = "0"
        for member in filter(str.strip, found["members"].split(",")):
            name, _, value = map(str.strip, member.partition("="))
            yield name, value or following
            following = f"{name} + 1"


def _evaluate(text: str, names: Mapping[str, int], sizes: Mapping[str, int], what: str) -> int:
    """Every step must fit 32 unsigned bits, so that C++ gives the same whatever the types."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                result = number
            case ast.Name(name) if name in names:
                result = names[name]
            case ast.Call(ast.Name("sizeof"), [ast.Name(name)]):
                result = {**_TYPE_BYTES, **sizes}[name]
            case ast.BinOp(left, ast.LShift() | ast.RShift(), right) if value(right) > 31:
                raise ValueError
            case ast.BinOp(left, operation, right):
                result = _OPERATORS[type(operation)](value(left), value(right))
            case _:
                raise ValueError
        if not 0 <= result <= MASK:
            raise ValueError
        return result

    plain = re.sub(r"\b(0[xX][\da-fA-F]+|0[bB][01]+|\d+)[uUlL]+\b", r"\1", re.sub(r"\w*::|(?<=\w)'(?=\w)", "", text))
    try:
        return value(ast.parse(" ".join(plain.split()), mode="eval").body)
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        raise HeaderError(
            f"{what} = {text.strip():.80} is not arithmetic on numbers and known names, within 32 unsigned bits."
        ) from None
