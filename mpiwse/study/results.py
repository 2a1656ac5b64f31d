"""Reads the runs in a result of any kind: an output, a checkpoint, or a saved `--json` or `--report` object."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from mpiwse.common.errors import InputError
from mpiwse.common.text import read_text
from mpiwse.fabric.tiling import Tiling
from mpiwse.store.checkpoint import CSL_FORMAT, FORMAT_VERSIONS, SCRIPT_FORMAT, Checkpoint, is_index
from mpiwse.store.command import later_scripts
from mpiwse.store.stored import open_checkpoint, read_result
from mpiwse.study.fields import Fields
from mpiwse.study.folder import RUNS
from mpiwse.study.reports import is_report, run_of_load, runs_of_report
from mpiwse.study.runs import Run, run_from

# How a field file starts, and the index of a checkpoint.
_HDF5_HEADS = (b"\x89HDF\r\n\x1a\n", *(f"{form} ".encode() for form in FORMAT_VERSIONS))


def runs_of(saved: Any, where: str) -> list[Run]:
    return runs_of_report(Fields(saved, where)) if is_report(saved) else [run_from(saved, where)]


def read_runs(path: Path) -> list[Run]:
    if os.path.isdir(path / RUNS):
        raise InputError(f"{path}: is the folder of a study, which has its own report.html.")
    if not os.path.isdir(path) and not _starts_as_hdf5(path):
        return runs_of(_read_json(path), str(path))
    if not os.path.isdir(path) and not is_index(path):
        return runs_of(read_result(path), str(path))
    # Each host script of one `mpiwse sdk` has checkpoints of its own.
    return [run for each in (path, *later_scripts(path)) for run in _runs_saved(open_checkpoint(each, str(each)))]


def _starts_as_hdf5(path: Path) -> bool:
    # A pipe can be read only once.
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(32).startswith(_HDF5_HEADS)


def _read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = f":{error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(
            f"{path}{line}: not a result. Give an --output file, a checkpoint, or a file with just the one "
            "object that `mpiwse run --json` printed or --report wrote."
        ) from None


def _runs_saved(checkpoint: Checkpoint) -> list[Run]:
    if checkpoint.format == SCRIPT_FORMAT:
        raise InputError(
            f"{checkpoint.folder}: is a checkpoint of a Devito script or a command program, which holds no finished "
            "figures. Run the script with --resume and --report FILE, and compare that file."
        )
    if checkpoint.format == CSL_FORMAT:
        return [_run_of_saved_load(checkpoint, number) for number in checkpoint.result["figures"]]
    return [run_from(checkpoint.result, str(checkpoint.folder))]


def _run_of_saved_load(checkpoint: Checkpoint, number: str) -> Run:
    load, figures = checkpoint.problem["loads"][number], checkpoint.result["figures"][number]
    seconds = {name: launch["seconds"] for name, launch in figures["launches"].items()}
    # As in a report. A checkpoint does not name its script, so it goes by its folder.
    entry = load | {
        "program": checkpoint.folder.absolute().parent.name,
        "ranks": Tiling.choose(tuple(load["pes"]), checkpoint.result["ranks"]).count,
        "measured": {"seconds": figures["seconds"], "launch_seconds": seconds, "legs": checkpoint.counters["legs"]},
        "modelled": figures,
    }
    run = run_of_load(Fields(entry, str(checkpoint.folder)))
    return replace(run, notes=(*run.notes, "It is a checkpoint, so the figures are of the run until it was saved."))
