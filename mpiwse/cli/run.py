"""`mpiwse run`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mpiwse.cli.options import AsJson, option, path_of
from mpiwse.common import stopping
from mpiwse.common.errors import InputError
from mpiwse.common.values import parse_duration, whole_number
from mpiwse.fabric.world import current_world

if TYPE_CHECKING:
    from mpiwse.stencil.run.job import Checkpoints

# The options that describe the problem, which `mpiwse compile` takes too.
WorkloadName = Annotated[
    str, typer.Argument(metavar="WORKLOAD", help="A built-in's name, or a .py, .mlir or Fortran (.f90, .F90, .f) file.")
]
Size = Annotated[
    str | None, option(metavar="small|medium|large", help="100x100, 500x500 or 750x994 PEs, with the stencil's own z.")
]
Grid = Annotated[str | None, option(metavar="XxYxZ", help="Array size, the fixed boundary included.")]
Steps = Annotated[str | None, option(metavar="N", help="Time steps, in place of the stencil's own number.")]
Assignments = Annotated[list[str] | None, option("--set", metavar="NAME=VALUE", help="A scalar parameter. Repeats.")]
Entry = Annotated[str | None, option(metavar="NAME", help="Which function of the file; NAME:LINE if the name repeats.")]
Axes = Annotated[str | None, option(metavar="xyz", help="The wafer's axis for each axis of the array.")]
Macros = Annotated[list[str] | None, option("-D", metavar="NAME[=VALUE]", help="A macro for a .F90 file.")]
MachineName = Annotated[str, option(metavar="wse2|wse3|FILE.toml", help="The machine. Default: wse3.")]
Inputs = Annotated[
    list[str] | None, option("--input", metavar="FILE", help="Starting values: HDF5, NetCDF-4, .npz or .npy.")
]
Fills = Annotated[
    list[str] | None,
    option(
        "--fill",
        metavar="NAME=VALUE",
        help="A field's starting value, or noise. Repeats. `noise` alone fills the rest.",
    ),
]


def run(
    workload: WorkloadName,
    size: Size = None,
    grid: Grid = None,
    steps: Steps = None,
    assignments: Assignments = None,
    entry: Entry = None,
    axes: Axes = None,
    macros: Macros = None,
    machine: MachineName = "wse3",
    engine: Annotated[
        str,
        option(
            metavar="fused|numpy|csl",
            help="fused (the default) and numpy give the same bits. csl emulates the emitted program.",
        ),
    ] = "fused",
    ranks: Annotated[str | None, option(metavar="N", help="Start this many MPI ranks.")] = None,
    tiles: Annotated[str | None, option(metavar="AxB", help="Tiles along x and y, one for each rank.")] = None,
    inputs: Inputs = None,
    fills: Fills = None,
    output: Annotated[str | None, option(metavar="FILE.h5", help="Where to write the final fields.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check the result against a plain evaluation.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show tiling, memory and modelled figures only.")] = False,
    checkpoint: Annotated[
        str | None, option(metavar="DIR", help="Save here: at the end, and on SIGTERM or SIGUSR1.")
    ] = None,
    every: Annotated[str | None, option(metavar="N", help="Also save every N steps.")] = None,
    max_time: Annotated[
        str | None, option(metavar="1h30m", help="Save and stop after this long, with status 75.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue from the newest whole checkpoint, if any.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run a stencil on an emulated wafer."""
    from mpiwse.cli.summary import summarise
    from mpiwse.runtime.progress import Progress
    from mpiwse.stencil.run.execute import failure_of
    from mpiwse.stencil.run.job import Settings
    from mpiwse.stencil.run.launch import run_from_command_line
    from mpiwse.stencil.run.sources import Fill
    from mpiwse.stencil.run.workloads import Problem

    world = current_world()
    with world.together():
        problem = Problem(workload, size, grid, steps, parameters_of(assignments or []), entry, axes, macros or [])
        if output and output.endswith("/"):
            raise InputError(f"--output needs the name of a file, not {output!r}.")
        settings = Settings(
            machine,
            engine,
            tiles,
            fill=Fill.parse(fills),
            input=input_of(inputs),
            output=None if output is None else path_of(output, "--output"),
            verify=verify,
            checkpoints=_checkpoints(checkpoint, every, max_time, resume),
        )
    with Progress(silent=world.rank > 0) as progress:
        result = run_from_command_line(problem, settings, ranks, dry_run, progress, sys.argv[1:])
    if as_json:
        print(json.dumps(result.as_dict()))
    else:
        print(summarise(result, None if dry_run else settings.output))
    if result.failure:
        raise failure_of(result)
    if result.stopped:
        raise typer.Exit(stopping.STOPPED_STATUS)


def _checkpoints(folder: str | None, every: str | None, max_time: str | None, resume: bool) -> "Checkpoints | None":
    from mpiwse.stencil.run.job import Checkpoints

    if folder is None:
        for name, given in (
            ("--every", every is not None),
            ("--max-time", max_time is not None),
            ("--resume", resume),
        ):
            if given:
                raise InputError(f"{name} needs --checkpoint DIR, the folder for the checkpoints.")
        return None
    if every is not None and whole_number(every, "--every") < 1:
        raise InputError("--every must be at least 1.")
    # Again, since starting MPI may have taken these signals over.
    stopping.listen()
    return Checkpoints(
        path_of(folder, "--checkpoint"),
        None if every is None else whole_number(every, "--every"),
        None if max_time is None else parse_duration(max_time, "--max-time"),
        resume,
    )


def input_of(inputs: list[str] | None) -> Path | None:
    if inputs and len(inputs) > 1:
        raise InputError("--input takes one file. Put several arrays in one, as with np.savez('in.npz', u=u, c=c).")
    return path_of(inputs[0], "--input") if inputs else None


def parameters_of(assignments: list[str]) -> dict[str, str]:
    parameters = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not name.strip():
            raise InputError(f"--set takes NAME=VALUE, like dt=0.1, not {assignment!r}.")
        parameters[name.strip()] = value.strip()
    return parameters
