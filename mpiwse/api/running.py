"""Runs a job on the ranks of this world."""

import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from mpiwse.api.job import Job, Settings, prepare
from mpiwse.api.result import Measured, Result, Verification
from mpiwse.api.starting import fill_fields
from mpiwse.api.verifying import MOST_TIMES_PLAIN_ERROR, verify
from mpiwse.api.workloads import Problem, Workload
from mpiwse.common.errors import InputError, RunError
from mpiwse.common.options import Scalar
from mpiwse.common.units import counted
from mpiwse.fabric import host
from mpiwse.fabric.exchange import gather_everywhere
from mpiwse.fabric.memory import TileArray
from mpiwse.fabric.survey import digest, find_non_finite
from mpiwse.fabric.world import World, current_world
from mpiwse.stencil.engines.execution import Engine, Execution
from mpiwse.stencil.ir import rotation_of

# A long run looks for infinities at this step, and then each time it has gone eight times as far.
_FIRST_HEALTH_CHECK = 512


class Watcher:
    """Hears how a run is going. This one ignores it."""

    def notice(self, text: str) -> None: ...

    def progress(self, activity: str, step: int, steps: int) -> None: ...

    def handover(self) -> dict[str, str]:
        """Environment variables for the watchers of ranks that this process starts."""
        return {}


def run(
    workload: Workload,
    *,
    size: str | None = None,
    grid: Sequence[int] | str | None = None,
    steps: int | None = None,
    parameters: Mapping[str, Scalar] | None = None,
    entry: str | None = None,
    axes: str | None = None,
    machine: str | PathLike[str] = "wse3",
    engine: str = "fused",
    tiles: Sequence[int] | str | None = None,
    fields: Mapping[str, Any] | None = None,
    input: str | PathLike[str] | None = None,
    output: str | PathLike[str] | None = None,
    verify: bool = False,
    gather: bool = True,
) -> Result:
    """Runs a stencil, a built-in's name, or a `.py` or `.mlir` file. The options are those of `mpiwse run`.

    parameters: what `--set` gives.
    fields: starting values by name: an array, a number, or a function of the index arrays.
    gather: whether every rank gets the whole of each final field, in `result.fields`.

    Under a launcher every rank must make the same call. Raises `InputError` for bad input, and `RunError`
    if the result is not finite or does not verify. Notices are also issued as warnings, on rank 0.
    """
    world = current_world()
    problem = Problem(workload, size, grid, steps, dict(parameters or {}), entry, axes)
    paths = [None if path is None else Path(path) for path in (input, output)]
    settings = Settings(machine, engine, tiles, dict(fields or {}), paths[0], paths[1], verify, gather)
    with world.ending_all_on_failure():
        result = execute(prepare_together(problem, settings, world, world.size), world, Watcher())
    for notice in result.notices * (world.rank == 0):
        warnings.warn(f"mpiwse: {notice}", stacklevel=2)
    if result.failure:
        raise failure_of(result)
    return result


def failure_of(result: Result) -> RunError:
    error = RunError(result.failure)
    error.result, error.on_all_ranks = result, True
    return error


def prepare_together(problem: Problem, settings: Settings, world: World, ranks: int) -> Job:
    """The job for `ranks` ranks, which differ from those of `world` only in a dry run."""
    cache_bytes = world.from_first(host.cache_bytes_per_core())
    with world.together():
        job = prepare(problem, settings, ranks, cache_bytes)
    seen = world.gather_all((job.program.fingerprint, job.program.steps, job.tiling, job.blocking, job.from_input))
    with world.together():
        if differing := [rank for rank, theirs in enumerate(seen) if theirs != seen[0]]:
            raise InputError(
                f"{job.program.name}: rank {differing[0]} has a different stencil from rank 0. Each rank loads it "
                "for itself, so it must not depend on the rank, the node or unseeded random numbers."
            )
    return job


