"""Measured runs, as series over ranks with the spread of their repeats."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

from mpiwse.common.units import counted, format_shape
from mpiwse.study.runs import Run
from mpiwse.study.wafer import names_of


class Spread(NamedTuple):
    middle: float
    least: float
    most: float

    @staticmethod
    def of(values: Iterable[float]) -> "Spread":
        ordered = sorted(values)
        return Spread(median(ordered), ordered[0], ordered[-1])

    def over(self, divisor: float) -> "Spread":
        return Spread(*(value / divisor for value in self))


class Shares(NamedTuple):
    """Of the step loop and the files together, summed over the repeats."""

    compute: float
    mpi: float
    io: float


@dataclass(frozen=True)
class Rung:
    """The repeats at one rank count. Speed-up and efficiency are against the series' fewest ranks."""

    ranks: int
    runs: Sequence[Run]
    # GPts/s; or PE-cycles a second, for a CSL program whose points are not known.
    rate: Spread
    speed_up: Spread
    efficiency: Spread

    @property
    def oversubscribed(self) -> bool:
        return any(run.oversubscribed for run in self.runs)

    @property
    def seconds(self) -> float:
        return median(run.seconds or 0 for run in self.runs)

    @property
    def shares(self) -> Shares | None:
        if any(None in (run.seconds, run.exchange_seconds, run.io_seconds) for run in self.runs):
            return None
        loop = sum(run.seconds or 0 for run in self.runs)
        mpi = min(sum(run.exchange_seconds or 0 for run in self.runs), loop)
        io = sum(run.io_seconds or 0 for run in self.runs)
        return Shares(*(part / (loop + io) for part in (loop - mpi, mpi, io))) if loop else None


@dataclass(frozen=True)
class Series:
    label: str
    weak: bool
    rungs: Sequence[Rung]


def series_of(runs: Sequence[Run]) -> list[Series]:
    """Runs are repeats, or rungs of one series, only if nothing but their ranks tells them apart."""
    # A run's --json object and its --output file are one measurement.
    measured = list({(replace(run, io_seconds=None)): run for run in runs if run.gpts_per_s}.values())
    names = names_of(runs)
    several_engines = len({run.engine for run in measured}) > 1
    lengths = Counter(workload for workload, _ in {(run.workload, run.steps) for run in measured})
    tilings = Counter(key[:3] for key in {(names[run], run.grid, run.ranks, run.tiles) for run in measured})
    grouped: dict[tuple[str, bool], dict[int, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in measured:
        size = f"{format_shape(run.share)} a rank" if run.share else format_shape(run.grid)
        parts = [f"{names[run]} on {run.machine}", size]
        if lengths[run.workload] > 1 and run.steps is not None:
            parts.append(counted(run.steps, "step"))
        parts += [f"{run.engine} engine"] * several_engines
        if run.tiles and tilings[names[run], run.grid, run.ranks] > 1 and not run.share:
            parts.append(f"{format_shape(run.tiles)} tiles")
        grouped[", ".join(parts), run.share is not None][run.ranks].append(run)
    return [Series(label, weak, rungs_of(by_ranks)) for (label, weak), by_ranks in grouped.items()]


def rate_of(run: Run) -> float:
    return run.gpts_per_s or (run.csl and run.csl.pe_cycles_per_s) or 0


def rungs_of(by_ranks: dict[int, list[Run]]) -> list[Rung]:
    # A ratio of throughputs serves weak scaling too, where the fixed boundary keeps the work from growing in step.
    rates = {ranks: Spread.of(map(rate_of, runs)) for ranks, runs in sorted(by_ranks.items())}
    fewest = min(rates)
    base = rates[fewest].middle
    return [
        Rung(ranks, by_ranks[ranks], rate, rate.over(base), rate.over(base * ranks / fewest))
        for ranks, rate in rates.items()
    ]
