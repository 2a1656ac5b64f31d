"""`mpiwse.run`, and the preparing of one job on all ranks."""

import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from mpiwse.common import hosted
from mpiwse.common.errors import InputError
from mpiwse.common.values import Scalar
from mpiwse.fabric import host
from mpiwse.fabric.visibility import require_same_files
from mpiwse.fabric.world import World, current_world
from mpiwse.stencil import initial
from mpiwse.stencil.run.execute import execute, failure_of
from mpiwse.stencil.run.job import Job, Settings, look_at_input, prepare
from mpiwse.stencil.run.leg import Watcher
from mpiwse.stencil.run.result import Result
from mpiwse.stencil.run.sources import Fill
from mpiwse.stencil.run.workloads import Problem, Workload, file_of


def run(
    workload: Workload,
    *,
    size: str | None = None,
    grid: Sequence[int] | str | None = None,
    steps: int | None = None,
    parameters: Mapping[str, Scalar] | None = None,
    entry: str | None = None,
    axes: str | None = None,
    macros: Sequence[str] = (),
    machine: str | PathLike[str] = "wse3",
    engine: str = "fused",
    tiles: Sequence[int] | str | None = None,
    fields: Mapping[str, Any] | None = None,
    fill: Mapping[str, float | str] | Sequence[str] | str | None = None,
    input: str | PathLike[str] | None = None,
    output: str | PathLike[str] | None = None,
    verify: bool = False,
    gather: bool = True,
) -> Result:
    """Runs a stencil, a built-in's name, or a Python, MLIR or Fortran file. The options are those of `mpiwse run`.

    parameters: what `--set` gives.
    macros: what `-D` gives, as "NAME" or "NAME=VALUE".
    fields: starting values by name: an array, a number, or a function of the index arrays.
    fill: what `--fill` gives, as its words or as a mapping from names to numbers and "noise".
    gather: whether every rank gets the whole of each final field, in `result.fields`.

    Under a launcher every rank must make the same call. Raises `InputError` for bad input, and `RunError`
    if the result is not finite or does not verify. Notices are also issued as warnings, on rank 0.
    """
    if hosted.is_hosted:
        hosted.admit("mpiwse.run", hosted.STENCIL_OPTIONS)
    world = current_world()
    problem = Problem(
        workload,
        size,
        grid,
        steps,
        dict(parameters or {}),
        entry,
        axes,
        [macros] if isinstance(macros, str) else list(macros),
    )
    paths = [None if path is None else Path(path) for path in (input, output)]
    settings = Settings(
        machine, engine, tiles, dict(fields or {}), paths[0], paths[1], verify, gather, None, Fill.parse(fill)
    )
    with world.ending_all_on_failure():
        result = execute(prepare_together(problem, settings, world, world.size), world, Watcher())
    for notice in result.notices * (world.rank == 0):
        warnings.warn(f"mpiwse: {notice}", stacklevel=2)
    if hosted.is_reporting:
        hosted.results["stencil_runs"].append(result.as_dict())
    if result.failure:
        raise failure_of(result)
    return result


def prepare_together(problem: Problem, settings: Settings, world: World, ranks: int) -> Job:
    """The job for `ranks` ranks, which differ from those of `world` only in a dry run."""
    cache_bytes = world.from_first(host.cache_bytes_per_core())
    file = look_at_input(settings, world)
    with world.together():
        job = prepare(problem, settings, ranks, cache_bytes, file)
        sources = {field.name: field.initial for field in job.program.named_fields} | dict(settings.fields)
        given = [initial.fingerprint(source, name) for name, source in sources.items() if world.size > 1]
    seen = world.gather_all(
        (given, job.program.fingerprint, job.program.steps, job.tiling, job.blocking, job.from_input, job.machine)
    )
    with world.together():
        if differing := [rank for rank, theirs in enumerate(seen) if theirs != seen[0]]:
            raise InputError(
                f"{job.program.name}: rank {differing[0]} has a different stencil or starting values from rank 0, "
                "or another machine. Each rank loads them itself, so they must not depend on the rank, the node or "
                "unseeded random numbers."
            )
    # A stale copy may differ only in a function for starting values, which the traced stencil does not show.
    source = file_of(problem.workload)
    if not world.any(source is None):
        require_same_files(world, [source or Path()], str(source))
    return job
