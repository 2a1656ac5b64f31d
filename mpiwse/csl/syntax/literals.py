"""The values of numbers, characters and strings as they are written."""

import math
import re
import sys

from mpiwse.csl.errors import CompileError, Span

# Converting digits takes quadratic time, and Python may be set to refuse more than 640.
MAX_NUMBER_LENGTH = 600

_BASES = {"0x": 16, "0o": 8, "0b": 2}
_SIMPLE_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": "\0", "\\": "\\", "'": "'", '"': '"'}
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u\{[0-9a-fA-F]{1,6}\}|.)")
_STRAY_UNDERSCORE = re.compile(r"(?<![0-9a-fx])_|_(?![0-9a-f])")
_SURROGATES = range(0xD800, 0xE000)


def literal_value(text: str, span: Span) -> bool | int | float | bytes:
    if text[0] == '"':
        return _string(text, span)
    if text[0] == "'":
        return _character(text, span)
    if text in ("true", "false"):
        return text == "true"
    return _number(text, span)


def _number(text: str, span: Span) -> int | float:
    if len(text) > MAX_NUMBER_LENGTH:
        raise CompileError(f"this number is longer than {MAX_NUMBER_LENGTH} characters, which is the limit", span)
    if text.isdigit():
        return int(text)
    lowered = text.lower()
    base = _BASES.get(lowered[:2], 10)
    try:
        if base == 16 and ("." in lowered or "p" in lowered) and not _STRAY_UNDERSCORE.search(lowered):
            value = float.fromhex(lowered.replace("_", ""))
        elif base == 10 and ("." in lowered or "e" in lowered):
            value = float(lowered)
        else:
            return int(lowered, base)
    except OverflowError:
        value = math.inf
    except ValueError:
        has_suffix = re.fullmatch(r"[\d.]+(e[+-]?\d+)?([ful]+|[fiu]\d+)", lowered)
        advice = "; CSL has no suffixes, so give it a type with @as" if has_suffix else ""
        raise CompileError(f"'{text}' is not a valid number{advice}", span) from None
    if math.isinf(value):
        raise CompileError(f"'{text}' is too large for a floating-point number", span)
    return value


def _character(text: str, span: Span) -> int:
    encoded = _string(text, span)
    if len(encoded) == 1:
        return encoded[0]
    try:
        return ord(encoded.decode())
    except (TypeError, UnicodeDecodeError):
        raise CompileError("single quotes hold exactly one character; a string takes double quotes", span) from None


def _string(text: str, span: Span) -> bytes:
    pieces, done = [], 1
    for escape in _ESCAPE.finditer(text):
        pieces.append(text[done : escape.start()].encode(errors="replace"))
        pieces.append(_escaped(escape[1], Span(span.source, span.line, span.column + escape.start())))
        done = escape.end()
    pieces.append(text[done:-1].encode(errors="replace"))
    return b"".join(pieces)


def _escaped(code: str, span: Span) -> bytes:
    if code in _SIMPLE_ESCAPES:
        return _SIMPLE_ESCAPES[code].encode()
    if len(code) == 1:
        raise CompileError(r"""unknown escape; CSL has \n, \r, \t, \0, \\, \', \", \xNN and \u{NNNN}""", span)
    if code[0] == "x":
        return bytes.fromhex(code[1:])
    point = int(code[2:-1], 16)
    if point > sys.maxunicode or point in _SURROGATES:
        raise CompileError(f"'\\{code}' is not a Unicode character", span)
    return chr(point).encode()
