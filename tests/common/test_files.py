import errno
import fcntl
import hashlib
import os
import re

import pytest

from mpiwse.common.files import files_digest, is_empty_or_starts, lock, partial_file, publish, write_atomically


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_reader_keeps_the_old_file_whole_while_a_new_one_takes_its_name(tmp_path):
    path = tmp_path / "file"
    write_atomically(path, b"old")
    with path.open("rb") as reader:
        write_atomically(path, b"new")
        assert (reader.read(), path.read_bytes()) == (b"old", b"new")
    assert os.listdir(tmp_path) == ["file"]


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(OSError, match="No space"):
        write_atomically(path, b"new")
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"old", ["file"])


def test_a_published_file_has_the_permissions_of_the_one_it_replaces(tmp_path):
    path = tmp_path / "file"
    path.touch(0o600)
    with partial_file(path) as partial:
        partial.write_bytes(b"new")
        publish(partial, path)
    assert (path.read_bytes(), path.stat().st_mode & 0o777, os.listdir(tmp_path)) == (b"new", 0o600, ["file"])


def test_a_lock_lasts_until_its_file_is_closed(tmp_path):
    with (tmp_path / "lock").open("a") as second:
        with (tmp_path / "lock").open("a") as first:
            assert lock(first)
            with pytest.raises(BlockingIOError):
                lock(second, wait=False)
        assert lock(second, wait=False)


@pytest.mark.parametrize("wait", [True, False])
def test_a_file_system_without_locks_is_told_from_a_lock_that_is_taken(tmp_path, monkeypatch, wait):
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOSYS))
    with (tmp_path / "lock").open("a") as file:
        assert not lock(file, wait=wait)


@pytest.mark.parametrize(("content", "expected"), [(b"", True), (b"ours, and more", True), (b"not ours", False)])
def test_a_file_is_known_by_its_start(tmp_path, content, expected):
    (tmp_path / "file").write_bytes(content)
    assert is_empty_or_starts(tmp_path / "file", re.compile(b"ours"), 8) == expected


def test_a_digest_covers_every_byte_and_label(tmp_path):
    contents = {tmp_path / "long": bytes(3 * 2**20) + b"end", tmp_path / "short": b"text"}
    for path, content in contents.items():
        path.write_bytes(content)
    assert files_digest(contents) == hashlib.sha256(b"".join(contents.values())).hexdigest()
    assert len({files_digest(contents, *labels) for labels in [(), ("ab",), ("a", "b")]}) == 3
