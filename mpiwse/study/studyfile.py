"""Reads a study file, and checks the type of each value. `points.py` checks what the values mean."""

import re
import shlex
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mpiwse.api.workloads import SIZES
from mpiwse.common.errors import InputError, unknown
from mpiwse.common.options import parse_shape, whole_number
from mpiwse.common.tomlfile import TomlFile

T = TypeVar("T", bound=Hashable)

MOST_REPEATS = 100
_KEYS = (
    *("workloads", "machines", "scaling", "grid", "sizes", "ranks", "steps", "repeats"),
    *("input", "entry", "set", "output", "slurm"),
)
_SLURM_KEYS = ("partition", "account", "time", "options", "launcher")
_SCALINGS = ("strong", "weak")
# With one of these, a job would not be one run of our script in the queue that we watch.
_UNSUPPORTED_SBATCH_OPTION = re.compile(r"--(array|clusters?|wrap|test-only)(=|$)|-[aM]")


@dataclass(frozen=True)
class Slurm:
    partition: str | None
    account: str | None
    time: str | None
    options: tuple[str, ...]
    # Empty if `mpiwse run` is to start its own ranks.
    launcher: tuple[str, ...]


@dataclass(frozen=True)
class Study:
    file: TomlFile
    workloads: tuple[str, ...]
    machines: tuple[str, ...]
    weak: bool
    # Names of sizes, or grids. None stands for each workload's own grid.
    sizes: tuple[str | tuple[int, ...] | None, ...]
    ranks: tuple[int, ...]
    steps: int | None
    repeats: int
    input: str | None
    entry: str | None
    parameters: dict[str, str]
    output: bool
    slurm: Slurm | None


def place_of(file: TomlFile, key: str, item: object = None) -> str:
    """ "path:line" of a key, or of one text in its list, which may go on for several lines."""
    place = file.place(*key.split(".", 1))
    if isinstance(item, str) and place != str(file.path):
        first = int(place.rpartition(":")[2])
        for number, line in enumerate(file.text.split("\n")[first - 1 :], first):
            if not line.lstrip().startswith("#") and (f'"{item}"' in line or f"'{item}'" in line):
                return f"{file.path}:{number}"
    return place


def read_study(path: Path) -> Study:
    file = TomlFile.read(path)
    top = _Table(file, file.values, _KEYS)
    if "workloads" not in file.values:
        raise InputError(f'{path}: a study needs a line such as workloads = ["acoustic"], above any table.')
    if "grid" in file.values and "sizes" in file.values:
        raise InputError(f"{file.place('sizes')}: grid and sizes both give the size. Use one of them.")
    repeats = top.one("repeats", _count) or 1
    if repeats > MOST_REPEATS:
        raise InputError(f"{file.place('repeats')}: repeats must be at most {MOST_REPEATS}, not {repeats}.")
    return Study(
        file=file,
        workloads=top.several("workloads", _text),
        machines=top.several("machines", _text) or ("wse3",),
        weak=top.one("scaling", _choice("scaling", _SCALINGS)) == "weak",
        sizes=top.several("sizes", _choice("size", SIZES)) or _grids(top) or (None,),
        ranks=tuple(sorted(top.several("ranks", _count))) or (1,),
        steps=top.one("steps", _count),
        repeats=repeats,
        input=top.one("input", _text),
        entry=top.one("entry", _text),
        parameters=_parameters(top.table("set", None)),
        output=bool(top.one("output", _flag)),
        slurm=_slurm(top.table("slurm", _SLURM_KEYS)) if "slurm" in file.values else None,
    )


