"""The options of `mpiwse sdk` and `mpiwse exec`, for the processes under them. Any Python from 3.9 can import this."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

_VARIABLE = "_MPIWSE_SDK"


class Options(NamedTuple):
    ranks: int = 1
    queues: str = "auto"
    appliance: bool = False
    # A built-in name or an absolute path. None means the architecture that the program was compiled for.
    machine: str | None = None
    max_cycles: int | None = None
    seed: int | None = None
    # Absolute paths: the file of `mpiwse sdk --report`, and the folder of `--profile`.
    report: str | None = None
    profile: str | None = None
    # As `profile.filters` reads them.
    profile_pes: list[int] | None = None
    profile_colors: list[int] | None = None
    profile_cycles: list[int] | None = None
    # An absolute path; whether `mpiwse sdk` shares it out among scripts; and when to save and stop, by `time.time`.
    checkpoint: str | None = None
    shares_checkpoints: bool = False
    resume: bool = False
    every_seconds: float | None = None
    stop_time: float | None = None
    # Whether Devito's operators are swapped for ours, and the absolute path of the folder for their CSL.
    devito: bool = False
    emit: str | None = None
    # A file of `mpiwse sdk`, by which it learns that a script could not honour its options.
    status_file: str | None = None


def device_options(settings: Options) -> list[str]:
    """Those that are in force, and that a device must honour. The others qualify these, or are the host's own."""
    names = ("machine", "queues", "max_cycles", "seed", "profile", "checkpoint", "emit", "report")
    given = [name for name in names if getattr(settings, name) != Options._field_defaults[name]]
    return [f"--{name.replace('_', '-')}" for name in given]


def current_options() -> Options:
    return Options(**json.loads(os.environ.get(_VARIABLE, "{}")))


def set_options(settings: Options) -> None:
    os.environ[_VARIABLE] = json.dumps(settings._asdict())
