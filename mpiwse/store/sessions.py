"""The file of a command program's session: a description in JSON, and tables of pages, each with a checksum."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from mpiwse.common.errors import InputError
from mpiwse.common.files import partial_file, publish
from mpiwse.common.version import __version__
from mpiwse.store.hdf5 import HDF5_ERRORS, newer_format, open_hdf5, reason

FORMAT = "mpiwse-session"
FORMAT_VERSION = 1
_MEMBERS = ("description", "run", "tensors")
_CHUNK_BYTES = 2**24


class Pages(NamedTuple):
    pages: int
    page_bytes: int
    # From the first page and a count.
    read: Callable[[int, int], NDArray[np.uint8]]


def write_session(path: Path, description: Mapping[str, Any], tables: Mapping[str, Pages]) -> None:
    """The file appears whole, or an older one stays as it was."""
    from mpiwse.store.ownership import reason_to_keep

    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"{path}: cannot be written: it is not a regular file.")
    if cause := reason_to_keep(target, FORMAT, _MEMBERS):
        raise InputError(f"{path}: cannot be written: {cause}.")
    try:
        with partial_file(target) as partial:
            _write(partial, description, tables)
            publish(partial, target)
    except HDF5_ERRORS as error:
        raise InputError(f"{path}: cannot be written: {reason(error)}.") from None


def _write(path: Path, description: Mapping[str, Any], tables: Mapping[str, Pages]) -> None:
    with open_hdf5(path, "x", libver=("v110", "v110")) as file:
        checksums = {}
        for name, table in tables.items():
            dataset = file.create_dataset(name, (table.pages, table.page_bytes), np.uint8, fill_time="never")
            checksum = xxhash.xxh3_64()
            for first, count in runs_of_pages(table.pages, table.page_bytes):
                dataset[first : first + count] = pages = table.read(first, count)
                checksum.update(pages.data)
            checksums[name] = checksum.hexdigest()
        text = json.dumps({**description, "checksums": checksums}).encode()
        file["description"] = np.frombuffer(text, np.uint8)
        # Text of a fixed length lies within HDF5's own checksums.
        texts = {"format": FORMAT, "creator": f"mpiwse {__version__}", "checksum": xxhash.xxh3_64_hexdigest(text)}
        file.attrs.update({key: np.bytes_(value) for key, value in texts.items()}, format_version=FORMAT_VERSION)


def _is_session(file: Any) -> bool:
    # Text of any other kind lies in a heap that has no checksum, and on which HDF5 can loop for ever.
    is_fixed_text = "format" in file.attrs and file.attrs.get_id("format").dtype.kind == "S"
    return is_fixed_text and bool(np.array_equal(file.attrs["format"], FORMAT.encode()))


class SessionFile:
    def __init__(self, path: Path, file: Any) -> None:
        self._path, self._file = path, file
        with _reading(path):
            if not _is_session(file):
                raise InputError(f"{path}: is not a session that Session.save wrote.")
            if (version := file.attrs["format_version"]) > FORMAT_VERSION:
                raise InputError(newer_format(path, version, FORMAT_VERSION))
            text = file["description"][...].tobytes()
            self._require_whole("its description", xxhash.xxh3_64_hexdigest(text), file.attrs["checksum"].decode())
        self.description: dict[str, Any] = json.loads(text)
        self.names: list[str] = list(self.description["checksums"])

    def chunks(self, name: str) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        """Each with the number of its first page. The checksum is tested after the last."""
        checksum = xxhash.xxh3_64()
        with _reading(self._path):
            dataset = self._file[name]
            for first, count in runs_of_pages(*dataset.shape):
                pages = dataset[first : first + count]
                checksum.update(pages.data)
                yield first, pages
        self._require_whole(f"/{name}", checksum.hexdigest(), self.description["checksums"][name])

    def _require_whole(self, what: str, found: str, wanted: str) -> None:
        if found != wanted:
            raise InputError(f"{self._path}: is damaged: {what} does not match its checksum.")


@contextmanager
def open_session(path: Path) -> Iterator[SessionFile]:
    with _reading(path):
        file = open_hdf5(path, "r")
    with file:
        yield SessionFile(path, file)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except HDF5_ERRORS as error:
        raise InputError(f"{path}: cannot be read: {reason(error)}.") from None


def runs_of_pages(pages: int, page_bytes: int) -> Iterator[tuple[int, int]]:
    step = max(_CHUNK_BYTES // max(page_bytes, 1), 1)
    return ((first, min(step, pages - first)) for first in range(0, pages, step))
