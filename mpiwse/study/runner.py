"""Conducts a study: does the runs that are missing, here or through Slurm, and writes the table and the page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mpiwse.common.errors import InputError
from mpiwse.common.units import counted, format_duration
from mpiwse.fabric.launcher import current_launcher
from mpiwse.study.folder import REPORT, RESULTS, Folder
from mpiwse.study.measurement import measure, termination_as_interrupt
from mpiwse.study.page import render_page
from mpiwse.study.points import Point
from mpiwse.study.runs import Run
from mpiwse.study.slurm import Queue, require_slurm
from mpiwse.study.spreadsheet import results_csv
from mpiwse.study.studyfile import Study, read_study
from mpiwse.study.sweep import points_of

Say = Callable[[str], None]


@dataclass(frozen=True)
class Outcome:
    """Each run of the study is in one of the first three lists."""

    finished: list[Run]
    failed: list[Run]
    waiting: list[Run]
    # Those that finished or failed, in the order of the table.
    recorded: list[Run]


def conduct(path: Path, out: Path, say: Say) -> Outcome:
    launcher = current_launcher()
    if launcher and launcher.size != 1:
        raise InputError(f"a study starts its own ranks. Run it without {launcher.name}.")
    study = read_study(path)
    points = points_of(study, out)
    if study.slurm:
        require_slurm(study.file.place("slurm"))
    elif launcher and max(study.ranks) > 1:
        raise InputError(
            f"a study cannot start ranks from inside {launcher.name}. Use a plain shell or a batch script."
        )
    for notice in dict.fromkeys(notice for point in points for notice in point.notices):
        say(notice)

    folder = Folder(out)
    with folder.claimed(), termination_as_interrupt():
        try:
            (_submit if study.slurm else _run_here)(study, points, folder, say)
        finally:
            # Also after an interrupt, or the folder would still show what an earlier study file asked for.
            outcome = _publish(study, points, folder)
    return outcome


def _missing(study: Study, point: Point, folder: Folder) -> list[int]:
    return [repeat for repeat in range(1, study.repeats + 1) if not folder.finished(point.key, repeat)]


def _run_here(study: Study, points: Sequence[Point], folder: Folder, say: Say) -> None:
    # Repeats go round all the points, so that a slow spell of the computer widens the spread and biases no point.
    runs = sorted(((r, point) for point in points for r in _missing(study, point, folder)), key=lambda run: run[0])
    say(f"{counted(len(runs), 'run')} to do, of {len(points) * study.repeats:,}")
    if runs:
        # They may be those of an earlier study file, and would stay if this process were killed.
        for name in (RESULTS, REPORT):
            folder.withdraw(name)
    for number, (repeat, point) in enumerate(runs, 1):
        record = measure(point.order, repeat, folder)
        say(f"[{number}/{len(runs)}] {point}: {_verdict(point.run(record, str(point)))}")


def _verdict(run: Run) -> str:
    if run.error:
        return f"failed: {run.error}"
    duration = format_duration(run.seconds or 0)
    measured = f"{run.gpts_per_s:.3g} GPts/s measured ({duration})" if run.gpts_per_s else f"{duration} measured"
    return f"{measured}, {run.cycles:,} cycles modelled" if run.cycles is not None else measured


def _submit(study: Study, points: Sequence[Point], folder: Folder, say: Say) -> None:
    assert study.slurm
    queue = Queue(study.slurm, folder, say)
    waiting, ended = queue.collect([point.key for point in points])
    # Failures wait for a call that finds the last round collected. Otherwise, polling would submit them for ever.
    retry = not waiting and not ended
    for point in points:
        repeats = [r for r in _missing(study, point, folder) if retry or not folder.failure(point.key, r)]
        if repeats and point.key not in waiting:
            queue.submit(point.order, repeats, str(point))


def _publish(study: Study, points: Sequence[Point], folder: Folder) -> Outcome:
    outcome = Outcome([], [], [], [])
    for point in points:
        for repeat in range(1, study.repeats + 1):
            record = folder.finished(point.key, repeat) or folder.failure(point.key, repeat) or {}
            run = replace(point.run(record, str(folder.file(f"{point.key}-{repeat}.json"))), repeat=repeat)
            (outcome.failed if run.error else outcome.finished if record else outcome.waiting).append(run)
            if record:
                outcome.recorded.append(run)
    folder.publish(RESULTS, results_csv(outcome.recorded))
    page = render_page(
        f"Study {study.file.path.name}", outcome.finished, outcome.failed, outcome.waiting, study.file.text
    )
    folder.publish(REPORT, page)
    return outcome
