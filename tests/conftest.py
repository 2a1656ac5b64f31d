import os
import tempfile

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # One fresh kernel cache for the whole suite, which the ranks that it starts inherit.
    if "MPIWSE_TEST_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="mpiwse-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["MPIWSE_CACHE"] = os.environ["MPIWSE_TEST_CACHE"] = folder.name
    config.addinivalue_line("filterwarnings", "ignore:mpiwse")


def pytest_ignore_collect(collection_path, config):
    """tests/ranks runs under mpiexec, which tests/test_on_ranks.py starts."""
    return (collection_path.name == "ranks" and not config.getoption("--only-mpi")) or None


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory, with a space in its name."""
    path = tmp_path / "my runs"
    path.mkdir()
    monkeypatch.chdir(path)
    return path
