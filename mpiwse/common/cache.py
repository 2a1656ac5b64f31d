"""Things that are kept only to save time. Any of them may be missing, damaged or shared.

Entries are pickles and machine code, so whoever can change one can run code as us. An entry is ROOT/FOLDER/NAME, and is
used only if all three are this user's alone to write. Each is checked once it is open, so it cannot be swapped later.
"""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mpiwse.common.files import write_atomically

_CHECKSUM_BYTES = 32


def cache_root() -> Path:
    """Within a folder that is shared, each user has a root of their own."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mpiwse")
    root = Path(os.path.realpath(os.environ.get("MPIWSE_CACHE") or default))
    with suppress(OSError):
        if not _is_private(root.stat()):
            return root / f"user-{os.geteuid()}"
    return root


def read_cached(path: Path) -> bytes | None:
    """None unless it is there, whole, and ours."""
    try:
        with _opened(path.parent, create=False) as folder, ExitStack() as stack:
            # Opening a pipe would wait for a writer.
            entry = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            stack.callback(os.close, entry)
            status = os.fstat(entry)
            if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
                return None
            with open(entry, "rb", closefd=False) as file:
                checksum, data = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    return data if checksum == _checksum(path, data) else None


def write_cached(path: Path, data: bytes) -> None:
    with suppress(OSError), _opened(path.parent, create=True) as folder:
        # The checksum shows an entry that a crash has torn.
        write_atomically(Path(path.name), _checksum(path, data) + data, durable=False, mode=0o600, dir_fd=folder)


def can_cache(path: Path) -> bool:
    """Whether this folder of the root can take entries."""
    with suppress(OSError), _opened(path, create=True):
        return os.access(path, os.W_OK)
    return False


def _checksum(path: Path, data: bytes) -> bytes:
    """It covers the name, since a whole entry under another's name is the wrong code."""
    return hashlib.sha256(os.fsencode(f"{path.parent.name}/{path.name}\0") + data).digest()


def _is_private(status: os.stat_result) -> bool:
    # What a POSIX ACL grants to others shows in the group's bits.
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@contextmanager
def _opened(path: Path, create: bool) -> Iterator[int]:
    """The descriptor of a folder of the root. Raises OSError unless both are private, and neither is a link."""
    if create:
        os.makedirs(path.parent, 0o700, exist_ok=True)
    with _private_folder(path.parent) as root:
        if create:
            with suppress(FileExistsError):
                os.mkdir(path.name, 0o700, dir_fd=root)
        with _private_folder(Path(path.name), root) as folder:
            yield folder


@contextmanager
def _private_folder(path: Path, within: int | None = None) -> Iterator[int]:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=within)
    try:
        if not _is_private(os.fstat(folder)):
            raise PermissionError(f"another user can write to {path}")
        yield folder
    finally:
        os.close(folder)
