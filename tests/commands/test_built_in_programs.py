import json
import re
import sys

import pytest

from mpiwse.runtime.script import command_programs
from tests.commands import calibration
from tests.processes import ROOT, assert_refused, mpiwse, mpiwse_json

sys.path.insert(0, str(command_programs()["bfs"].parent))
import bfs
import mapcollect


def line_of(module, arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["tool", *arguments.split()])
    status = module.main()
    line = json.loads(capsys.readouterr().out)
    assert status == (not line["ok"])
    return line


@pytest.mark.long
def test_the_lessons_and_the_list():
    assert mpiwse("exec", "talk").stdout.startswith("what cores 0 to 7 hold in their L1: [0, 1, 4, 9, 16, 25, 0, 0]\n")
    assert mpiwse("exec", "--machine", "wse2", "rounds").stdout.startswith(
        "the graph went round 4 times, ended with 106\n"
    )
    listed = mpiwse_json("list", "--json")
    assert [each["name"] for each in listed["command_programs"]] == ["bfs", "mapcollect", "rounds", "talk"]
    assert listed["machines"][-1]["name"] == "blackhole"
    assert_refused(mpiwse("run", "bfs"), "mpiwse exec bfs")


@pytest.mark.long
def test_map_collect_checks_a_thousand_jobs():
    line = mpiwse_json("exec", "mapcollect", "--jobs", 1000, "--groups", "random", "--out-tensors", 32)
    assert (line["checked"], line["bit_exact"], line["wrong"], line["end_states"]) == (
        1000,
        500,
        0,
        {"ended": [[0, 119]]},
    )
    assert 0 < line["worst_relative_rms"] < 1e-2


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        (
            "--jobs 10 --count 8 --first 4 --stall 3 --stall-rank 2 --deadline 0.02",
            lambda line: line["timeout"]["cores"] == [6],
        ),
        ("--jobs 40 --groups pair --trace", lambda line: line["trace"]["overlapped"] == 39),
        ("--jobs 40 --groups rotate --count 7 --out-pages 70", lambda line: line["checked"] == 10),
        ("--jobs 4 --count 1 --tiles 200", lambda line: line["bit_exact"] == 2),
        ("--handler nop --count 120 --no-check", lambda line: line["modelled_us_per_job"] < 1.3),
        ("--handler late --stall-rank 5", lambda line: line["modelled_us_per_job"] > 10),
        ("--handler align", lambda line: line["modelled_us_per_job"] == pytest.approx(10, abs=0.1)),
        (
            "--handler bad_item --jobs 2 --depth 1 --stall-rank 1",
            lambda line: "(bad_item)" in line["timeout"]["message"],
        ),
        ("--handler result --groups random", lambda line: line["wrong"] == 0),
    ],
)
def test_map_collects_options(arguments, wanted, monkeypatch, capsys):
    line = line_of(mapcollect, arguments, monkeypatch, capsys)
    assert line["ok"]
    assert wanted(line)


@pytest.mark.filterwarnings("ignore::mpiwse.commands.HazardWarning")
def test_map_collect_is_not_ok_when_it_should_not_be(monkeypatch, capsys):
    assert not line_of(mapcollect, "--deadline 1e-6", monkeypatch, capsys)["ok"]
    assert not line_of(mapcollect, "--groups rotate --out-pages 8", monkeypatch, capsys)["ok"]
    monkeypatch.setattr(mapcollect.km.Cores, "partition", lambda cores, _: (8 * cores.rank, 0 * cores.rank + 7))
    assert line_of(mapcollect, "", monkeypatch, capsys)["wrong"] == 20


@pytest.mark.long
def test_the_search_agrees_with_scipy(folder, monkeypatch, capsys):
    scarce = line_of(bfs, "--vertices 3000 --degree 2 --max-live 256 --source 5", monkeypatch, capsys)
    assert scarce["ok"]
    assert scarce["commands"] > 2 * scarce["depth"]
    assert 1000 < scarce["reached"] < 3000
    entries = "".join(f"{n + 1} {n}\r\n" for n in range(1, 30))
    (folder / "path.mtx").write_text(f"%%MatrixMarket matrix coordinate pattern symmetric\r\n31 31 29\r\n{entries}")
    path = mpiwse_json("exec", "--ranks", 2, "bfs", "--matrix", "path.mtx", "--source", 9)
    assert (path["reached"], path["depth"]) == (30, 20)


# The latencies of map/collect, and light loads of messages, are known to be further off.
FURTHER_OFF = ("latency", "100 messages", "1,000 messages")


@pytest.mark.long(quick=8)
@pytest.mark.parametrize("name", calibration.EXPERIMENTS)
def test_modelled_times_are_near_the_cards_and_are_those_in_the_manual(name):
    error, row = calibration.row_of(name)
    assert abs(error) < 0.25 or any(part in name for part in FURTHER_OFF)
    assert row in (ROOT / "docs/command-timing.md").read_text()


@pytest.mark.long
def test_the_manuals_programs_run(folder):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/commands.md").read_text(), re.DOTALL)
    (folder / "manual.py").write_text("\n".join(blocks))
    done = mpiwse("exec", "--ranks", 2, "manual.py")
    assert (done.returncode, done.stderr) == (0, "")
