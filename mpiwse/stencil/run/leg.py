"""The step loop: takes a job's fields from their start, or a checkpoint, to its last step or a stop."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from mpiwse.common.units import counted
from mpiwse.fabric import host
from mpiwse.fabric.memory import TileArray
from mpiwse.fabric.world import World
from mpiwse.stencil.endings import Stop
from mpiwse.stencil.engines.execution import Engine, Execution
from mpiwse.stencil.run.health import Health, non_finite_report
from mpiwse.stencil.run.job import Job
from mpiwse.stencil.run.result import Ending, Measured, Result
from mpiwse.stencil.run.starting_values import fill_fields

if TYPE_CHECKING:
    from mpiwse.stencil.run.checkpoints import Keeper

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
        self._health: Health | None = None
        # Whether the program has left its time loop, or stopped.
        self._is_over = False
        self._ending: Ending | None = None
        self.stop: Stop | None = None
        # Why the leg ends before the program does: it was asked to, or it has turned non-finite.
        self.stopped: str | None = None
        self.failure: str | None = None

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
        """The results: at the end, or where the run was stopped or failed."""
        job, world, program = self._job, self._world, self._job.program
        execution = Execution(job.plan, world, job.layouts, job.blocking, _engine_for(job))
        self._start(execution)
        self._first_step = self._last_step = execution.step
        self._is_over = program.endings.loop_is_over(world, execution.named_arrays())
        if self._keeper:
            self._health = Health(program, world, execution.named_arrays(), execution.step)
        self._take_steps(execution)
        if not self.stopped and not self.failure:
            self._finish(execution)
        arrays = execution.named_arrays()
        return {name: arrays[name] for name in program.results_at(self.stop)}

    def _take_steps(self, execution: Execution) -> None:
        program, keeper, steps = self._job.program, self._keeper, self._job.program.steps
        health_check = execution.step + _FIRST_HEALTH_CHECK
        self._watcher.progress("running", execution.step, steps)
        while self._has_steps_left(execution) and not self.stopped and not self.failure:
            due = keeper.next_due(execution.step) if keeper else steps
            self._advance(execution, min(due, health_check, steps))
            if not self._has_steps_left(execution):
                break
            if (execution.step == due or self.stopped) and (report := self._save(execution)):
                self.failure, self.stopped = report, None
            if execution.step == health_check and not self.stopped and not self.failure:
                health_check += 7 * (health_check - self._first_step)
                # It goes on, since a stencil may start from infinities and replace them all in time.
                if report := non_finite_report(program, self._world, execution.named_arrays(), execution.step):
                    self._notify(report)
                    health_check = steps

    def _has_steps_left(self, execution: Execution) -> bool:
        return execution.step < self._job.program.steps and not self._is_over

    def _finish(self, execution: Execution) -> None:
        program, endings = self._job.program, self._job.program.endings
        # What follows the loop may yet replace the cells, so the results decide whether the run has failed.
        if self._save(execution):
            self._notify(f"step {execution.step:,} is non-finite, and is not saved. {self._kept()}")
        when = f"in step {execution.step:,} of {program.steps:,}" if execution.step else "before the time loop"
        early = endings.stop_reached(self._world, execution.named_arrays())
        if execution.step or not early:
            execution.run_once(self._job.plan.finish)
        self.stop = stop = endings.stop_reached(self._world, execution.named_arrays())
        if stop:
            when = when if early else f"after the time loop, which took {counted(execution.step, 'step')}"
            self._ending = Ending(stop.statement, stop.origin, when, stop.status or 0, stop.left_out)
            if stop.left_out:
                names = ", ".join(stop.left_out)
                self._notify(f"{stop.origin}: the results lack {names}, whose state at this statement is not known.")
        elif endings.loop_is_left(self._world, execution.named_arrays()):
            self._ending = Ending("EXIT", endings.loop, when)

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
        steps, endings = self._job.program.steps, self._job.program.endings
        execution.plan_ahead(stop)
        execution.exchange_seconds = 0.0
        with self.timing("steps"):
            while execution.step < stop and not self.stopped and not self._is_over:
                execution.advance(stop)
                self._watcher.progress("running", execution.step, steps)
                if endings.flags:
                    self._is_over = endings.loop_is_over(self._world, execution.named_arrays())
                if self._keeper and self._has_steps_left(execution):
                    self.stopped = self._keeper.reason_to_stop()
        self._seconds["exchange"] += execution.exchange_seconds
        self._last_step = execution.step

    def _save(self, execution: Execution) -> str | None:
        """If the run has turned non-finite, saves nothing and says so."""
        if not self._keeper or not self._health:
            return None
        arrays, so_far = execution.named_arrays(), self.result()
        with self.timing("io"):
            if self._health.has_turned(arrays):
                return f"{non_finite_report(self._job.program, self._world, arrays, execution.step)} {self._kept()}"
            self._keeper.save(execution, so_far)
        return None

    def _kept(self) -> str:
        newest = self._keeper and self._keeper.newest
        return f"The newest checkpoint is still {newest}." if newest else "There is no checkpoint."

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
            steps=self._last_step if self._ending else self._job.program.steps,
            ended=self._ending,
            failure=self.failure,
            status=int(bool(self.failure)),
        )


def _engine_for(job: Job) -> Engine:
    if job.forecast.engine == "numpy":
        from mpiwse.stencil.engines.numpy_engine import NumpyEngine

        return NumpyEngine(job.plan, job.layouts, job.blocking)
    from mpiwse.stencil.engines.fused import FusedEngine

    return FusedEngine(job.plan, job.layouts, job.blocking)
