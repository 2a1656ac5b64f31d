"""From an operator's equations and the arguments of one call, to a job for each of its phases."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from numpy.typing import NDArray

from mpiwse.common.box import Box, hull
from mpiwse.devito.arguments import Arguments, Clock
from mpiwse.devito.dense import DenseEquation, Symbols
from mpiwse.devito.equations import Equation, Loop
from mpiwse.devito.footprints import require_independent
from mpiwse.devito.job import Job
from mpiwse.devito.refusal import Unmappable
from mpiwse.devito.sparse import SparseNest
from mpiwse.devito.stability import stretches, watched_cells
from mpiwse.devito.storage import Storage
from mpiwse.stencil.ir import Sample, StencilProgram, sample_field


def translate(name: str, phases: Sequence[Sequence[Equation]], arguments: Arguments, watched: Any = None) -> list[Job]:
    """Changes no data. A phase that has nothing to do gives no job.

    If `errctl` watches a function, the time loop gives a job for each stretch between two checks.
    """
    if watched is not None and sum(bool(phase[0].time) for phase in phases) > 1:
        raise Unmappable("errctl='max' checks one of its several time loops, and Devito may merge those")
    equations = [equation for phase in phases for equation in phase]
    functions = list(dict.fromkeys(access.function for each in equations for access in each.accesses))
    grids = [function.grid.root for function in functions if getattr(function, "grid", None) is not None]
    grid = max(grids, key=lambda each: each.dim, default=None)
    if grid is None or grid.dim > 3:
        raise Unmappable("its functions lie on no Grid of one, two or three dimensions")
    written = arguments.sharing_memory(functions, {equation.lhs.name for equation in equations})
    lasting: dict[str, NDArray[Any]] = {}
    jobs = []
    for phase in phases:
        loop = phase[0].time
        whole = Clock(loop, arguments).times
        for times, is_checked in stretches(whole) if loop and watched is not None else [(whole, False)]:
            if times:
                job = _job(name, phase, Storage(grid, arguments, Clock(loop, arguments, times)), lasting, written)
                jobs.append(replace(job, watched=watched_cells(watched, arguments)) if is_checked else job)
    return [job for job in jobs if job.program.step or job.readouts]


def _job(
    name: str, phase: Sequence[Equation], storage: Storage, lasting: dict[str, NDArray[Any]], written: set[str]
) -> Job:
    def loop_over_points(equation: Equation) -> Loop | None:
        return next((loop for loop in equation.loops[:1] if storage.axis_of(loop.dimension) is None), None)

    symbols = Symbols(storage, lasting)
    parts: list[DenseEquation | SparseNest] = []
    for loop, equations in groupby(phase, loop_over_points):
        if loop:
            parts.append(SparseNest(list(equations), storage, written))
        else:
            parts += [DenseEquation(equation, storage, symbols) for equation in equations]
    require_independent([part.usage for part in parts if isinstance(part, DenseEquation) and part.usage])
    readouts = [readout for part in parts if isinstance(part, SparseNest) for readout in part.readouts]
    storage.require_apart([readout.array for readout in readouts])
    storage.settle()

    step = tuple(statement for part in parts for statement in part.statements())
    samples = {s.target: sample_field(s.target, s.points, s.value.dtype) for s in step if isinstance(s, Sample)}
    fields = storage.fields | samples
    grid = hull([Box.of_shape((1, 1, 1)), *(field.box for field in fields.values()), *(s.box for s in step)])
    program = StencilProgram(
        name,
        grid.hi,
        fields,
        step,
        len(storage.clock),
        grid,
        tuple(storage.rotations),
        parameters=dict(storage.arguments.used),
        # As Devito's own kernels do.
        flushes_denormals=True,
    )
    return Job(
        program,
        phase[0].time is not None,
        storage.loads,
        storage.stores,
        frozenset(storage.snapshots),
        readouts,
        storage.has_history,
        storage.buffer_names,
    )
