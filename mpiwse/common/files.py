"""Files that appear whole, locks on them, and digests of them."""

import errno
import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

_READ_BYTES = 2**20


def partial_name(target: Path) -> Path:
    """A hidden name beside `target`, for a file that is not finished."""
    return target.with_name(f".{target.name[:48]}.{os.urandom(4).hex()}.partial")


@contextmanager
def partial_file(target: Path, dir_fd: int | None = None) -> Iterator[Path]:
    """A `partial_name`. Whatever still has that name at the end is removed."""
    partial = partial_name(target)
    try:
        yield partial
    finally:
        with suppress(OSError):
            os.unlink(partial, dir_fd=dir_fd)


def write_atomically(
    path: Path, data: bytes, *, durable: bool = True, mode: int = 0o666, dir_fd: int | None = None
) -> None:
    """A reader finds the old file or the new, so writers need no lock. If `durable`, that holds after a crash too."""
    with partial_file(path, dir_fd) as partial:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=dir_fd), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)


def publish(partial: Path, target: Path) -> None:
    """Puts a file that a library has finished in the place of another, in one step and with the same permissions."""
    sync(partial)
    with suppress(FileNotFoundError):
        shutil.copymode(target, partial)
    partial.replace(target)
    sync(target.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        # Some network file systems cannot sync a folder.
        if not path.is_dir():
            raise
    finally:
        os.close(descriptor)


def lock(file: IO[Any], *, wait: bool = True) -> bool:
    """Keeps other lockers out until the file is closed. False where there are no locks, as on some clusters' disks.

    Without `wait`, raises BlockingIOError if another has the lock.
    """
    try:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if not wait and error.errno in (errno.EAGAIN, errno.EACCES):
            raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN)) from None
        return False
    return True


def is_empty_or_starts(path: Path, start: re.Pattern[bytes], within: int) -> bool:
    """Whether a file may be replaced by one that has this `start`, which ends `within` so many bytes."""
    with path.open("rb") as file:
        head = file.read(within)
    return not head or bool(start.match(head))


def files_digest(paths: Iterable[Path], *labels: str) -> str:
    """SHA-256 of these files' bytes, in this order, and of whatever else the result made from them depends on."""
    digest = hashlib.sha256("".join(f"{label}\0" for label in labels).encode())
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while block := file.read(_READ_BYTES):
                digest.update(block)
    return digest.hexdigest()