class _Table:
    """Reads values with functions that take a value and its key, and puts the line on their refusals."""

    def __init__(self, file: TomlFile, values: dict[str, Any], keys: Iterable[str] | None, prefix: str = "") -> None:
        self.file, self.values, self._prefix = file, values, prefix
        for key in values:
            if keys is not None and key not in keys:
                if key in _KEYS:
                    raise InputError(f"{self.place(key)}: {key} must be above the line [{prefix[:-1]}].")
                raise unknown("key", key, keys, self.place(key))

    def place(self, key: str, item: object = None) -> str:
        return place_of(self.file, self._prefix + key, item)

    def one(self, key: str, read: Callable[[Any, str], T]) -> T | None:
        return self._read(key, self.values[key], read) if key in self.values else None

    def several(self, key: str, read: Callable[[Any, str], T]) -> tuple[T, ...]:
        """A list, or a single value in place of one."""
        if key not in self.values:
            return ()
        given = self.values[key] if isinstance(self.values[key], list) else [self.values[key]]
        if not given:
            raise InputError(f"{self.place(key)}: {key} is empty.")
        items: dict[T, None] = {}
        for value in given:
            if (item := self._read(key, value, read)) in items:
                raise InputError(f"{self.place(key)}: {key} has {value!r:.60} twice. To run it again, set repeats.")
            items[item] = None
        return tuple(items)

    def table(self, key: str, keys: Iterable[str] | None) -> "_Table":
        values = self.values.get(key, {})
        if not isinstance(values, dict):
            raise InputError(f"{self.place(key)}: {key} must be a table, under a line [{key}], not {values!r:.60}.")
        return _Table(self.file, values, keys, f"{key}.")

    def _read(self, key: str, value: Any, read: Callable[[Any, str], T]) -> T:
        try:
            return read(value, self._prefix + key)
        except InputError as error:
            raise InputError(f"{self.place(key, value)}: {error}") from None


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise InputError(f"{key} takes text in quotes, not {value!r:.60}.")
    return value


def _flag(value: Any, key: str) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{key} must be true or false, not {value!r:.60}.")
    return value


def _count(value: Any, key: str) -> int:
    if isinstance(value, int | float) and 1 <= value < 2**53:
        try:
            return whole_number(value, key)
        except InputError:
            pass
    raise InputError(f"{key} takes a whole number of 1 or more, without quotes, not {value!r:.60}.")


def _choice(kind: str, known: Iterable[str]) -> Callable[[Any, str], str]:
    def read(value: Any, key: str) -> str:
        if (name := _text(value, key).strip().lower()) not in known:
            raise unknown(kind, value, known)
        return name

    return read


def _grids(top: _Table) -> tuple[tuple[int, ...], ...]:
    def read(value: Any, key: str) -> tuple[int, ...]:
        return parse_shape(value if isinstance(value, list) else _text(value, key), key)

    given = top.values.get("grid")
    if given and isinstance(given, list) and not any(isinstance(item, str | list) for item in given):
        return (top.one("grid", read) or (),)
    return top.several("grid", read)


def _parameters(table: _Table) -> dict[str, str]:
    def as_typed(value: Any, key: str) -> str:
        if not isinstance(value, bool | int | float | str) or "\0" in str(value):
            raise InputError(f"{key} must be one number, flag or text, not {value!r:.60}.")
        return str(value).lower() if isinstance(value, bool) else str(value).strip()

    return {name: str(table.one(name, as_typed)) for name in table.values}


def _slurm(table: _Table) -> Slurm:
    options = table.one("options", _words)
    for option in options or ():
        if _UNSUPPORTED_SBATCH_OPTION.match(option):
            raise InputError(f"{table.place('options', option)}: a study cannot follow jobs submitted with {option}.")
    return Slurm(
        partition=table.one("partition", _text),
        account=table.one("account", _text),
        time=table.one("time", _time_limit),
        # Jobs that share a node would time each other.
        options=("--exclusive",) if options is None else options,
        launcher=table.one("launcher", _words) or (),
    )


def _words(value: Any, key: str) -> tuple[str, ...]:
    """A list of arguments, or one text that is split as a shell would split it, with nothing expanded."""
    if isinstance(value, list):
        return tuple(_text(word, key) for word in value)
    try:
        return tuple(shlex.split(_text(value, key)))
    except ValueError:
        raise InputError(f"{key} has a quote that is not closed: {value!r:.60}.") from None


def _time_limit(value: Any, key: str) -> str:
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", str(value)):
        raise InputError(f'{key} must be minutes, or a limit like "1:30:00", not {value!r:.60}.')
    return str(value)
