"""What the tests of C++ kernels share."""

import os
import shutil
from pathlib import Path

import pytest

from tests.commands.helpers import on_ranks

KERNELS = Path(__file__).parent / "kernels"
IDLE = KERNELS / "idle.cpp"

needs_compiler = pytest.mark.skipif(
    not (os.environ.get("CI") == "true" or any(map(shutil.which, ("g++", "c++", "clang++")))),
    reason="needs a C++ compiler",
)


def with_idle(**sources):
    return dict.fromkeys(("reader", "compute", "writer"), IDLE) | sources


def alike_on_ranks(script, *counts):
    """What it gives on one rank, which it must also give on these."""
    alone = script()
    for count in counts:
        assert on_ranks(count, lambda _: script()) == alone, f"on {count} ranks"
    return alone
