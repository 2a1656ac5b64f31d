"""Runs an operator's jobs from the script's rank, and gives their figures."""

from collections.abc import Sequence
from functools import cache

from mpiwse.common.units import format_shape
from mpiwse.common.version import __version__
from mpiwse.devito.job import Job
from mpiwse.devito.part import OperatorPart, Outcome
from mpiwse.devito.refusal import Unmappable
from mpiwse.fabric.hostlink import HostLink, link_for_script
from mpiwse.machine import Machine, load_machine
from mpiwse.runtime.options import current_options
from mpiwse.stencil.ir import StencilProgram
from mpiwse.stencil.plan.footprint import fit
from mpiwse.stencil.plan.lowering import lower
from mpiwse.stencil.plan.model import Modelled, model
from mpiwse.stencil.run.result import Result

_MODELS_KEPT = 64
_models: dict[str, Modelled | None] = {}


@cache
def current_machine() -> Machine:
    return load_machine(current_options().machine or "wse3")


@cache
def _handle_on(link: HostLink) -> int:
    return link.open(OperatorPart)


def forecast(program: StencilProgram) -> Modelled | None:
    """Raises an `InputError` if the program does not fit the wafer."""
    machine, (width, height) = current_machine(), program.pes
    if width > machine.width or height > machine.height:
        raise Unmappable(
            f"its grid, {format_shape(program.grid)} with the halo that it reads, is beyond the {machine.width}x"
            f"{machine.height} PEs of a {machine.name} wafer (a --machine file can give a larger width and height)"
        )
    if program.fingerprint not in _models:
        plan = lower(program)
        footprint = fit(plan, machine)
        if len(_models) == _MODELS_KEPT:
            del _models[next(iter(_models))]
        _models[program.fingerprint] = None if program.uses_float64 else model(plan, machine, footprint)
    return _models[program.fingerprint]


def run(job: Job, modelled: Modelled | None) -> Result:
    link, program = link_for_script("A Devito script"), job.program
    outcome: Outcome = link.call(_handle_on(link), "run", job=job)
    return Result(
        workload=program.name,
        built_in=False,
        machine=current_machine().name,
        grid=program.grid,
        pes=program.pes,
        steps=program.steps,
        ranks=link.world.size,
        tiles=outcome.tiles,
        engine="fused",
        parameters=program.parameters,
        points_per_step=program.updated_points,
        bytes_per_rank=outcome.bytes_per_rank,
        modelled=modelled,
        notices=tuple(_notices(job, modelled)),
        version=__version__,
        measured=outcome.measured,
        completed_steps=program.steps,
    )


def _notices(job: Job, modelled: Modelled | None) -> Sequence[str]:
    if modelled is None:
        return ["it runs in float64, a type that the hardware lacks, so it has no modelled figures."]
    if job.is_streamed:
        return ["its saved time levels move to and from the host between steps, which is not modelled."]
    return []
