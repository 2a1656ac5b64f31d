"""A checkpoint is resumed by any release of its `STATE_VERSION`, so all that gives it meaning must stay as recorded."""

import json

import pytest

from mpiwse.csl.device.kind import STATE_VERSION
from tests.csl.device.meaning import CORPUS, RECORD, measure, numbers

ADVICE = f"""
A checkpoint of state version {STATE_VERSION} would now be resumed with another meaning, or other cycles.
If that was not meant, undo the change. If it was:
  1. Raise STATE_VERSION in mpiwse/csl/device/kind.py.
  2. Run `python -m tests.csl.device.meaning`, which adds the new version to {RECORD.name}.
  3. Say in CHANGELOG.md that earlier CSL checkpoints must be finished with the release that wrote them.
Do not change the figures of a version that is recorded. Only a name may be edited there, after a renaming."""


@pytest.fixture(scope="module")
def recorded():
    versions = json.loads(RECORD.read_text())
    assert list(versions) == [str(version) for version in range(1, STATE_VERSION + 1)], (
        f"{RECORD.name} must have each version up to STATE_VERSION. Run `python -m tests.csl.device.meaning`."
    )
    return versions[str(STATE_VERSION)]


def test_numbers_keep_their_meaning(recorded):
    now = numbers()
    assert {name: now.get(name) for name in recorded["numbers"]} == recorded["numbers"], ADVICE


def test_the_programs_are_those_that_were_recorded(recorded):
    assert list(CORPUS["programs"]) == list(recorded["programs"])


@pytest.mark.long(quick=9)
@pytest.mark.parametrize("name", CORPUS["programs"])
def test_a_program_keeps_its_images_cycles_and_snapshots(recorded, name):
    assert measure(CORPUS["programs"][name]) == recorded["programs"][name], ADVICE
