"""Works out and checks everything about a run before any of it is done."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpiwse.common.errors import InputError, unknown
from mpiwse.common.units import counted, format_shape
from mpiwse.common.values import parse_shape
from mpiwse.common.version import __version__
from mpiwse.fabric.memory import Layout
from mpiwse.fabric.tiling import Tiling
from mpiwse.fabric.world import World
from mpiwse.machine import Machine, load_machine
from mpiwse.stencil.engines.blocking import Blocking, choose_blocking, layouts_for
from mpiwse.stencil.ir import StencilProgram
from mpiwse.stencil.plain import plain_bytes
from mpiwse.stencil.plan.footprint import fit
from mpiwse.stencil.plan.lowering import lower
from mpiwse.stencil.plan.model import model
from mpiwse.stencil.plan.plan import Plan
from mpiwse.stencil.run.result import Result
from mpiwse.stencil.run.sources import Fill, given_shapes, only_field_for, settle_sources
from mpiwse.stencil.run.workloads import Problem, is_built_in, load_program

if TYPE_CHECKING:
    from mpiwse.stencil.emit.program import Emitted
    from mpiwse.store.inputs import Input

ENGINES = ("fused", "numpy", "csl")
_SOURCE_SUFFIXES = (".py", ".mlir", ".toml", ".f90", ".f", ".for", ".f95", ".f03", ".f08")


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    every: int | None = None
    max_seconds: float | None = None
    resume: bool = False


@dataclass(frozen=True)
class Settings:
    """How to run a problem, as the user gave it."""

    machine: str | PathLike[str] = "wse3"
    engine: str = "fused"
    tiles: Sequence[int] | str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    input: Path | None = None
    output: Path | None = None
    verify: bool = False
    gather: bool = False
    checkpoints: Checkpoints | None = None
    fill: Fill = field(default_factory=Fill)


@dataclass(frozen=True)
class Job:
    settings: Settings
    machine: Machine
    plan: Plan
    tiling: Tiling
    blocking: Blocking
    layouts: dict[str, Layout]
    input: "Input | None"
    # The fields that the input file gives, and the arrays that are read although nobody gave them values.
    from_input: list[str]
    unset: list[str]
    # All that is known without running.
    forecast: Result
    # For the csl engine.
    emitted: "Emitted | None" = None

    @property
    def program(self) -> StencilProgram:
        return self.plan.program

    @property
    def output_bytes(self) -> int:
        return sum(prod(field.shape) * field.dtype.itemsize for field in self.program.named_fields)

    def bytes_on(self, rank: int) -> int:
        """The arrays that a rank holds at the peak of the run."""
        place = self.tiling.place_of(rank)
        held = sum(layout.bytes_on(place) for layout in self.layouts.values())
        checking = plain_bytes(self.program, self.tiling, place, widen=False) if self.settings.verify else 0
        gathered = self.output_bytes if self.settings.gather and self.forecast.ranks > 1 else 0
        return held + max(checking, gathered)

    def check_output(self) -> None:
        output, checkpoints = self.settings.output, self.settings.checkpoints
        # The run makes the folder for its checkpoints, and checks again then.
        if output is not None and not (
            checkpoints and output.parent == checkpoints.folder and not output.parent.exists()
        ):
            from mpiwse.store.fields import check_output

            check_output(output, self.output_bytes)


def look_at_input(settings: Settings, world: World) -> "Input | None":
    if settings.input is None:
        return None
    from mpiwse.store.inputs import Input

    return Input.look(settings.input, world)


def prepare(problem: Problem, settings: Settings, ranks: int, cache_bytes: int, file: "Input | None" = None) -> Job:
    """Sends no messages, and gives the same job on every rank. `file` saves it a look at the input."""
    engine = str(settings.engine).lower()
    if engine == "csl" and settings.checkpoints:
        raise InputError(
            "--engine csl has no --checkpoint. Write the program with `mpiwse compile`, and run its commands.sh "
            "with `mpiwse sdk --checkpoint`; or use the fused engine."
        )
    if engine not in ENGINES:
        raise unknown("engine", str(settings.engine), ENGINES, "--engine")
    machine = load_machine(settings.machine)
    if settings.output and settings.output.suffix.lower() in _SOURCE_SUFFIXES:
        raise InputError(
            f"--output {settings.output} has the name of a source file. It is HDF5: use a name like out.h5."
        )
    file = file or look_at_input(settings, World())
    notices: list[str] = []
    program = load_program(problem, notices.append, given_shapes(file, settings.fields, settings.fill))
    if file and (name := only_field_for(file, program)):
        return prepare(problem, settings, ranks, cache_bytes, file.as_field(name))
    _require_wafer(program, machine)
    tiling = _tiling(program, settings, ranks, notices)
    program, from_input, unset, remarks = settle_sources(program, file, settings.fields, settings.fill)
    notices += remarks

    plan = lower(program)
    footprint = fit(plan, machine)
    emitted = None
    if engine == "csl":
        from mpiwse.stencil.emit.program import emit

        emitted = emit(plan, machine, footprint)
    modelled = None if program.uses_float64 else model(plan, machine, footprint)
    if modelled is None:
        notices.append("this stencil runs in float64, a type that the hardware lacks, so it has no modelled figures.")
    elif modelled.assumed_cycles:
        notices.append(
            f"{modelled.assumed_cycles:,} of the {modelled.cycles_per_step:,} modelled cycles rest on assumed "
            "costs: those of comparisons, division and maths functions, or of work for which no CSL is emitted."
        )
    blocking = choose_blocking(plan, tiling, cache_bytes if engine == "fused" else None)
    layouts = layouts_for(plan, tiling, blocking)
    forecast = Result(
        workload=program.name,
        built_in=is_built_in(problem.workload),
        machine=machine.name,
        grid=program.grid,
        pes=program.pes,
        steps=program.steps,
        ranks=ranks,
        tiles=tiling.tiles,
        engine=engine,
        parameters=program.parameters,
        points_per_step=program.updated_points,
        bytes_per_rank=sum(layout.most_bytes for layout in layouts.values()),
        modelled=modelled,
        notices=tuple(notices),
        version=__version__,
    )
    return Job(settings, machine, plan, tiling, blocking, layouts, file, from_input, unset, forecast, emitted)


def _require_wafer(program: StencilProgram, machine: Machine) -> None:
    width, height = program.pes
    if width > machine.width or height > machine.height:
        raise InputError(
            f"{program.name}: the grid {format_shape(program.grid)} needs {width}x{height} PEs, beyond the "
            f"{machine.width}x{machine.height} of a {machine.name} wafer. Use a smaller grid, other --axes, "
            "or a --machine file with a larger width and height."
        )


def _tiling(program: StencilProgram, settings: Settings, ranks: int, notices: list[str]) -> Tiling:
    if ranks > max(prod(program.pes), 1):
        raise InputError(
            f"there are more ranks ({ranks:,}) than PEs ({format_shape(program.pes)}). "
            "Use fewer --ranks, or a larger --grid."
        )
    extent = program.grid[:2]
    if settings.tiles is not None:
        along_x, along_y = (*parse_shape(settings.tiles, "--tiles", most_axes=2), 1)[:2]
        return Tiling.given(extent, ranks, (along_x, along_y))
    tiling = Tiling.choose(extent, ranks)
    if tiling.count < ranks:
        notices.append(
            f"{format_shape(extent)} PEs cannot be cut into {ranks} rectangles in rows and columns, "
            f"so {counted(ranks - tiling.count, 'rank')} will be idle."
        )
    return tiling
