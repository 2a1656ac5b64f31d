"""Places in CSL source, and the failures that point at them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from mpiwse.common.errors import InputError, RunError

_WIDEST_EXCERPT = 160
_LONGEST_CHAIN = 12


@dataclass(eq=False)
class Source:
    """One file. `name` is its path as the user would write it, or `<name>` for a standard library."""

    name: str
    text: str = field(repr=False)

    @property
    def is_library(self) -> bool:
        return self.name.startswith("<")

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")


class Span(NamedTuple):
    """Where something starts. Both numbers count from 1."""

    source: Source
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The source line, with a caret under the column."""
        lines = self.source.lines
        first = max(self.column - _WIDEST_EXCERPT // 2, 0) if self.column > _WIDEST_EXCERPT else 0
        text = lines[min(self.line, len(lines)) - 1][first : first + _WIDEST_EXCERPT]
        shown = "".join(letter if letter.isprintable() else " " if letter == "\t" else "?" for letter in text)
        return f"    {shown.rstrip()}\n    {' ' * (self.column - 1 - first)}^"


class CompileError(InputError):
    """A fault in the source. Whoever it passes on its way out adds its place, and a link of the chain."""

    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message)
        self.message, self.span = message, span
        self.chain: list[str] = []
        self.is_placed = False

    def within(self, what: str, span: Span | None) -> None:
        self.chain.append(f"  {what}" + (f" at {span}" if span else ""))

    def __str__(self) -> str:
        chain = self.chain
        if len(chain) > _LONGEST_CHAIN:
            half = _LONGEST_CHAIN // 2
            chain = [*chain[:half], f"  ({len(chain) - 2 * half} more)", *chain[-half:]]
        head = f"{self.span}: {self.message}\n{self.span.excerpt()}" if self.span else self.message
        return "\n".join([head, *chain])


class Fault(RunError):
    """A PE did what the hardware would not survive."""


class Stall(RunError):
    """The host waits for something that can no longer happen."""
