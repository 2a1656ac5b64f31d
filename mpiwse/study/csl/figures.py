"""Names, series and tables for runs of CSL programs, which the page and the terminal share."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import prod

from mpiwse.common.units import format_shape
from mpiwse.study.runs import CslFigures, Run
from mpiwse.study.scaling import Series, rate_of, rungs_of
from mpiwse.study.tables import Column, Table, figure

CYCLES_CAVEAT = (
    "A CSL program's cycles are counted by the emulator from a table of published and fitted costs, and not on a real "
    "wafer. Elastic queues leave out back-pressure."
)
NO_POINTS = (
    "There are no GPts/s to set beside the published ones, because a report does not say how many points a program "
    "updates. In a study, launch and points under [csl] say so."
)
WHOLE_RUN = "(whole run)"


def csl_of(run: Run) -> CslFigures:
    assert run.csl
    return run.csl


def settings_text(parameters: Iterable[tuple[str, str]]) -> list[str]:
    return [f"{name}={value}" for name, value in parameters]


def label_of(run: Run) -> str:
    """All but the ranks."""
    queues = csl_of(run).asked_queues
    parts = [f"{run.workload} on {run.machine}", *settings_text(run.parameters)]
    return ", ".join(parts + [f"{queues} queues"] * (queues != "auto"))


def varying(runs: Sequence[Run]) -> list[str]:
    """The parameters that have more than one value in the study file."""
    values = defaultdict(set)
    for name, value in (pair for run in runs for pair in csl_of(run).swept):
        values[name].add(value)
    return [name for name in values if len(values[name]) > 1]


def problems_of(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """By a short label, the runs that only their ranks and repeats tell apart."""
    shown, several_modes = varying(runs), len({csl_of(run).asked_queues for run in runs}) > 1
    labelled: dict[str, dict[object, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        csl, in_study = csl_of(run), run.repeat is not None
        parts = [f"{run.workload} on {run.machine}", *settings_text(pair for pair in csl.swept if pair[0] in shown)]
        parts += [f"{format_shape(run.grid)} PEs"] * (not in_study) + ["weak scaling"] * bool(run.share)
        parts += [f"{csl.asked_queues} queues"] * several_modes + ["seeded"] * csl.seeded
        # A report has no parameters, but another problem gives itself away by its cycles.
        labelled[", ".join(parts)][csl.swept if in_study else csl.cycles].append(run)
    return {
        label + f", {csl_of(alike[0]).cycles:,} cycles" * (len(twins) > 1): alike
        for label, twins in labelled.items()
        for alike in twins.values()
    }


def series_of_programs(runs: Sequence[Run]) -> list[Series]:
    series = []
    for label, alike in problems_of([run for run in runs if rate_of(run)]).items():
        by_ranks = defaultdict(list)
        for run in alike:
            by_ranks[run.ranks].append(run)
        series.append(Series(label, alike[0].share is not None, rungs_of(by_ranks)))
    return series


def millions(rate: float | None) -> str:
    return figure(rate and rate / 1e6)


def launches_table(runs: Sequence[Run]) -> Table:
    rows = []
    for run in runs:
        csl = csl_of(run)
        program = [run.workload, run.machine, format_shape(run.grid), str(run.ranks), csl.queues or ""]
        spans = [(each.name, str(each.calls), each.cycles, each.seconds) for each in csl.launches]
        for name, calls, cycles, seconds in spans or [(WHOLE_RUN, "", csl.cycles or 0, run.seconds or 0)]:
            rate = millions(prod(run.grid) * cycles / seconds if seconds else None)
            rows.append([*program, name, calls, f"{cycles:,}", figure(seconds), rate, seed_note(run)])
    columns = [*map(Column, ("Program", "Machine", "PEs", "Ranks", "Queues", "Launch", "Calls"))]
    columns += [Column("Cycles", "modelled"), Column("Seconds", "measured"), Column("M PE-cycles/s", "measured")]
    return Table([*columns, Column("Note")], rows).without_empty_columns()


def seed_note(run: Run) -> str:
    return "seeded, so not to be quoted" * csl_of(run).seeded
