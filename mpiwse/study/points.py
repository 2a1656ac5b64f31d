"""Expands a study into its points, each checked as `mpiwse run` would check it, and each with a key."""

import hashlib
import io
import json
import os
from collections.abc import Iterable, Sized
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict, dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from mpiwse.common.errors import InputError
from mpiwse.common.units import counted, format_shape
from mpiwse.fabric import host
from mpiwse.machine import Machine, load_machine, machine_names
from mpiwse.runtime.options import Options
from mpiwse.stencil.run.job import Job, prepare
from mpiwse.stencil.run.result import Result
from mpiwse.stencil.run.workloads import Problem, built_ins, load_program
from mpiwse.study.measurement import Order, stamp_of
from mpiwse.study.runs import Run, run_from
from mpiwse.study.studyfile import Study, place_of

_MOST_POINTS = 1000


@dataclass(frozen=True)
class Point:
    """One workload, machine, size and rank count. The names are as the study file has them."""

    workload: str
    machine: str
    # The grid that a scaling series keeps fixed: the whole, or in weak scaling the share of a rank.
    fixed_grid: tuple[int, ...]
    forecast: Result
    # Those of `mpiwse run`.
    arguments: tuple[str, ...]
    # For each file that the run reads, what tells whether it has changed since the key was made.
    stamps: dict[str, list[int]]
    # A hash of all that defines the measurement.
    key: str

    @property
    def ranks(self) -> int:
        return self.forecast.ranks

    @property
    def notices(self) -> list[str]:
        return [f"{self.workload}: {notice}" for notice in self.forecast.notices]

    def order(self, study: Study) -> Order:
        launcher = study.slurm.launcher if study.slurm else ()
        return Order(self.key, list(self.arguments), self.stamps, study.output, list(launcher), self.ranks)

    def run(self, study: Study, record: dict[str, Any], where: str) -> Run:
        """`record` is empty if the run is still to come."""
        return replace(
            run_from(record if "measured" in record else self.forecast.as_dict() | record, where),
            workload=self.workload,
            machine=self.machine,
            share=self.fixed_grid if study.weak else None,
            error=record.get("error"),
        )

    def __str__(self) -> str:
        run = self.forecast
        return f"{self.workload} on {self.machine}, {format_shape(run.grid)}, {counted(run.ranks, 'rank')}"


def points_of(study: Study) -> list[Point]:
    sweeps = (study.workloads, study.sizes, study.machines, study.ranks)
    check_point_count(study, sweeps, "workloads, sizes, machines and ranks")
    expander = _Expander(study)
    points: dict[str, Point] = {}
    # What a workload's file prints as it loads would come once for every point.
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        for workload, size, machine, ranks in product(study.workloads, study.sizes, study.machines, study.ranks):
            try:
                point = expander.point(workload, size, machine, ranks)
            except InputError as error:
                raise _with_line(study, str(error), workload) from None
            if point.key in points:
                raise InputError(f"{study.file.path}: it names {point} twice. To run it again, set repeats.")
            points[point.key] = point
    return list(points.values())


def check_point_count(study: Study, sweeps: Iterable[Sized], names: str) -> None:
    if (count := prod(map(len, sweeps))) > _MOST_POINTS:
        raise InputError(
            f"{study.file.path}: its {names} make {count:,} points, "
            f"and the limit is {_MOST_POINTS:,}. Split it into several studies."
        )


class _Expander:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._cache_bytes = host.cache_bytes_per_core()
        self._files: dict[str, tuple[list[int], str]] = {}
        self._machines = {name: machine_of(study, name) for name in study.machines}
        self._input = path_from(study, study.input) if study.input else None

    def point(self, workload: str, size: str | tuple[int, ...] | None, machine: str, ranks: int) -> Point:
        study = self._study
        workload = workload.lower() if workload.lower() in built_ins() else workload
        problem = Problem(
            resolve(study, workload),
            size=size if isinstance(size, str) else None,
            grid=size if isinstance(size, tuple) else None,
            steps=study.steps,
            parameters=study.parameters,
            entry=study.entry,
            macros=study.macros,
        )
        share = tiles = None
        if study.weak:
            share = load_program(problem, lambda _: None).grid
            tiles = weak_tiles(share, ranks, list(self._machines.values()))
            grid = (share[0] * tiles[0], share[1] * tiles[1], share[2])
            problem = replace(problem, size=None, grid=grid[: len(size)] if isinstance(size, tuple) else grid)
        settings = Options(
            machine=resolve(study, machine),
            tiles=tiles,
            input=Path(self._input) if self._input else None,
            fill=study.fill,
        )
        job = prepare(problem, settings, ranks, self._cache_bytes)
        machine = machine.lower() if machine.lower() in machine_names() else machine
        sources = [str(name) for name in (problem.workload, settings.machine, self._input) if name]
        # An input may be a checkpoint's folder, or have its cells in other files.
        sources += [os.path.abspath(path) for path in (job.input.files if job.input else ())]
        files = {name: self._read_once(name) for name in sources if os.path.isabs(name) and os.path.isfile(name)}
        return Point(
            workload=workload,
            machine=machine,
            fixed_grid=share or job.forecast.grid,
            forecast=job.forecast,
            arguments=(*_arguments(problem, settings, ranks), *(f"--fill={word}" for word in study.fill)),
            stamps={name: stamp for name, (stamp, _) in files.items()},
            key=self._key(job, [workload, machine], [content for _, content in files.values()]),
        )

    def _key(self, job: Job, names: list[str], contents: list[str]) -> str:
        run = job.forecast
        definition = [
            [names, contents, job.program.fingerprint, self._study.parameters, self._study.output],
            [run.version, run.grid, run.steps, run.ranks, run.tiles, run.engine],
            run.modelled and asdict(run.modelled),
            *self._study.fill,
        ]
        return key_of(self._study, definition)

    def _read_once(self, name: str) -> tuple[list[int], str]:
        if name not in self._files:
            with open(name, "rb") as file:
                self._files[name] = stamp_of(name), hashlib.file_digest(file, "sha256").hexdigest()
        return self._files[name]


