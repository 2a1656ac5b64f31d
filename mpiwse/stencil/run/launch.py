"""What `mpiwse run` does beyond `mpiwse.run`: dry runs, and starting its own ranks."""

import io
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from math import prod

from mpiwse.common import stopping
from mpiwse.common.errors import InputError
from mpiwse.common.units import counted
from mpiwse.common.values import parse_shape, whole_number
from mpiwse.fabric import host
from mpiwse.fabric.launcher import become_launcher, current_launcher, in_batch_job
from mpiwse.fabric.world import World, current_world
from mpiwse.stencil.run.api import prepare_together
from mpiwse.stencil.run.execute import execute
from mpiwse.stencil.run.job import Settings, prepare
from mpiwse.stencil.run.leg import Watcher
from mpiwse.stencil.run.result import Result
from mpiwse.stencil.run.workloads import Problem


def run_from_command_line(
    problem: Problem,
    settings: Settings,
    ranks: str | None,
    dry_run: bool,
    watcher: Watcher,
    arguments: Sequence[str],
) -> Result:
    """`arguments` are this command's own, which each rank gets again if ranks have to be started."""
    world = current_world()
    with world.together():
        wanted = _rank_count(ranks, settings, world, dry_run)
    if wanted != world.size and not dry_run:
        _start_ranks(problem, settings, wanted, watcher, arguments)

    # Standard output is for the result alone, so what the user's file prints goes to standard error, once.
    with redirect_stdout(io.StringIO() if world.rank else sys.stderr):
        job = prepare_together(problem, settings, world, wanted)
        for notice in job.forecast.notices:
            watcher.notice(notice)
        if not dry_run:
            return execute(job, world, watcher)
    with world.together():
        job.check_output()
    return job.forecast


def _rank_count(option: str | None, settings: Settings, world: World, dry_run: bool) -> int:
    launcher = current_launcher()
    if option is None:
        tiles = parse_shape(settings.tiles, "--tiles", most_axes=2) if settings.tiles is not None else ()
        return world.size if launcher else prod(tiles)
    wanted = whole_number(option, "--ranks")
    if wanted < 1:
        raise InputError("--ranks must be at least 1.")
    if launcher and wanted != world.size and not dry_run:
        raise InputError(
            f"--ranks {wanted}, but {launcher.name} started {counted(world.size, 'rank')}. "
            "Under a launcher, leave --ranks out."
        )
    return wanted


def _start_ranks(problem: Problem, settings: Settings, ranks: int, watcher: Watcher, arguments: Sequence[str]) -> None:
    """Checks the run first, so that bad input costs no launch and comes without the launcher's own noise."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        job = prepare(problem, settings, ranks, host.cache_bytes_per_core())
    job.check_output()
    # In a batch job the ranks may go to other nodes, and only they can tell what memory they have.
    if not in_batch_job():
        here = host.Demand.here(0)
        demands = [here._replace(needed=here.needed + job.bytes_on(rank)) for rank in range(ranks)]
        host.require_memory(demands, "the run")
    # -P keeps a folder named mpiwse in the working directory from being imported in place of this package.
    become_launcher(ranks, [sys.executable, "-P", "-m", "mpiwse", *arguments], watcher.handover() | stopping.handover())
