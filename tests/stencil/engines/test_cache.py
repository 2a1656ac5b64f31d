import pytest

from tests.processes import MPIWSE, finish, run_json, start

SMALL = ("acoustic", "--grid", "12x12x12", "--steps", "2")


@pytest.mark.long
def test_many_processes_fill_one_cold_cache_and_damage_is_repaired(tmp_path):
    env = {"MPIWSE_CACHE": str(tmp_path)}
    expected = run_json(*SMALL, "--engine", "numpy")["digest"]
    racers = [start([MPIWSE, "run", *SMALL], env=env) for _ in range(4)]
    assert all(expected in finish(racer).stdout for racer in racers)

    whole = {path: path.read_bytes() for path in tmp_path.rglob("*.code")}
    written = [path.stat().st_mtime_ns for path in whole]
    assert len(whole) == len(list(tmp_path.glob("*/*"))) == 2
    assert run_json(*SMALL, env=env)["digest"] == expected
    assert [path.stat().st_mtime_ns for path in whole] == written

    for path, content in whole.items():
        path.write_bytes(content[:-100])
    assert run_json(*SMALL, env=env)["digest"] == expected
    assert {path: path.read_bytes() for path in whole} == whole


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    result = run_json(*SMALL, "--verify", env={"MPIWSE_CACHE": str(tmp_path / "file" / "cache")})
    assert result["verification"]["passed"]
