import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest

import mpiwse as mw

GRID = (5, 6, 7)
VALUES = np.arange(5 * 6 * 7).reshape(GRID)


def start_from(path):
    return mw.run("acoustic", grid=GRID, steps=0, engine="numpy", input=path).fields


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8", "<f2", ">i4", "u1"])
def test_any_real_type_is_read_and_a_field_left_out_gets_its_default(tmp_path, dtype):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("fields/u", data=VALUES.astype(dtype), compression="gzip")
    fields = start_from(tmp_path / "in.h5")
    np.testing.assert_array_equal(fields["u"], VALUES)
    np.testing.assert_array_equal(fields["u_prev"], start_from(None)["u_prev"])


def test_an_output_carries_its_format_and_figures_and_may_replace_its_input(tmp_path):
    path, link = tmp_path / "out.h5", tmp_path / "latest.h5"
    mw.run("acoustic", grid=GRID, steps=2, output=path)
    link.symlink_to(path)
    result = mw.run("acoustic", grid=GRID, steps=3, input=link, output=link)
    assert result.digest == mw.run("acoustic", grid=GRID, steps=5).digest
    with h5py.File(path) as file:
        assert (file.attrs["format"], file.attrs["format_version"]) == ("mpiwse-fields", 1)
        assert json.loads(file.attrs["result"]) == result.as_dict()
        np.testing.assert_array_equal(file["fields/u_prev"], result.fields["u_prev"])


def test_a_file_of_format_1_opens_with_the_digest_that_it_records():
    path = Path(__file__).with_name("fields-v1.h5")
    with h5py.File(path) as file:
        recorded = json.loads(file.attrs["result"])
    assert mw.run("acoustic", grid=GRID, steps=0, input=path).digest == recorded["digest"]
    assert mw.run("acoustic", grid=GRID, steps=recorded["steps"]).digest == recorded["digest"]


def missing_source(file):
    layout = h5py.VirtualLayout(GRID, "f4")
    layout[...] = h5py.VirtualSource("gone.h5", "u", GRID)
    file.create_virtual_dataset("fields/u", layout)


@pytest.mark.parametrize(
    ("fill", "message"),
    [
        (lambda file: file.update({"u": VALUES}), "no datasets under /fields"),
        (lambda file: file.update({"fields/U": VALUES}), "unknown field 'U'. Did you mean 'u'?"),
        (lambda file: file.update({"fields/u": VALUES.T}), "has shape 7x6x5, but the stencil's is 5x6x7"),
        (lambda file: file.update({"fields/u": 1.0}), "has shape scalar"),
        (lambda file: file.update({"fields/u": VALUES * 1j}), "not a dataset of real numbers"),
        (lambda file: file.update({"fields/u": h5py.SoftLink("/gone")}), "not a dataset"),
        (lambda file: file.attrs.update(format="mpiwse-fields", format_version=2), "format version 2"),
        (missing_source, "its part in gone.h5 is missing"),
    ],
)
def test_bad_inputs(tmp_path, fill, message):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        fill(file)
    with pytest.raises(mw.InputError, match=re.escape(message)):
        start_from(tmp_path / "in.h5")
