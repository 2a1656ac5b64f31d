"""The step loop: takes a job's fields from their start, or a checkpoint, to its last step or a stop."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from mpiwse.api.job import Job
from mpiwse.api.result import Measured, Result
from mpiwse.api.starting import fill_fields
from mpiwse.common.units import counted
from mpiwse.fabric import host
from mpiwse.fabric.memory import TileArray
from mpiwse.fabric.survey import find_non_finite
from mpiwse.fabric.world import World
from mpiwse.stencil.engines.execution import Engine, Execution
from mpiwse.stencil.ir import rotation_of

if TYPE_CHECKING:
    from mpiwse.api.checkpointing import Keeper

# A long run looks for infinities after this many steps, and then each time it has gone eight times as far.
_FIRST_HEALTH_CHECK = 512


class Watcher:
    """Hears how a run is going. This one ignores it."""

    def notice(self, text: str) -> None: ...

    def progress(self, activity: str, step: int, steps: int) -> None: ...

    def handover(self) -> dict[str, str]:
        """Environment variables for the watchers of ranks that this process starts."""
        return {}


class Leg:
    """What this process does of a run. A run that is resumed has several."""

    def __init__(self, job: Job, world: World, watcher: Watcher, keeper: Keeper | None) -> None:
        self._job, self._world, self._watcher, self._keeper = job, world, watcher, keeper
        self._seconds = {"steps": 0.0, "exchange": 0.0, "io": 0.0}
        self._notices = list(job.forecast.notices)
        self._first_step = self._last_step = 0
        self.stopped: str | None = None

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        self._world.barrier()
        started = time.perf_counter()
        yield
        self._world.barrier()
        self._seconds[activity] += time.perf_counter() - started

    def _notify(self, text: str) -> None:
        self._notices.append(text)
        self._watcher.notice(text)

    def run(self) -> dict[str, TileArray]:
        """The named fields, at the end or where the run was stopped."""
        job, keeper, steps = self._job, self._keeper, self._job.program.steps
        execution = Execution(job.plan, self._world, job.layouts, job.blocking, _engine_for(job))
        self._start(execution)
        self._first_step = self._last_step = execution.step
        health_check = execution.step + _FIRST_HEALTH_CHECK
        self._watcher.progress("running", execution.step, steps)
        while execution.step < steps and not self.stopped:
            due = keeper.next_due(execution.step) if keeper else steps
            self._advance(execution, min(due, health_check, steps))
            if execution.step == health_check < steps and not self.stopped:
                health_check += 7 * (health_check - self._first_step)
                # It goes on, since a stencil may start from infinities and replace them all in time.
                if report := non_finite_report(job, self._world, execution.named_arrays(), execution.step):
                    self._notify(report)
                    health_check = steps
            if execution.step == due:
                self._save(execution)
        self._save(execution)
        if not self.stopped:
            execution.run_once(job.plan.finish)
        return execution.named_arrays()

    def _start(self, execution: Execution) -> None:
        keeper = self._keeper
        if keeper and keeper.resumes:
            with self.timing("io"):
                keeper.restore(execution, self._notify)
            return
        with self.timing("io") if self._job.from_input else nullcontext(), self._world.together():
            fill_fields(self._job, execution.named_arrays())
        if keeper:
            keeper.note_start(execution.named_arrays())
        execution.run_once(self._job.plan.setup)

    def _advance(self, execution: Execution, stop: int) -> None:
        steps = self._job.program.steps
        execution.plan_ahead(stop)
        execution.exchange_seconds = 0.0
        with self.timing("steps"):
            while execution.step < stop and not self.stopped:
                execution.advance(stop)
                self._watcher.progress("running", execution.step, steps)
                if self._keeper and execution.step < steps:
                    self.stopped = self._keeper.reason_to_stop()
        self._seconds["exchange"] += execution.exchange_seconds
        self._last_step = execution.step

    def _save(self, execution: Execution) -> None:
        if self._keeper:
            so_far = self.result()
            with self.timing("io"):
                self._keeper.save(execution, so_far)

    def result(self) -> Result:
        """The figures so far."""
        ranks = self._world.gather_all((self._seconds, host.peak_memory()))
        seconds, io_seconds = (max(spent[activity] for spent, _ in ranks) for activity in ("steps", "io"))
        steps = self._last_step - self._first_step
        measured = Measured(
            steps=steps,
            seconds=seconds,
            gpts_per_s=self._job.program.updated_points * steps / seconds / 1e9 if seconds else 0.0,
            exchange_seconds=sum(spent["exchange"] for spent, _ in ranks) / len(ranks),
            io_seconds=io_seconds,
            peak_bytes_per_rank=max(peak for _, peak in ranks),
        )
        keeper = self._keeper
        return replace(
            self._job.forecast,
            measured=measured,
            notices=tuple(self._notices),
            completed_steps=self._last_step,
            resumed_from=self._first_step if keeper and keeper.resumes else None,
            checkpoint=str(keeper.newest) if keeper and keeper.newest else None,
            stopped=self.stopped,
        )


def _engine_for(job: Job) -> Engine:
    if job.forecast.engine == "numpy":
        from mpiwse.stencil.engines.numpy_engine import NumpyEngine

        return NumpyEngine(job.plan)
    from mpiwse.stencil.engines.fused import FusedEngine

    return FusedEngine(job.plan, job.layouts, job.blocking)


def non_finite_report(job: Job, world: World, arrays: Mapping[str, TileArray], step: int) -> str | None:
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
