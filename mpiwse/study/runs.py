"""A run as tables and plots need it, checked out of a `--json` object wherever that was kept."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mpiwse.common.errors import InputError
from mpiwse.common.text import read_text

T = TypeVar("T")

# How a field file starts, and the index of a checkpoint.
_HDF5_HEADS = (b"\x89HDF\r\n\x1a\n", b"mpiwse-checkpoint ")
_LARGEST = 1e30


@dataclass(frozen=True)
class Origin:
    host: str
    processor: str
    cores: int
    commit: str | None
    versions: str
    date: str


@dataclass(frozen=True)
class Run:
    """A figure is None where the result has none: a dry run measures nothing, and float64 is not modelled."""

    workload: str
    # A user's stencil may have a built-in's name.
    built_in: bool
    machine: str
    grid: tuple[int, ...]
    steps: int
    ranks: int
    tiles: tuple[int, ...] | None
    engine: str | None
    # As text, so that runs can be told apart by them.
    parameters: tuple[tuple[str, str], ...]
    points_per_step: int | None
    digest: str | None

    seconds: float | None
    gpts_per_s: float | None
    exchange_seconds: float | None
    io_seconds: float | None

    modelled_gpts_per_s: float | None
    cycles_per_step: float | None
    assumed_cycles: float | None
    flops_per_point: float | None
    memory_bytes_per_point: float | None
    fabric_bytes_per_point: float | None

    # The rest is known only of a study's runs.
    origin: Origin | None = None
    # One rank's grid, in weak scaling.
    share: tuple[int, ...] | None = None
    repeat: int | None = None
    error: str | None = None

    @property
    def oversubscribed(self) -> bool:
        return self.origin is not None and self.ranks > self.origin.cores


def read_run(path: Path) -> Run:
    """From an `--output` file, a checkpoint, or a saved `--json` object."""
    if os.path.isdir(path) or _starts_as_hdf5(path):
        from mpiwse.store.stored import read_result

        return run_from(read_result(path), str(path))
    text = read_text(path)
    try:
        return run_from(json.loads(text), str(path))
    except (ValueError, RecursionError) as error:
        line = f":{error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(
            f"{path}{line}: not a result. Give an --output file, a checkpoint, or a file with just the one "
            "object that `mpiwse run --json` printed."
        ) from None


def _starts_as_hdf5(path: Path) -> bool:
    # A pipe can be read only once.
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(32).startswith(_HDF5_HEADS)


def run_from(result: Any, where: str) -> Run:
    if not isinstance(result, dict):
        raise InputError(f"{where}: not a result: it holds {result!r:.40} in place of one JSON object.")
    if result.get("failure"):
        raise InputError(f"{where}: this run failed, so its figures are not compared: {result['failure']}")

    def optional(key: str, read: Callable[[Any], T]) -> T | None:
        table, _, name = key.rpartition(".")
        values = (optional(table, _table) or {}) if table else result
        if (value := values.get(name)) is None:
            return None
        try:
            return read(value)
        except _Expected as expected:
            raise InputError(f"{where}: {key} must be {expected}, not {value!r:.60}.") from None

    def required(key: str, read: Callable[[Any], T]) -> T:
        if (value := optional(key, read)) is None:
            raise InputError(f"{where}: not a result of mpiwse: it has no {key!r}.")
        return value

    run = Run(
        workload=required("workload", _text),
        built_in=result.get("built_in") is True,
        machine=required("machine", _text),
        grid=required("grid", _shape),
        steps=required("steps", _whole),
        ranks=required("ranks", _positive),
        tiles=optional("tiles", _shape),
        engine=optional("engine", _text),
        parameters=tuple(sorted((name, str(value)) for name, value in (optional("parameters", _table) or {}).items())),
        points_per_step=optional("points_per_step", _whole),
        digest=optional("digest", _text),
        seconds=optional("measured.seconds", _number),
        # A run of no steps has a throughput of 0, which is no measurement.
        gpts_per_s=optional("measured.gpts_per_s", _number) or None,
        exchange_seconds=optional("measured.exchange_seconds", _number),
        io_seconds=optional("measured.io_seconds", _number),
        modelled_gpts_per_s=optional("modelled.gpts_per_s", _number) or None,
        cycles_per_step=optional("modelled.cycles_per_step", _number),
        assumed_cycles=optional("modelled.assumed_cycles", _number),
        flops_per_point=optional("modelled.flops_per_point", _number),
        memory_bytes_per_point=optional("modelled.memory_bytes_per_point", _number),
        fabric_bytes_per_point=optional("modelled.fabric_bytes_per_point", _number),
        origin=Origin(
            host=required("provenance.host", _text),
            processor=required("provenance.processor", _text),
            cores=required("provenance.cores", _positive),
            commit=optional("provenance.commit", _text),
            versions=", ".join(f"{name} {v}" for name, v in required("provenance.versions", _table).items()),
            date=required("provenance.date", _text),
        )
        if result.get("provenance")
        else None,
    )
    for table in ("measured", "modelled"):
        if table not in result or (result[table] is not None and "gpts_per_s" not in result[table]):
            raise InputError(f"{where}: not a result of mpiwse: it has no '{table}.gpts_per_s'.")
    return run


class _Expected(Exception):
    """Says what a value should have been."""


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise _Expected("text")
    return value


def _table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _Expected("an object")
    return value


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < _LARGEST:
        raise _Expected("a finite number of 0 or more")
    return value


def _whole(value: Any) -> int:
    if _number(value) % 1:
        raise _Expected("a whole number")
    return int(value)


def _positive(value: Any) -> int:
    if not _whole(value):
        raise _Expected("1 or more")
    return int(value)


def _shape(value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple) or not 2 <= len(value) <= 3 or {*map(type, value)} != {int}:
        raise _Expected("a list of whole numbers")
    return tuple(map(_positive, value))
