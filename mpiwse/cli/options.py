"""What the commands' options share."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from mpiwse.common.errors import InputError

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def option(*names: str, metavar: str, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


def path_of(text: str, label: str) -> Path:
    if not text:
        raise InputError(f"{label} needs a name, and this one is empty.")
    # A shell leaves the tilde of --output=~/out.h5 alone.
    return Path(os.path.expanduser(text))
