"""`mpiwse compile`."""

import shlex
from typing import Annotated

from mpiwse.cli import run
from mpiwse.cli.options import option, path_of
from mpiwse.fabric.world import current_world


def compile_stencil(
    workload: run.WorkloadName,
    out: Annotated[str, option(metavar="DIR", help="The folder to write.")],
    size: run.Size = None,
    grid: run.Grid = None,
    steps: run.Steps = None,
    assignments: run.Assignments = None,
    entry: run.Entry = None,
    axes: run.Axes = None,
    macros: run.Macros = None,
    machine: run.MachineName = "wse3",
    inputs: run.Inputs = None,
    fills: run.Fills = None,
) -> None:
    """Write a stencil as a CSL program, with its run.py and commands.sh."""
    from mpiwse.cli.summary import modelled_rows, table, title
    from mpiwse.runtime.progress import Progress
    from mpiwse.stencil.run.compilation import compile_to
    from mpiwse.stencil.run.job import Settings
    from mpiwse.stencil.run.sources import Fill
    from mpiwse.stencil.run.workloads import Problem

    world = current_world()
    with world.together():
        problem = Problem(workload, size, grid, steps, run.parameters_of(assignments or []), entry, axes, macros or [])
        settings = Settings(machine, "csl", input=run.input_of(inputs), fill=Fill.parse(fills))
        folder = path_of(out, "--out")
    with Progress(silent=world.rank > 0) as progress:
        result = compile_to(problem, settings, folder, progress.notice)
    command = f"mpiwse sdk -- bash {shlex.quote(str(folder / 'commands.sh'))}"
    print(f"{title(result)}\n{table([*modelled_rows(result), ('written', str(folder)), ('to run it', command)])}")
