"""The output folder, whose format is mpiwse-csl-program."""

import errno
import json
import random
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from mpiwse.common.errors import InputError
from mpiwse.csl.compiler import driver
from mpiwse.csl.folder import load_program, save_program
from tests.csl.programs import Run

# Every later release must open this file as it stands.
VERSION_1 = Path(__file__).with_name("program_v1.json")


@pytest.fixture
def stored(folder):
    (folder / "bin").mkdir()
    return Path(shutil.copy(VERSION_1, folder / "bin" / "program.json"))


def outputs(folder):
    return Run(load_program(folder)).read_all("out", np.int32).ravel().tolist()


def test_version_1_opens_without_its_sources_or_its_compiled_form(folder, stored):
    assert outputs(folder) == [70, 77]


def assert_same(first, second):
    for field in fields(first):
        a, b = getattr(first, field.name), getattr(second, field.name)
        if field.name == "images":
            for pair in zip(a, b, strict=True):
                assert_same(*pair)
        elif isinstance(a, np.ndarray):
            assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes()), field.name
        else:
            assert a == b, field.name


def test_a_saved_program_comes_back_whole_without_compiling(folder, stored, monkeypatch):
    program = load_program(folder)
    save_program(program, folder / "copy")
    monkeypatch.delattr(driver, "compile_program")
    assert_same(program, load_program(folder / "copy"))


def test_a_compiled_form_that_is_damaged_or_stale_is_not_used(folder, stored):
    save_program(load_program(folder), folder)
    compiled, generator = stored.with_suffix(".npz"), random.Random(0)
    whole = compiled.read_bytes()
    flipped = [generator.randrange(len(whole)) for _ in range(10)]
    for damaged in (b"", whole[:-30], *(whole[:i] + bytes([whole[i] ^ 0x55]) + whole[i + 1 :] for i in flipped)):
        compiled.write_bytes(damaged)
        assert outputs(folder) == [70, 77]
    compiled.write_bytes(whole)
    stored.write_text(stored.read_text().replace("10 + x", "20 + x"))
    assert outputs(folder) == [140, 147]


DAMAGE = {
    "cut short": lambda text: text[: len(text) // 2],
    "empty": lambda text: "",
    "a list": lambda text: "[]",
    "another format": lambda text: text.replace("mpiwse-csl-program", "other"),
    "no version": lambda text: text.replace('"version": 1', '"version": null'),
    "an unknown option": lambda text: text.replace('"channels"', '"canals"'),
    "an unknown machine": lambda text: text.replace("wse3", "wse9"),
    "an option of the wrong type": lambda text: text.replace('"offsets": [4, 1]', '"offsets": [4]'),
    "a machine that is no table": lambda text: text.replace('"sources": {', '"machine": 1, "sources": {'),
    "no layout": lambda text: text.replace('"layout": "layout.csl"', '"layout": "gone.csl"'),
    "a source that is no text": lambda text: text.replace('"sources": {', '"sources": {"a.csl": 1,'),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_folder_says_so(folder, stored, name):
    stored.write_text(DAMAGE[name](stored.read_text()))
    with pytest.raises(InputError, match=r"program.json: is damaged. Compile the program again"):
        load_program(folder)


def test_a_newer_version_is_refused(folder, stored):
    stored.write_text(json.dumps({"format": "mpiwse-csl-program", "version": 2}))
    with pytest.raises(InputError, match="has format version 2, from a newer mpiwse"):
        load_program(folder)


def test_a_folder_that_is_missing_or_not_ours(folder):
    with pytest.raises(InputError, match="was not written by mpiwse's cslc"):
        load_program(folder)
    with pytest.raises(InputError, match="does not exist"):
        load_program(folder / "out")


def test_a_file_that_cannot_be_read_is_not_taken_for_a_strangers(folder, stored, monkeypatch):
    def fail(path):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(Path, "read_bytes", fail)
    with pytest.raises(InputError, match=r"program.json: cannot be read: Input/output error"):
        load_program(folder)
