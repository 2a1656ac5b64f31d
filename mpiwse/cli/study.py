"""`mpiwse study` and `mpiwse compare`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from mpiwse.cli.flags import Command, Flag
from mpiwse.common.errors import InputError, RunError
from mpiwse.common.units import counted
from mpiwse.fabric.world import current_world

# As for a run that stopped early: the same command goes on from here.
_NOT_DONE_YET = 75


STUDY = Command(
    "mpiwse study",
    "STUDY.toml --out DIR",
    "Run or continue a scaling study, and write its report.",
    [Flag("--out", "DIR", "Where the runs, results.csv and report.html go.", is_required=True)],
    mixed=True,
    operands={"STUDY.toml": "Stencils or a CSL program, and what to vary."},
)
COMPARE = Command(
    "mpiwse compare",
    "[OPTIONS] RESULT...",
    "Set results beside the published GPU, CPU and wafer figures.",
    [Flag("--html", "FILE", "Also write a page with plots.")],
    mixed=True,
    operands={"RESULT...": "--output files, checkpoints, or saved --json or --report objects."},
)


def study(words: Sequence[str]) -> int:
    from mpiwse.study.folder import REPORT, RESULTS
    from mpiwse.study.runner import conduct
    from mpiwse.study.tables import printable

    with current_world().together():
        given, (file,) = STUDY.read(words)
        folder = _path("--out", given["--out"][-1])
        outcome = conduct(_path("STUDY.toml", file), folder, lambda line: print(printable(line), file=sys.stderr))
        counts = {"failed": len(outcome.failed), "queued or running": len(outcome.waiting)}
        counts["with more ranks than cores"] = sum(run.oversubscribed for run in outcome.finished)
        rest = "".join(f", {count:,} {state}" for state, count in counts.items() if count)
        print(f"{counted(len(outcome.finished), 'run')} finished{rest}\n{folder / RESULTS}\n{folder / REPORT}")
        if outcome.failed and not outcome.waiting:
            first = printable(outcome.failed[0].error or "")
            raise RunError(
                f"{counted(len(outcome.failed), 'run')} failed; the same command retries. The first: {first}"
            )
    if outcome.waiting:
        print("Run the same command later to collect the jobs.", file=sys.stderr)
        return _NOT_DONE_YET
    return 0


def compare(words: Sequence[str]) -> int:
    from mpiwse.study.comparison import comparison_text, read_runs
    from mpiwse.study.folder import write_atomically

    world = current_world()
    with world.together():
        given, results = COMPARE.read(words)
        page = _page_path(given["--html"][-1]) if "--html" in given else None
        # A file that is named twice is still one measurement.
        paths = {os.path.realpath(path): path for path in (_path("RESULT", name) for name in results)}
        runs = [run for path in paths.values() for run in read_runs(path)]
        if page and world.rank == 0:
            from mpiwse.study.page import render_page

            write_atomically(page, render_page("Results beside the published figures", runs))
    print(comparison_text(runs))
    return 0


def _path(option: str, text: str) -> Path:
    if not text:
        raise InputError(f"{option} is empty.")
    return Path(os.path.expanduser(text))


def _page_path(text: str) -> Path:
    """`compare --html *.json` would take the first result for the page, so only a page of ours is ever replaced."""
    from mpiwse.study.folder import REPORT, is_replaceable

    path = Path(os.path.realpath(_path("--html", text)))
    if text.endswith("/") or not is_replaceable(path, REPORT):
        raise InputError(f"--html {text} would replace something that is not a page of mpiwse's. Choose another name.")
    return path
