"""The files of a program's folder. A run sees a copy of just those that its key was made from."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path

from mpiwse.common.errors import InputError
from mpiwse.common.files import files_digest
from mpiwse.study.folder import REPORT, RESULTS, RUNS

_MOST_FILES, _MOST_BYTES = 10_000, 1 << 30
_LARGEST_SCRIPT = 1 << 20
# These change while the program does not, some of them because a study is running.
_LITTER = (RUNS, "*.log", "nohup.out", "slurm-*.out", "*~", ".*.sw?", ".DS_Store", ".git", "__pycache__", ".*_cache")
# In place of a hash.
_A_FOLDER = ""


def fingerprints(folder: Path, left_out: Iterable[Path]) -> dict[str, str]:
    """The hash of each file, by its path from `folder`. Links are followed, so that no run writes through one."""
    paths, size = [], 0
    try:
        for path in _walk(folder, {path.resolve() for path in left_out}):
            paths.append(path)
            size += path.stat().st_size
            if len(paths) > _MOST_FILES or size > _MOST_BYTES:
                raise InputError(
                    f"{folder} holds more than {_MOST_FILES:,} files or {_MOST_BYTES >> 30} GiB, and each run would "
                    "copy it. Name a folder that holds just the program."
                )
        return {str(path.relative_to(folder)): _A_FOLDER if path.is_dir() else digest_of(path) for path in paths}
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}.") from None


def _walk(folder: Path, left_out: set[Path]) -> Iterator[Path]:
    # A link to a folder above it would lead round for ever.
    left_out = left_out | {folder.resolve()}
    for path in sorted(folder.iterdir()):
        if not os.path.exists(path) or path.resolve() in left_out or any(fnmatch(path.name, p) for p in _LITTER):
            continue
        if path.is_dir() and not any((path / sign).exists() for sign in (RUNS, "pyvenv.cfg")):
            yield path
            yield from _walk(path, left_out)
        elif path.is_file() and not (path.name in (RESULTS, REPORT) and (folder / RUNS).exists()):
            yield path


def digest_of(path: Path) -> str:
    try:
        return files_digest([path])
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None


def texts(folder: Path, files: Mapping[str, str]) -> Iterator[str]:
    """Of the files that could be scripts."""
    for path in (folder / name for name, content in files.items() if content != _A_FOLDER):
        if path.stat().st_size <= _LARGEST_SCRIPT:
            yield path.read_text(errors="replace")


def copy(folder: Path, files: Mapping[str, str], target: Path) -> None:
    target.mkdir(parents=True)
    for name, content in files.items():
        original, private = folder / name, target / name
        if content == _A_FOLDER:
            private.mkdir()
            continue
        if original.is_file():
            shutil.copy2(original, private)
            private.chmod(private.stat().st_mode | stat.S_IWUSR)
        if not private.exists() or digest_of(private) != content:
            raise InputError(f"{original} changed after the study had started.")
