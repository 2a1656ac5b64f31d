"""`results.csv`: a row for each run that finished or failed."""

import csv
import io
import re
from collections.abc import Callable, Sequence

from mpiwse.common.units import format_shape
from mpiwse.study.runs import Run

_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")
_COLUMNS: dict[str, Callable[[Run], object]] = {
    "workload": lambda run: run.workload,
    "machine": lambda run: run.machine,
    "grid": lambda run: format_shape(run.grid),
    "ranks": lambda run: run.ranks,
    "steps": lambda run: run.steps,
    "seconds": lambda run: run.seconds,
    "gpts_per_s": lambda run: run.gpts_per_s,
    "modelled_gpts_per_s": lambda run: run.modelled_gpts_per_s,
    "modelled_cycles_per_step": lambda run: run.cycles_per_step,
    "exchange_seconds": lambda run: run.exchange_seconds,
    "io_seconds": lambda run: run.io_seconds,
    "repeat": lambda run: run.repeat,
    "scaling": lambda run: "weak" if run.share else "strong",
    "tiles": lambda run: run.tiles and format_shape(run.tiles),
    "cores": lambda run: run.origin and run.origin.cores,
    "oversubscribed": lambda run: run.origin and str(run.oversubscribed).lower(),
    "status": lambda run: "failed" if run.error else "ok",
    "error": lambda run: run.error,
    "digest": lambda run: run.digest,
    "host": lambda run: run.origin and run.origin.host,
    "date": lambda run: run.origin and run.origin.date,
    "commit": lambda run: run.origin and run.origin.commit,
    "versions": lambda run: run.origin and run.origin.versions,
}


def _csl_columns(runs: Sequence[Run]) -> dict[str, Callable[[Run], object]]:
    def parameter(name: str) -> Callable[[Run], object]:
        return lambda run: dict(run.parameters)[name]

    def cycles(name: str) -> Callable[[Run], object]:
        return lambda run: run.csl and next((each.cycles for each in run.csl.launches if each.name == name), None)

    launches = [launch.name for run in runs if run.csl for launch in run.csl.launches]
    return {
        "queues": lambda run: run.csl and (run.csl.queues or run.csl.asked_queues),
        "launch": lambda run: run.csl and run.csl.timed,
        "points": lambda run: run.csl and run.csl.points,
        "pe_cycles_per_s": lambda run: run.csl and run.csl.pe_cycles_per_s,
        "modelled_cycles": lambda run: run.csl and run.csl.cycles,
        **{f"sweep.{name}": parameter(name) for name, _ in runs[0].parameters},
        **{f"modelled_cycles.{name}": cycles(name) for name in launches},
    }


def results_csv(runs: Sequence[Run]) -> str:
    columns = _COLUMNS | _csl_columns(runs) if runs and runs[0].csl else _COLUMNS
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows([_as_cell(read(run)) for read in columns.values()] for run in runs)
    return text.getvalue()


def _as_cell(value: object) -> object:
    """A spreadsheet takes text that starts with one of these for a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) and not _NEGATIVE.fullmatch(value):
        return f"'{value}"
    return value
