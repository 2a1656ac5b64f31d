"""Where things are kept that only save time."""

import os
from pathlib import Path


def cache_root() -> Path:
    if chosen := os.environ.get("MPIWSE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mpiwse")
