"""The parser of every command. argparse would lose the rest of a line that is passed on, and be slower to load."""

from collections.abc import Mapping, Sequence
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
    is_required: bool = False


class Given(dict[str, list[str]]):
    """The values of each flag that was given, in order."""

    def last(self, flag: str) -> str | None:
        return self[flag][-1] if flag in self else None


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
    # The other words that it needs, with their help. A name that ends in ... takes one or more. None takes any.
    operands: Mapping[str, str] | None = None

    def read(self, words: Sequence[str]) -> tuple[Given, list[str]]:
        """The flags, and the other words."""
        given, others, rest = Given(), [], list(words)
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
            given.setdefault(flag.name, []).append(value or "")
            if flag.is_last:
                break
        self._require_complete(given, others + rest)
        return given, others + rest

    def _require_complete(self, given: Given, others: list[str]) -> None:
        names = list(self.operands or ())
        missing = [f"argument {name.removesuffix('...')}" for name in names[len(others) :]]
        missing += [f"option {flag.name}" for flag in self.flags if flag.is_required and flag.name not in given]
        if missing:
            raise self.misuse(f"Missing {missing[0]}, in {self.name} {self.usage}")
        if self.operands is not None and len(others) > len(names) and not any(name.endswith("...") for name in names):
            raise self.misuse(f"{others[len(names)]!r} is one word too many: {self.name} {self.usage}")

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
        lines = [f"Usage: {self.name} {self.usage}", "", f"  {self.summary}"]
        flags = {f"{flag.name} {flag.value}": flag.help for flag in self.flags}
        for title, rows in (("Arguments:", self.operands), ("Options:", flags)):
            if rows:
                lines += ["", title, *(_help_row(name, text) for name, text in rows.items())]
        return "\n".join(lines)


def _help_row(name: str, text: str) -> str:
    return fill(text, 100, initial_indent=f"  {name}  ".ljust(_HELP_COLUMN), subsequent_indent=" " * _HELP_COLUMN)
