import shutil
import tempfile
from pathlib import Path

import pytest

from mpiwse.fabric.world import current_world


@pytest.fixture
def world():
    return current_world()


@pytest.fixture
def shared_folder(world):
    path = Path(world.from_first(tempfile.mkdtemp() if world.rank == 0 else None))
    yield path
    world.barrier()
    if world.rank == 0:
        shutil.rmtree(path)
