"""The report's sections on CSL programs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from mpiwse.common.units import counted, format_shape
from mpiwse.study import plots, sections
from mpiwse.study.csl.figures import (
    NO_POINTS,
    WHOLE_RUN,
    csl_of,
    millions,
    problems_of,
    seed_note,
    series_of_programs,
    settings_text,
    varying,
)
from mpiwse.study.runs import Run
from mpiwse.study.scaling import Series, Spread
from mpiwse.study.sections import Plot, Section, in_groups, note_on
from mpiwse.study.tables import NOTHING, Column, Table, figure
from mpiwse.study.wafer import Estimate

_MOST_PLOTS_A_PARAMETER = 4
# No parameter can have this name.
_RANKS = "MPI ranks"


def program_sections(runs: Sequence[Run]) -> list[Section]:
    series = series_of_programs(runs)
    return [_cycles(runs), _scaling(runs, series), _times(runs, series), _baselines(runs)]


def _what_is_timed(runs: Sequence[Run]) -> str:
    if timed := csl_of(runs[0]).timed:
        return f"the launches of {timed}"
    return "all launches together" if any(csl_of(run).launches for run in runs) else "the whole run"


def _fixed(runs: Sequence[Run]) -> list[str]:
    shown, run = varying(runs), runs[0]
    fixed = ", ".join(settings_text(pair for pair in csl_of(run).swept if pair[0] not in shown))
    weak = "In weak scaling, those that grow are given for one rank, and the PEs show the whole."
    return [f"Every point has the parameters {fixed}."] * bool(fixed) + [weak] * bool(run.share)


def _cycles(runs: Sequence[Run]) -> Section:
    title = "Cycles of CSL programs"
    if not runs:
        return Section(title, absent="no run has finished.")
    rows: dict[tuple[str, ...], None] = {}
    for label, alike in problems_of(runs).items():
        for run in alike:
            csl = csl_of(run)
            spans = [(each.name, str(each.calls), each.cycles) for each in csl.launches]
            for name, calls, cycles in [*spans, (WHOLE_RUN, "", csl.total_cycles or 0)]:
                rate = figure(run.modelled_gpts_per_s) if name == csl.timed else ""
                row = (
                    label,
                    format_shape(run.grid),
                    csl.queues or "",
                    name,
                    calls,
                    f"{cycles:,}",
                    rate,
                    seed_note(run),
                )
                rows[row] = None
    columns = [Column("Problem", prose=True), *map(Column, ("PEs", "Queues", "Launch", "Calls"))]
    columns += [Column("Cycles", "modelled"), Column("Wafer, GPts/s", "modelled"), Column("Note", prose=True)]
    paragraphs = [
        "On the emulated machine. A launch lasts until its last PE unblocks the command stream, and its cycles are "
        "summed over its calls. The whole run also has the host's copies.",
        " ".join(_fixed(runs)),
    ]
    pictures = []
    for parameter in [*varying(runs), *[_RANKS] * bool(runs[0].share)]:
        groups = list(in_groups(_curves(runs, parameter)))
        subject = f"Cycles of {timed}" if (timed := csl_of(runs[0]).timed) else "Cycles"
        heading = f"{subject} against {parameter}"
        shown = groups[:_MOST_PLOTS_A_PARAMETER]
        pictures += [Plot(f"{heading}, modelled", plots.cycles(heading, parameter, group)) for group in shown]
        if len(shown) < len(groups):
            paragraphs.append(f"Only the first curves against {parameter} are drawn. The table has every point.")
    if len({csl_of(run).queues for run in runs if csl_of(run).asked_queues == "auto"}) > 1:
        paragraphs.append(
            "The queues were chosen by each program's size, and differ, so a curve may have a step that the "
            "hardware would not. Set queues under [csl] to hold them fixed."
        )
    table = Table(columns, list(rows), "Cycles of each launch").without_empty_columns()
    return Section(title, ["modelled"], [text for text in paragraphs if text], pictures, [table])


def _curves(runs: Sequence[Run], parameter: str) -> list[tuple[str, dict[str, int]]]:
    """A curve for each launch, and each setting of all else that changes cycles."""
    others = [name for name in varying(runs) if name != parameter]
    several_modes = len({csl_of(run).asked_queues for run in runs}) > 1
    curves: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        csl = csl_of(run)
        parts = [run.machine, *settings_text(pair for pair in csl.swept if pair[0] in others)]
        parts += [f"{csl.asked_queues} queues"] * several_modes
        parts += [counted(run.ranks, "rank")] * bool(run.share and parameter != _RANKS)
        value = str(run.ranks) if parameter == _RANKS else dict(csl.swept)[parameter]
        spans = {} if csl.timed else {f"{each.name} on ": each.cycles for each in csl.launches}
        for launch, cycles in (spans or {"": csl.cycles or 0}).items():
            curves[launch + ", ".join(parts)][value].append(cycles)
    # Cycles can differ between repeats if the script's data does.
    return [(label, {x: round(median(ys)) for x, ys in curve.items()}) for label, curve in curves.items()]


def _scaling(runs: Sequence[Run], series: Sequence[Series]) -> Section:
    section = replace(sections.scaling(series), title="Speed-up and efficiency of CSL programs")
    if section.absent:
        return section
    unit = "points" if runs[0].gpts_per_s else "PE-cycles"
    basis = f"Throughput is in {unit} a second, over {_what_is_timed(runs)}."
    return replace(section, paragraphs=[*section.paragraphs, basis])


def _times(runs: Sequence[Run], series: Sequence[Series]) -> Section:
    title = "Measured speed of CSL programs"
    if not series:
        return Section(title, absent="no result has measured figures.")
    rows = []
    for one in series:
        for rung in one.rungs:
            first, seconds = rung.runs[0], Spread.of(run.seconds or 0 for run in rung.runs)
            spread = f"{figure(seconds.least)} to {figure(seconds.most)}" if len(rung.runs) > 1 else NOTHING
            speed = millions(median(csl_of(run).pe_cycles_per_s or 0 for run in rung.runs))
            problem = [one.label, format_shape(first.grid), csl_of(first).queues or ""]
            figures = [figure(seconds.middle), spread, speed, figure(first.gpts_per_s and rung.rate.middle)]
            rows.append([*problem, str(rung.ranks), str(len(rung.runs)), *figures, note_on(rung)])
    columns = [Column("Problem", prose=True), *map(Column, ("PEs", "Queues", "Ranks", "Runs"))]
    columns += [Column(text, "measured") for text in ("Seconds", "Range", "M PE-cycles/s", "GPts/s")]
    paragraphs = [
        f"The emulator on the computer that ran it, as the median of the runs. Times are for {_what_is_timed(runs)}, "
        "without compilation or the host script. M PE-cycles/s is millions of PEs times modelled cycles, a measured "
        "second."
    ]
    if any(run.origin is None for run in runs):
        paragraphs.append("These results do not say where they ran, or whether they had a core for each rank.")
    table = Table([*columns, Column("Note", prose=True)], rows, "Times and speeds").without_empty_columns()
    return Section(title, ["measured"], paragraphs, tables=[table])


def _baselines(runs: Sequence[Run]) -> Section:
    title = "CSL programs beside GPUs and CPUs"
    every = [
        Estimate(f"{run.workload} ({', '.join(settings_text(run.parameters)) or 'CSL'})", run, run.modelled_gpts_per_s)
        for run in runs
        if run.modelled_gpts_per_s
    ]
    if not every:
        return Section(title, absent=NO_POINTS[0].lower() + NO_POINTS[1:] if runs else "no run has finished.")
    fastest = {estimate.run.machine: estimate for estimate in sorted(every, key=lambda each: each.gpts_per_s)}
    shown = "the fastest point on each machine, with its points as the study file counts them"
    return replace(sections.baselines(list(fastest.values()), shown), title=title)
