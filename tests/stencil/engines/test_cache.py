from tests.commands import MPIWSE, finish, run_json, start

SMALL = ("acoustic", "--grid", "12x12x12", "--steps", "2")


def test_many_processes_fill_one_cold_cache_and_damage_is_repaired(tmp_path):
    env = {"MPIWSE_CACHE": str(tmp_path)}
    expected = run_json(*SMALL, "--engine", "numpy")["digest"]
    racers = [start([MPIWSE, "run", *SMALL], env=env) for _ in range(4)]
    assert all(expected in finish(racer).stdout for racer in racers)

    (kernel,) = tmp_path.rglob("*.kernel")
    whole, written = kernel.read_bytes(), kernel.stat().st_mtime_ns
    assert run_json(*SMALL, env=env)["digest"] == expected
    assert kernel.stat().st_mtime_ns == written

    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        path.write_bytes(path.read_bytes()[:100])
    assert run_json(*SMALL, env=env)["digest"] == expected
    assert kernel.read_bytes() == whole


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    result = run_json(*SMALL, "--verify", env={"MPIWSE_CACHE": str(tmp_path / "file" / "cache")})
    assert result["verification"]["passed"]
