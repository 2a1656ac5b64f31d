"""An MLIR file as text: the quick checks that come before parsing, and its independent parts."""

from __future__ import annotations

import re
from bisect import bisect_right
from pathlib import Path

from mpiwse.common.errors import InputError
from mpiwse.common.text import read_text
from mpiwse.stencil.frontends.mlir.spellings import STRING, modernise_text

# xDSL's parser recurses, by up to a dozen Python frames for each bracket.
MAX_NESTING = 64

_COMMENT = re.compile(rf"({STRING})|//[^\n]*|\"[^\n]*")
# xDSL takes exponential time to reject a bad string, and builds an integer as wide as its type.
_LANDMARK = re.compile(
    rf"(?P<skip>{STRING}|->|<=)|(?P<separator>// -----[ \t]*$)|//[^\n]*|(?P<quote>\")"
    r"|(?P<opener>[(\[{<])|(?P<closer>[)\]}>])|(?P<wide>(?<![\w%@.$])[su]?i\d{7,}|xi\d{7,})"
    r"|(?P<placeholder>#(?:[xyz]_dim(?:_pad)?|iter_count)\b)",
    re.MULTILINE,
)
_OPENER_OF = {")": "(", "]": "[", "}": "{"}


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path)
        self._lines = text.split("\n")
        self.parts = [SourcePart(self, line, part) for line, part in self._split(text)]
        if not any(part.text.strip() for part in self.parts):
            raise self.error(1, "the file is empty, or has only comments.")
        self.last_line = text.rstrip().count("\n") + 1

    def origin(self, line: int) -> str:
        return f"{self.path}:{line}"

    def error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.origin(line)}: {message}")

    def line(self, number: int) -> str:
        return self._lines[number - 1]

    def _split(self, text: str) -> list[tuple[int, str]]:
        """Checks strings and brackets, and cuts at each `// -----` that is outside all brackets."""

        def line_at(position: int) -> int:
            return text.count("\n", 0, position) + 1

        parts, start, first_line = [], 0, 1
        open_at: list[int] = []
        for match in _LANDMARK.finditer(text):
            kind, token, at = match.lastgroup, match[0], match.start()
            if kind == "opener":
                open_at.append(at)
                if len(open_at) > MAX_NESTING:
                    raise self.error(line_at(at), f"brackets nest more than {MAX_NESTING} deep, the limit.")
            elif token == ">":
                if open_at and text[open_at[-1]] == "<":
                    open_at.pop()
            elif kind == "closer":
                # An angle bracket may be a comparison, so whether those match is left to the parser.
                while open_at and text[open_at[-1]] == "<":
                    open_at.pop()
                if not open_at:
                    raise self.error(line_at(at), f"this '{token}' closes nothing.")
                if text[opened := open_at.pop()] != _OPENER_OF[token]:
                    problem = f"this '{token}' does not match the '{text[opened]}' on line {line_at(opened)}."
                    raise self.error(line_at(at), problem)
            elif kind == "separator" and not open_at:
                parts.append((first_line, text[start:at]))
                start, first_line = at, first_line + text.count("\n", start, at)
            elif kind == "quote":
                cut_off = "\n" not in text[at:].rstrip()
                problem = "the file ends in a string. Is it cut off?"
                raise self.error(line_at(at), problem if cut_off else "a string is unclosed or has a bad escape.")
            elif kind == "wide":
                raise self.error(line_at(at), "this integer type is too wide.")
            elif kind == "placeholder":
                raise self.error(line_at(at), _placeholder_message(token))
        if open_at:
            bracket = f"the '{text[open_at[-1]]}' on line {line_at(open_at[-1])}"
            problem = f"the file ends before {bracket} is closed. Is it cut off?"
            raise self.error(line_at(len(text.rstrip())), problem)
        return [*parts, (first_line, text[start:])]


class SourcePart:
    """What lies between two separators: a module of its own, without comments and in today's spelling."""

    def __init__(self, source: Source, first_line: int, text: str) -> None:
        self.source, self.first_line = source, first_line
        self.text = modernise_text(_COMMENT.sub(lambda match: match[1] or "", text))
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", self.text))]

    def line_at(self, position: int) -> int:
        return self.first_line + bisect_right(self._line_starts, position) - 1

    def error_at(self, position: int, message: str) -> InputError:
        """An error that quotes the line, and points into it unless its spelling has been changed."""
        line = self.line_at(position)
        written, before = (
            self.source.line(line),
            self.text[self._line_starts[line - self.first_line] : position],
        )
        if not written.startswith(before):
            return self.source.error(line, f"{message}\n    {written.strip()[:160]}")
        lead = before.lstrip()[-80:]
        quoted = (lead + written[len(before) :][:80]).replace("\t", " ")
        where = f"{self.source.origin(line)}:{len(before) + 1}"
        return InputError(f"{where}: {message}\n    {quoted}\n    {' ' * len(lead)}^")


def _placeholder_message(name: str) -> str:
    return (
        f"{name} is a size placeholder, which the wse-stencil artifact's scripts fill in. Replace each "
        "placeholder with a number: #x_dim (and y, z) with the number of cells that are updated, #x_dim_pad "
        "with that plus the stencil's radius, and #iter_count with the number of steps."
    )
