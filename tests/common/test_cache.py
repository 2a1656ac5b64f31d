"""The cache uses nothing that another user could have written."""

import os

import pytest

from mpiwse.common.cache import cache_root, can_cache, read_cached, write_cached


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MPIWSE_CACHE", str(tmp_path / "cache"))
    before = os.umask(0o002)
    yield tmp_path / "cache"
    os.umask(before)


def entry(name="a"):
    return cache_root() / "kind" / f"{name}.code"


@pytest.fixture
def path(root):
    write_cached(entry(), b"code")
    assert read_cached(entry()) == b"code"
    return entry()


@pytest.mark.parametrize("bit", [0o020, 0o002])
@pytest.mark.parametrize("above", [0, 1, 2])
def test_what_others_can_write_is_not_used(path, above, bit):
    place = [path, *path.parents][above]
    place.chmod(place.stat().st_mode | bit)
    assert read_cached(path) is None


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("above", [0, 1, 2])
def test_what_another_user_owns_is_not_used(path, above):
    os.chown([path, *path.parents][above], 12345, -1)
    assert read_cached(path) is None


@pytest.mark.parametrize("above", [0, 1, 2])
def test_a_link_within_the_cache_is_not_followed(path, tmp_path, above):
    place = [path, *path.parents][above]
    place.symlink_to(place.rename(tmp_path / "elsewhere"))
    assert read_cached(path) is None


def test_the_cache_itself_may_be_a_link(path, root, tmp_path):
    root.symlink_to(root.rename(tmp_path / "scratch"))
    assert read_cached(entry()) == b"code"


def test_an_entry_under_another_name_is_not_used(path):
    assert read_cached(path.rename(entry("b"))) is None


def test_a_pipe_is_not_waited_for_and_is_replaced(path):
    path.unlink()
    os.mkfifo(path)
    assert read_cached(path) is None
    write_cached(path, b"new")
    assert read_cached(path) == b"new"


def test_each_user_has_a_place_in_a_shared_cache(root):
    root.mkdir()
    root.chmod(0o1777)
    write_cached(entry(), b"code")
    assert read_cached(entry()) == b"code"
    assert os.listdir(root) == [f"user-{os.geteuid()}"]

    cache_root().chmod(0o777)
    write_cached(entry("b"), b"code")
    assert not entry("b").exists()
    assert not can_cache(entry().parent)
