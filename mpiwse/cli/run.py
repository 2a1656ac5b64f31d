"""`mpiwse run`."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from mpiwse.common.errors import InputError
from mpiwse.fabric.world import current_world


def _option(*names: str, metavar: str, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


def run(
    workload: Annotated[str, typer.Argument(metavar="WORKLOAD", help="A built-in's name, or a .py or .mlir file.")],
    size: Annotated[
        str | None,
        _option(metavar="small|medium|large", help="100x100, 500x500 or 750x994 PEs, with the stencil's own z."),
    ] = None,
    grid: Annotated[str | None, _option(metavar="XxYxZ", help="Array size, the fixed boundary included.")] = None,
    steps: Annotated[str | None, _option(metavar="N", help="Time steps, in place of the stencil's own number.")] = None,
    assignments: Annotated[
        list[str] | None, _option("--set", metavar="NAME=VALUE", help="A scalar parameter. Repeats.")
    ] = None,
    entry: Annotated[
        str | None, _option(metavar="NAME", help="Which function of the file; NAME:LINE if the name repeats.")
    ] = None,
    axes: Annotated[str | None, _option(metavar="xyz", help="The wafer's axis for each axis of the array.")] = None,
    macros: Annotated[list[str] | None, _option("-D", metavar="NAME[=VALUE]", help="A macro for a .F90 file.")] = None,
    machine: Annotated[str, _option(metavar="wse2|wse3|FILE.toml", help="The machine. Default: wse3.")] = "wse3",
    engine: Annotated[str, _option(metavar="fused|numpy", help="Both give the same bits. Default: fused.")] = "fused",
    ranks: Annotated[str | None, _option(metavar="N", help="Start this many MPI ranks.")] = None,
    tiles: Annotated[str | None, _option(metavar="AxB", help="Tiles along x and y, one for each rank.")] = None,
    input: Annotated[str | None, _option(metavar="FILE.h5", help="Initial fields.")] = None,
    output: Annotated[str | None, _option(metavar="FILE.h5", help="Where to write the final fields.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check the result against a plain evaluation.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show tiling, memory and modelled figures only.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")] = False,
) -> None:
    """Run a stencil on an emulated wafer."""
    from mpiwse.api.command import run_from_command_line
    from mpiwse.api.job import Settings
    from mpiwse.api.running import failure_of
    from mpiwse.api.workloads import Problem
    from mpiwse.cli.progress import Progress
    from mpiwse.cli.summary import summarise

    world = current_world()
    with world.together():
        problem = Problem(workload, size, grid, steps, _parameters(assignments or []), entry, axes, macros or [])
        settings = Settings(machine, engine, tiles, {}, _path("--input", input), _path("--output", output), verify)
    with Progress(silent=world.rank > 0) as progress:
        result = run_from_command_line(problem, settings, ranks, dry_run, progress, sys.argv[1:])
    if as_json:
        print(json.dumps(result.as_dict()))
    else:
        print(summarise(result, None if dry_run else settings.output))
    if result.failure:
        raise failure_of(result)


def _parameters(assignments: list[str]) -> dict[str, str]:
    parameters = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not name.strip():
            raise InputError(f"--set takes NAME=VALUE, like dt=0.1, not {assignment!r}.")
        parameters[name.strip()] = value.strip()
    return parameters


def _path(option: str, text: str | None) -> Path | None:
    if text is None:
        return None
    if not text or text.endswith("/"):
        raise InputError(f"{option} needs the name of a file, not {text!r}.")
    # A shell leaves the tilde of --output=~/out.h5 alone.
    return Path(os.path.expanduser(text))
