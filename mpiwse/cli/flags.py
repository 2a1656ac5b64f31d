"""Reads the flags of the commands that pass the rest of their line on, or that must start quicker than Typer does."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import NamedTuple

from mpiwse.common.errors import InputError, unknown

_HELP_COLUMN = 34


class Flag(NamedTuple):
    name: str
    # What its value looks like. Empty if it has none.
    value: str
    help: str
    # Whatever follows its value is not a flag.
    is_last: bool = False


class HelpShown(Exception):
    pass


@dataclass(frozen=True)
class Command:
    name: str
    usage: str
    summary: str
    flags: Sequence[Flag]
    # Whether flags may follow the first word that is not one.
    mixed: bool = False

    def read(self, words: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
        """The values of each flag that was given, and the other words."""
        given: dict[str, list[str]] = defaultdict(list)
        others, rest = [], list(words)
        while rest:
            word = rest.pop(0)
            if word == "--":
                break
            if word in ("-h", "--help"):
                print(self._help())
                raise HelpShown
            if word == "-" or not word.startswith("-"):
                others.append(word)
                if self.mixed:
                    continue
                break
            flag, value = self._split(word)
            if flag.value and value is None:
                if not rest or rest[0].startswith("--"):
                    raise self.misuse(f"{flag.name} needs a value: {flag.name} {flag.value}")
                value = rest.pop(0)
            given[flag.name].append(value or "")
            if flag.is_last:
                break
        return dict(given), others + rest

    def misuse(self, message: str) -> InputError:
        return InputError(f"{message}. See `{self.name} --help`.")

    def _split(self, word: str) -> tuple[Flag, str | None]:
        by_name = {flag.name: flag for flag in self.flags}
        name, equals, value = word.partition("=")
        if name not in by_name and word[:2] in by_name and by_name[word[:2]].value:
            return by_name[word[:2]], word[2:]
        if name not in by_name:
            raise unknown("flag", name, by_name, self.name)
        if equals and not by_name[name].value:
            raise self.misuse(f"{name} takes no value")
        return by_name[name], value if equals else None

    def _help(self) -> str:
        lines = [f"Usage: {self.name} {self.usage}", "", f"  {self.summary}", "", "Options:"]
        for flag in self.flags:
            head, indent = f"  {flag.name} {flag.value}  ".ljust(_HELP_COLUMN), " " * _HELP_COLUMN
            lines.append(fill(flag.help, 100, initial_indent=head, subsequent_indent=indent))
        return "\n".join(lines)
