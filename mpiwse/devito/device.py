"""Runs an operator's jobs from the script's rank, and gives their figures."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

from numpy.typing import NDArray

from mpiwse.common.units import format_shape
from mpiwse.devito.job import Job, Move
from mpiwse.devito.part import OperatorPart, Samples, empty_samples
from mpiwse.devito.records import Operators
from mpiwse.devito.refusal import Unmappable
from mpiwse.fabric.hostlink import link_for_script
from mpiwse.machine import Machine, load_machine
from mpiwse.runtime.connection import Connection
from mpiwse.runtime.context import context
from mpiwse.runtime.options import current_options
from mpiwse.runtime.replay import Call, Log
from mpiwse.runtime.schedule import machine_record
from mpiwse.stencil.ir import Inject, StencilProgram
from mpiwse.stencil.plan.footprint import fit
from mpiwse.stencil.plan.lowering import lower
from mpiwse.stencil.plan.model import Modelled, model
from mpiwse.stencil.run.result import Measured, Result

_MODELS_KEPT = 64
_models: dict[str, Modelled | None] = {}


@cache
def current_machine() -> Machine:
    return load_machine(current_options().machine or "wse3")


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
    operators = context().device(Operators)
    with operators.turn:
        if not operators.connection:
            link, describe = link_for_script("A Devito script"), partial(machine_record, current_machine())
            operators.connection = Connection(link, context().checkpoints(), Operators.kind, describe, OperatorPart)
        connection, samples = operators.connection, empty_samples(job.program, job.program.steps)
        tiles, bytes_per_rank = connection.direct("begin", job=job)
        measured = _take_steps(connection, job, samples)
        connection.direct("end")
    for readout in job.readouts:
        readout.write(samples)
    return Result.of(
        job.program,
        built_in=False,
        machine=current_machine().name,
        ranks=connection.link.world.size,
        tiles=tiles,
        engine="fused",
        bytes_per_rank=bytes_per_rank,
        modelled=modelled,
        notices=tuple(_notices(job, modelled)),
        measured=Measured(**measured),
        completed_steps=job.program.steps,
    )


def _take_steps(connection: Connection, job: Job, samples: Samples) -> dict[str, Any]:
    """A call for each stretch between moves, so that the journal has the time levels that the script has been given."""
    program, sent, received = job.program, _cells_by_step(job.loads), _cells_by_step(job.stores)
    sent[0] += [statement.amplitudes for statement in program.step if isinstance(statement, Inject)]
    received[program.steps] += samples.values()

    def advance(start: int, stop: int, _: Log) -> Any:
        return connection.direct("advance", start, stop, samples=samples)

    for start, stop in pairwise(sorted({*sent, *received})):
        arguments = program.name, start, stop, program.steps, program.fingerprint
        call = Call("steps", arguments, sent[start], received[stop])
        measured: dict[str, Any] = connection.call(call, partial(advance, start, stop))
    return measured


def _cells_by_step(moves: Iterable[Move]) -> dict[int, list[NDArray[Any]]]:
    cells = defaultdict(list)
    for step, _, window in moves:
        cells[step].append(window.cells)
    return cells


def _notices(job: Job, modelled: Modelled | None) -> Sequence[str]:
    if modelled is None:
        return ["it runs in float64, a type that the hardware lacks, so it has no modelled figures."]
    if job.is_streamed:
        return ["its saved time levels move to and from the host between steps, which is not modelled."]
    return []
