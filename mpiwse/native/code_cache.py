"""The on-disk cache of compiled code. It is only ever an aid: any of it may be missing, damaged or shared."""

import hashlib
import secrets
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from mpiwse.common.cache import cache_root

_CHECKSUM_BYTES = 32


@cache
def processor() -> tuple[str, str]:
    """LLVM's name for this processor, and its features."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return llvm.get_host_cpu_name(), features


def cache_folder() -> Path:
    """A folder for this kind of processor, since the nodes that share a home folder may differ."""
    identity = repr((processor(), llvm.get_process_triple(), llvmlite.__version__))
    return cache_root() / f"{processor()[0]}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"


def _path_of(key: str) -> Path:
    return cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.code"


def load(key: str) -> bytes | None:
    """The code that was stored under `key`, if the cache has it whole."""
    try:
        stored = _path_of(key).read_bytes()
    except OSError:
        return None
    code = stored[_CHECKSUM_BYTES:]
    return code if hashlib.sha256(code).digest() == stored[:_CHECKSUM_BYTES] else None


def store(key: str, code: bytes) -> None:
    """Ranks that compile at once each rename a whole file into place, so none needs a lock."""
    path = _path_of(key)
    partial = path.with_suffix(f".{secrets.token_hex(8)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(hashlib.sha256(code).digest() + code)
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()
