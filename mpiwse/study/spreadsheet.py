"""`results.csv`: a row for each run that finished or failed."""

import csv
import io
from collections.abc import Callable, Iterable

from mpiwse.common.units import format_shape
from mpiwse.study.runs import Run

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


def results_csv(runs: Iterable[Run]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    writer.writerows([_as_cell(read(run)) for read in _COLUMNS.values()] for run in runs)
    return text.getvalue()


def _as_cell(value: object) -> object:
    """A spreadsheet takes text that starts with one of these for a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
