"""Conducts a study: does the runs that are missing, here or through Slurm, and writes the table and the page."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mpiwse.common.errors import InputError
from mpiwse.common.units import counted, format_duration
from mpiwse.fabric.launcher import current_launcher
from mpiwse.study.folder import REPORT, RESULTS, Folder, write_atomically
from mpiwse.study.measuring import Order, measure, termination_as_interrupt
from mpiwse.study.page import render_page
from mpiwse.study.points import Point, points_of
from mpiwse.study.runs import Run, run_from
from mpiwse.study.slurm import Queue, require_slurm
from mpiwse.study.spreadsheet import results_csv
from mpiwse.study.studyfile import Study, read_study

Say = Callable[[str], None]


@dataclass(frozen=True)
class Outcome:
    """Each run of the study is in one of these lists."""

    finished: list[Run]
    failed: list[Run]
    waiting: list[Run]


def conduct(path: Path, out: Path, say: Say) -> Outcome:
    launcher = current_launcher()
    if launcher and launcher.size != 1:
        raise InputError(f"a study starts its own ranks. Run it without {launcher.name}.")
    study = read_study(path)
    points = points_of(study)
    if study.slurm:
        require_slurm(study.file.place("slurm"))
    elif launcher and max(study.ranks) > 1:
        raise InputError(
            f"a study cannot start ranks from inside {launcher.name}. Use a plain shell or a batch script."
        )
    for notice in dict.fromkeys(f"{p.workload}: {notice}" for p in points for notice in p.forecast.notices):
        say(notice)

    folder = Folder(out)
    with folder.claimed(), termination_as_interrupt():
        try:
            (_submit if study.slurm else _run_here)(study, points, folder, say)
        finally:
            # Also after an interrupt, or the folder would still show what an earlier study file asked for.
            outcome = _publish(study, points, folder)
    return outcome


def _order(study: Study, point: Point) -> Order:
    launcher = study.slurm.launcher if study.slurm else ()
    return Order(point.key, list(point.arguments), point.stamps, study.output, list(launcher))


def _missing(study: Study, point: Point, folder: Folder) -> list[int]:
    return [repeat for repeat in range(1, study.repeats + 1) if not folder.finished(point.key, repeat)]


def _run_here(study: Study, points: list[Point], folder: Folder, say: Say) -> None:
    # Repeats go round all the points, so that a slow spell of the computer widens the spread and biases no point.
    runs = sorted(((r, point) for point in points for r in _missing(study, point, folder)), key=lambda run: run[0])
    say(f"{counted(len(runs), 'run')} to do, of {len(points) * study.repeats:,}")
    if runs:
        # They may be those of an earlier study file, and would stay if this process were killed.
        for name in (RESULTS, REPORT):
            with suppress(OSError):
                (folder.path / name).unlink()
    for number, (repeat, point) in enumerate(runs, 1):
        record = measure(_order(study, point), repeat, folder)
        if "error" in record:
            verdict = f"failed: {record['error']}"
        else:
            measured = record["measured"]
            verdict = f"{measured['gpts_per_s']:.3g} GPts/s measured ({format_duration(measured['seconds'])})"
        say(f"[{number}/{len(runs)}] {point}: {verdict}")


def _submit(study: Study, points: list[Point], folder: Folder, say: Say) -> None:
    assert study.slurm
    queue = Queue(study.slurm, folder, say)
    waiting, ended = queue.collect([point.key for point in points])
    # Failures wait for a call that finds the last round collected. Otherwise, polling would submit them for ever.
    retry = not waiting and not ended
    for point in points:
        repeats = [r for r in _missing(study, point, folder) if retry or not folder.failure(point.key, r)]
        if repeats and point.key not in waiting:
            queue.submit(_order(study, point), point.forecast.ranks, repeats, str(point))


def _publish(study: Study, points: list[Point], folder: Folder) -> Outcome:
    outcome, rows = Outcome([], [], []), []
    for point in points:
        for repeat in range(1, study.repeats + 1):
            finished = folder.finished(point.key, repeat)
            record = finished or folder.failure(point.key, repeat) or {}
            run = replace(
                run_from(finished or point.forecast.as_dict() | record, str(folder.file(f"{point.key}-{repeat}.json"))),
                workload=point.workload,
                machine=point.machine,
                share=point.fixed_grid if study.weak else None,
                repeat=repeat,
                error=record.get("error"),
            )
            (outcome.finished if finished else outcome.failed if record else outcome.waiting).append(run)
            rows += [run] * bool(record)
    write_atomically(folder.path / RESULTS, results_csv(rows))
    page = render_page(
        f"Study {study.file.path.name}", outcome.finished, outcome.failed, outcome.waiting, study.file.text
    )
    write_atomically(folder.path / REPORT, page)
    return outcome
