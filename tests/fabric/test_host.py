"""Limits of control groups, from files laid out as the kernel has them."""

import pytest

from mpiwse.fabric import host


@pytest.fixture
def groups(tmp_path, monkeypatch):
    def lay_out(own, files):
        for name, text in (files | {"own": own}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(host, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(host, "_GROUPS", tmp_path)
    return lay_out


def test_version_2_leaves_the_limit_less_what_cannot_be_reclaimed(groups):
    stat = "anon 3000\nfile 5000\nshmem 1000\nactive_file 1500\ninactive_file 2500\nslab_reclaimable 100"
    job = {"job/memory.max": 10000, "job/memory.current": 8100, "job/memory.stat": stat}
    groups("0::/job/step", job | {"job/step/memory.max": "max", "job/step/memory.current": 50})
    assert host.available_memory() == 10000 - 3000 - 1000


def test_version_1_counts_the_groups_below_too(groups):
    stat = "inactive_file 1\nactive_file 2\ntotal_inactive_file 2500\ntotal_active_file 1500"
    job = {"limit_in_bytes": 10000, "usage_in_bytes": 9000, "stat": stat}
    step = {"memory/job/step/memory.limit_in_bytes": 7000, "memory/job/step/memory.usage_in_bytes": 1000}
    groups("4:memory:/job/step\n1:cpu:/\n0::/", {f"memory/job/memory.{k}": v for k, v in job.items()} | step)
    assert host.available_memory() == 5000


def test_a_group_over_its_limit_has_no_room(groups):
    groups("0::/", {"memory.max": 100, "memory.current": 120})
    assert host.available_memory() == 0


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("1:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": 200000, "cpu/a/cpu.cfs_period_us": 100000}, 2),
        ("1:cpu:/a", {"cpu/a/cpu.cfs_quota_us": -1, "cpu/a/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_a_quota_of_time_limits_the_cores(groups, monkeypatch, own, files, expected):
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    groups(own, files)
    assert host.core_quota() == expected