def key_of(study: Study, definition: list[Any]) -> str:
    # Where and how a job runs changes its times. Its account and time limit do not.
    job = study.slurm and [study.slurm.partition, study.slurm.options, study.slurm.launcher]
    return hashlib.sha256(json.dumps([*definition, job], sort_keys=True, default=str).encode()).hexdigest()[:20]


def machine_of(study: Study, name: str) -> Machine:
    try:
        return load_machine(resolve(study, name))
    except InputError as error:
        where = place_of(study.file, "machines", name)
        raise InputError(f"{where}: {str(error).removeprefix('--machine: ')}") from None


def resolve(study: Study, name: str) -> str:
    """A built-in's name stays as it is. A file is relative to the study file."""
    if Path(name).suffix or os.sep in name:
        return path_from(study, name)
    return name.lower() if name.lower() in (*built_ins(), *machine_names()) else name


def path_from(study: Study, name: str) -> str:
    return str(study.file.path.absolute().parent / os.path.expanduser(name))


def weak_tiles(share: tuple[int, ...], ranks: int, machines: list[Machine]) -> tuple[int, int]:
    """How to lay `ranks` shares side by side: within every wafer if possible, and as near a square as can be."""
    width, height = min(m.width for m in machines), min(m.height for m in machines)

    def cost(tiles: tuple[int, int]) -> tuple[bool, int, int]:
        x, y = share[0] * tiles[0], share[1] * tiles[1]
        return x > width or y > height, x + y, tiles[1]

    if share[1] == 1 or ranks > width * height:
        return ranks, 1
    return min(((ranks // b, b) for b in range(1, ranks + 1) if ranks % b == 0), key=cost)


def _arguments(problem: Problem, settings: Options, ranks: int) -> tuple[str, ...]:
    options = {
        "size": problem.size,
        "grid": problem.grid and format_shape(map(int, problem.grid)),
        "steps": problem.steps,
        "entry": problem.entry,
        "machine": settings.machine,
        "ranks": ranks,
        "tiles": settings.tiles and format_shape(map(int, settings.tiles)),
        "input": settings.input,
    }
    return (
        str(problem.workload),
        *(f"--{name}={value}" for name, value in options.items() if value is not None),
        *(f"--set={name}={value}" for name, value in problem.parameters.items()),
        *(f"-D{macro}" for macro in problem.macros),
    )


def _with_line(study: Study, message: str, workload: str) -> InputError:
    """A refusal of `mpiwse run`, at the line of the study file that it is about."""
    signs = [
        *((f"set.{name}", sign) for name in study.parameters for sign in (f"--set {name}", f"parameter {name!r}")),
        ("entry", "--entry"),
        ("macros", "-D "),
        ("fill", "--fill"),
        ("input", Path(study.input or "--input").name),
        ("ranks", "more ranks"),
        *((key, sign) for key in ("grid", "sizes") for sign in ("--grid", "--size", "the grid")),
    ]
    key = next((key for key, sign in signs if sign in message and key.split(".")[0] in study.file.values), None)
    where = place_of(study.file, key) if key else place_of(study.file, "workloads", workload)
    if "--fill" in message:
        message += ' In a study, --fill is a line such as fill = ["c=1.5", "noise"].'
    if study.weak and key in ("grid", "sizes"):
        message += " In weak scaling the grid is one rank's share, and grows with the ranks."
    return InputError(f"{where}: {message}")
