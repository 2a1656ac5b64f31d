"""Things that are kept only to save time. Any of them may be missing, damaged or shared."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

_CHECKSUM_BYTES = 32


def cache_root() -> Path:
    if chosen := os.environ.get("MPIWSE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mpiwse")


def read_cached(path: Path) -> bytes | None:
    """None unless it is there, and whole."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    data = stored[_CHECKSUM_BYTES:]
    return data if hashlib.sha256(data).digest() == stored[:_CHECKSUM_BYTES] else None


def write_cached(path: Path, data: bytes) -> None:
    """Processes that write at once each rename a whole file into place, so none needs a lock."""
    partial = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(hashlib.sha256(data).digest() + data)
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()
