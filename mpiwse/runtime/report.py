"""The file of `--report`. Under `mpiwse sdk`, each host script adds its runs to it."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from mpiwse.common.errors import InputError
from mpiwse.common.files import is_empty_or_starts, lock
from mpiwse.common.version import __version__

_REPORT_START = re.compile(rb'\{\n  "script": ".*",\n  "status": \d+,\n  "ranks": \d+,\n  "version": ')
# It holds the whole command line.
_START_BYTES = 2**24
_SECTIONS = ("loads", "operators", "command_runs", "stencil_runs")

Sections = dict[str, list[dict[str, Any]]]


def check_report(path: Path) -> None:
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"--report {path}: cannot be written. It must be a file in a folder that exists.")
    # As in `exec --report run.py out`, where the flag's own value was forgotten.
    if path.is_file() and not _is_empty_or_report(path):
        raise InputError(f"--report {path} would replace a file that is not a report. Choose another name.")


def _is_empty_or_report(path: Path) -> bool:
    try:
        return is_empty_or_starts(path, _REPORT_START, _START_BYTES)
    except OSError as error:
        raise InputError(f"--report {path}: cannot be read: {error.strerror}.") from None


def write_report(path: Path, script: str, status: int, ranks: int, sections: Sections | None = None) -> None:
    """A script's report has every section. One that has not been given any gains them as scripts add to it."""
    lists: Sections = {"loads": []} if sections is None else {name: [] for name in _SECTIONS} | sections
    _write(path, {"script": script, "status": status, "ranks": ranks, "version": __version__, **lists})


def _write(path: Path, report: dict[str, Any]) -> None:
    # The script may have written a file of this name meanwhile.
    check_report(path)
    try:
        path.write_text(json.dumps(report, indent=2) + "\n")
    except OSError as error:
        # The next run could not tell that a stump is ours.
        with suppress(OSError):
            os.truncate(path, 0)
        raise InputError(f"--report {path}: cannot be written: {error.strerror}.") from None


def add_to_report(path: Path, status: int, ranks: int, sections: Sections) -> None:
    """The status is that of the first script that failed."""
    try:
        with path.open() as file:
            # Scripts may end together.
            lock(file)
            report = json.load(file)
            report |= {name: report.get(name, []) + added for name, added in sections.items() if added}
            report |= {"status": report["status"] or status, "ranks": max(report["ranks"], ranks)}
            _write(path, report)
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"--report {path}: the command has removed or changed it. Choose a file that it leaves alone."
        ) from None
    except OSError as error:
        raise InputError(f"--report {path}: cannot be read: {error.strerror}.") from None