def execute(job: Job, world: World, watcher: Watcher) -> Result:
    """A run that fails leaves any earlier output as it was, and says why in `failure`."""
    demands = world.gather_all(host.Demand.here(job.bytes_on(world.rank)))
    with world.together():
        host.require_memory(demands, "the run")
        if world.rank == 0:
            job.check_output()
    final, measured = _step_loop(job, world, watcher)
    result = replace(job.forecast, measured=measured, digest=digest(world, final))
    result = replace(result, failure=_non_finite_report(job, world, final, job.program.steps))

    with ExitStack() as cleanup:
        # Verification may need the room that the fields take, so they are put to every other use first.
        draft = None
        if job.settings.output is not None and not result.failure:
            from mpiwse.store.fields import FieldFile

            draft = cleanup.enter_context(FieldFile(world, job.settings.output))
            draft.write(final)
        if job.settings.gather:
            result = replace(result, fields={name: gather_everywhere(world, array) for name, array in final.items()})
        if job.settings.verify and not result.failure:
            verdict = verify(job, world, final, lambda step: watcher.progress("verifying", step, job.program.steps))
            result = replace(result, verification=verdict, failure=_mismatch_report(verdict))
        peak = max(world.gather_all(host.peak_memory()))
        result = replace(result, measured=replace(measured, peak_bytes_per_rank=peak))
        if draft and not result.failure:
            draft.publish(result.as_dict())
    return result


def _engine_for(job: Job) -> Engine:
    if job.forecast.engine == "numpy":
        from mpiwse.stencil.engines.numpy_engine import NumpyEngine

        return NumpyEngine(job.plan)
    from mpiwse.stencil.engines.fused import FusedEngine

    return FusedEngine(job.plan, job.layouts, job.blocking)


def _step_loop(job: Job, world: World, watcher: Watcher) -> tuple[dict[str, TileArray], Measured]:
    steps = job.program.steps
    execution = Execution(job.plan, world, job.layouts, job.blocking, _engine_for(job))
    with world.together():
        fill_fields(job, execution.named_arrays())
    execution.run_once(job.plan.setup)
    execution.exchange_seconds = seconds = 0.0
    stop, healthy = _FIRST_HEALTH_CHECK, True
    watcher.progress("running", 0, steps)
    while execution.step < steps:
        stop = min(stop, steps)
        execution.plan_ahead(stop)
        world.barrier()
        started = time.perf_counter()
        while execution.step < stop:
            execution.advance(stop)
            watcher.progress("running", execution.step, steps)
        world.barrier()
        seconds += time.perf_counter() - started
        if stop < steps and healthy and (report := _non_finite_report(job, world, execution.named_arrays(), stop)):
            # It goes on, since a stencil may start from infinities and replace them all in time.
            watcher.notice(report)
            healthy = False
        stop *= 8
    times = world.gather_all((seconds, execution.exchange_seconds))
    execution.run_once(job.plan.finish)
    seconds = max(total for total, _ in times)
    rate = job.program.updated_points * steps / seconds / 1e9 if seconds else 0.0
    return execution.named_arrays(), Measured(seconds, rate, sum(part for _, part in times) / world.size, 0)


def _non_finite_report(job: Job, world: World, arrays: Mapping[str, TileArray], step: int) -> str | None:
    written = {name for s in job.program.statements for name in rotation_of(s.target, job.program.rotations)}
    found = find_non_finite(world, {name: array for name, array in arrays.items() if name in written})
    if not found:
        return None
    places = "; ".join(
        f"{name} has {counted(bad.cells, 'infinite or NaN cell')}, the first at {list(bad.first)}"
        for name, bad in found.items()
    )
    return (
        f"the result is non-finite after {counted(step, 'step')}: {places}. "
        "The scheme may be unstable with these parameters, or the input not finite."
    )


def _mismatch_report(verdict: Verification) -> str | None:
    if verdict.passed:
        return None
    gap = f"{verdict.difference:.2e} of the largest value"
    report = f"the result did not verify: it differs from a plain evaluation by {gap}"
    if verdict.error is not None:
        report += (
            f", and its error against float64 ({verdict.error:.2e}) is more than {MOST_TIMES_PLAIN_ERROR} times "
            f"that of the plain evaluation ({verdict.plain_error:.2e})"
        )
    return f"{report}."
