"""Carries out a prepared job: its steps, its checks and its output."""

from contextlib import ExitStack
from dataclasses import replace

from mpiwse.api.job import Job
from mpiwse.api.result import Result, Verification
from mpiwse.api.stepping import Leg, Watcher, non_finite_report
from mpiwse.api.verifying import MOST_TIMES_PLAIN_ERROR, verify
from mpiwse.common.errors import RunError
from mpiwse.fabric import host
from mpiwse.fabric.exchange import gather_everywhere
from mpiwse.fabric.survey import digest
from mpiwse.fabric.world import World
from mpiwse.store.components import joined


def failure_of(result: Result) -> RunError:
    error = RunError(result.failure)
    error.result, error.on_all_ranks = result, True
    return error


def execute(job: Job, world: World, watcher: Watcher) -> Result:
    """A run that fails leaves any earlier output as it was, and says why in `failure`."""
    demands = world.gather_all(host.Demand.here(job.bytes_on(world.rank)))
    with world.together():
        host.require_memory(demands, "the run")
    with ExitStack() as cleanup:
        keeper = None
        if job.settings.checkpoints:
            from mpiwse.api.checkpointing import Keeper
            from mpiwse.store.folder import CheckpointFolder

            keeper = Keeper(job, world, cleanup.enter_context(CheckpointFolder(world, job.settings.checkpoints.folder)))
        with world.together():
            if world.rank == 0:
                job.check_output()
        leg = _csl_leg(job, world, watcher) if job.emitted else Leg(job, world, watcher, keeper)
        final = leg.run()
        if leg.stopped:
            return leg.result()

        # Verification may need the room that the fields take, so they are put to every other use first.
        fingerprint, failure = digest(world, final), non_finite_report(job, world, final, job.program.steps)
        gathered = {name: gather_everywhere(world, final[name]) for name in final} if job.settings.gather else {}
        draft = verdict = None
        if job.settings.output is not None and not failure:
            from mpiwse.store.fields import FieldFile

            draft = cleanup.enter_context(FieldFile(world, job.settings.output))
            with leg.timing("io"):
                draft.write(final)

        def on_step(step: int) -> None:
            watcher.progress("verifying", step, job.program.steps)
            if keeper and (reason := keeper.reason_to_stop(clock=False)):
                raise _Stop(reason)

        if job.settings.verify and not failure:
            try:
                verdict = verify(job, world, final, on_step)
            except _Stop as stop:
                return replace(leg.result(), stopped=str(stop))
            failure = _mismatch_report(verdict)
        result = replace(
            leg.result(), digest=fingerprint, fields=joined(gathered), verification=verdict, failure=failure
        )
        if draft and not failure:
            draft.publish(result.as_dict())
        return result


def _csl_leg(job: Job, world: World, watcher: Watcher) -> Leg:
    from mpiwse.api.csl_engine import CslLeg

    return CslLeg(job, world, watcher)


class _Stop(Exception):
    """Leaves a verification, on every rank at once."""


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
