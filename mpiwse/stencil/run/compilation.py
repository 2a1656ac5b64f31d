"""`mpiwse compile`."""

import io
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from mpiwse.fabric import host
from mpiwse.fabric.memory import TileArray
from mpiwse.fabric.world import World, current_world
from mpiwse.stencil.emit import write_program
from mpiwse.stencil.frontends.python.definition import blaming_the_source
from mpiwse.stencil.ir import StencilProgram
from mpiwse.stencil.run.job import Job, Settings, prepare
from mpiwse.stencil.run.result import Result
from mpiwse.stencil.run.sources import arrays_of
from mpiwse.stencil.run.workloads import Problem


def compile_to(problem: Problem, settings: Settings, folder: Path, notify: Callable[[str], None]) -> Result:
    """Writes the CSL program, and gives its modelled figures."""
    world = current_world()
    with world.together(), redirect_stdout(io.StringIO() if world.rank else sys.stderr):
        job = prepare(problem, settings, 1, host.cache_bytes_per_core())
        if world.rank == 0:
            for notice in job.forecast.notices:
                notify(notice)
            plan = replace(job.plan, program=_with_input(job))
            # A field's starting values may come from a function of the user's.
            with blaming_the_source(job.program.name):
                write_program(plan, job.machine, folder, job.unset)
    return job.forecast


def _with_input(job: Job) -> StencilProgram:
    """The program, with the input's values as its fields' own."""
    if not job.input:
        return job.program
    job.input.require_whole(World())
    arrays = {name: TileArray(job.layouts[name], 0) for name in job.from_input}
    job.input.read(arrays, arrays_of(job.program))
    fields = dict(job.program.fields)
    for name, array in arrays.items():
        fields[name] = replace(fields[name], initial=array.as_user_array(array.owned)[1])
    return replace(job.program, fields=fields)
