"""The commands, and the one place where a failure becomes a message and an exit status."""

import errno
import io
import os
import shlex
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from mpiwse.cli import compile, files, host, info, run, study
from mpiwse.cli.failing import report, report_without_mpi
from mpiwse.common.errors import Error, InputError
from mpiwse.common.version import __version__
from mpiwse.csl.sdk.environment import TOOLS
from mpiwse.fabric.world import current_world


def _only_listed() -> None:
    """`main` starts such a command itself, if it is the first word."""
    raise InputError("sdk and exec must come straight after mpiwse.")


app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command("run")(run.run)
app.command("compile")(compile.compile_stencil)
app.command("sdk", help=host.SDK.summary)(_only_listed)
app.command("exec", help=host.EXEC.summary)(_only_listed)
app.command("inspect")(files.inspect)
app.command("diff")(files.diff)
app.command("study")(study.study)
app.command("compare")(study.compare)
app.command("list")(info.list_built_ins)
app.command("doctor")(info.doctor)


@app.callback(invoke_without_command=True)
def top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """An emulator of wafer-scale machines, across MPI ranks."""
    if version or context.invoked_subcommand is None:
        print(f"mpiwse {__version__}" if version else context.get_help())
        raise typer.Exit


def run_command_line() -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        world = current_world()
    except Error as error:
        return report_without_mpi(error)

    try:
        with world.ending_all_on_failure(), redirect_stdout(io.StringIO() if world.rank else sys.stdout):
            status = _dispatch()
            sys.stdout.flush()
    except Error as error:
        status = error.status
        if world.rank == 0:
            report(error)
    except KeyboardInterrupt:
        print("mpiwse: interrupted.", file=sys.stderr)
        status = 130
    except BrokenPipeError:
        _drop_results()
        status = 141
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or error.filename:
            raise
        _drop_results()
        report(failure := InputError(f"the output cannot be written: {error.strerror}."))
        status = failure.status
    # A launcher ends the job as soon as one rank exits with a failure, so none may before rank 0 has spoken.
    world.barrier()
    return status


def _drop_results() -> None:
    """Python would try to flush them again as it ends."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _dispatch() -> int:
    command = typer.main.get_command(app)
    try:
        with command.make_context("mpiwse", sys.argv[1:]) as context:
            command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except typer.TyperException as usage:
        is_sdk_tool = bool(sys.argv[1:]) and sys.argv[1] in os.listdir(TOOLS)
        advice = f"Try `mpiwse sdk -- {shlex.join(sys.argv[1:])}`" if is_sdk_tool else f"See `{_help_command()}`"
        error = InputError(f"{usage.format_message().rstrip('.')}. {advice}.")
        error.on_all_ranks = True
        raise error from None
    return 0


def _help_command() -> str:
    names = {command.name for command in app.registered_commands}
    return " ".join(["mpiwse", *(word for word in sys.argv[1:2] if word in names), "--help"])
