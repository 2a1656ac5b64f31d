"""The folder of a profile. One program's files lie in it; those of several lie in 1/, 2/ and so on."""

from pathlib import Path


def begin(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
