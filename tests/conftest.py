import gc
import os
import tempfile
from collections import Counter

import pytest
from hypothesis import settings

from mpiwse.common.denormals import flushing
from tests.csl.sdk.sample import FLAGS, PROGRAM
from tests.runtime.contexts import forget_context
from tests.slurm import slurm_cluster  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that are marked long, or that need Slurm")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if {"slurm_cluster", "two_hosts"} & set(item.fixturenames):
            item.add_marker("waits")
    if not config.getoption("--all"):
        cases, quick, long = Counter(), [], []
        for item in items:
            mark, test = item.get_closest_marker("long"), item.nodeid.partition("[")[0]
            cases[test] += 1
            is_long = "slurm_cluster" in item.fixturenames or (mark and cases[test] > mark.kwargs.get("quick", 0))
            (long if is_long else quick).append(item)
        config.hook.pytest_deselected(items=long)
        items[:] = quick


def pytest_configure(config):
    # One fresh kernel cache for the whole suite, which the ranks that it starts inherit.
    if "MPIWSE_TEST_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="mpiwse-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["MPIWSE_CACHE"] = os.environ["MPIWSE_TEST_CACHE"] = folder.name
    config.addinivalue_line("filterwarnings", "ignore:mpiwse")
    config.addinivalue_line("markers", "waits: given to the tests of Slurm and of several hosts, which are often idle")
    # By default a tenth of the time goes to looking for garbage, mostly among the modules and the tests themselves.
    gc.set_threshold(20_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    forget_context()
    # xdist interrupts a worker that takes 5 s to end, as pytest's last collection of garbage would.
    gc.freeze()


def pytest_ignore_collect(collection_path, config):
    """tests/ranks runs under mpiexec, which tests/test_on_ranks.py starts."""
    return (collection_path.name == "ranks" and not config.getoption("--only-mpi")) or None


@pytest.fixture(autouse=True)
def denormals_are_kept():
    """Devito's own kernels leave them flushed."""
    with flushing(False):
        yield


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory, with a space in its name."""
    path = tmp_path / "my runs"
    path.mkdir()
    monkeypatch.chdir(path)
    return path


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """The output folder of the sample CSL program, for WSE-3."""
    from mpiwse.cli.cslc import cslc

    out = tmp_path_factory.mktemp("sample") / "out"
    cslc([str(PROGRAM / "layout.csl"), "--arch=wse3", *FLAGS, "-o", str(out)])
    return out
