"""`--input` reads files as people save them, and gives what numpy or HDF5 itself would."""

import os
import re
import resource
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest

import mpiwse as mw
from mpiwse.store import arrays
from mpiwse.store.stored import open_stored

GRID = (5, 6, 7)
VALUES = np.arange(5 * 6 * 7).reshape(GRID)


def start_from(path, **options):
    return mw.run("jacobian", grid=GRID, steps=0, engine="numpy", input=path, **options).fields["u"]


def hdf5(values, name="u", attributes=None, **options):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset(name, data=values, **options).attrs.update(attributes or {})
    return "in.h5"


def with_numpy(save, name, *values, **named):
    save(name, *values, **named)
    return name


def netcdf(values, group="/", dimensions="xyz", **attributes):
    """Laid out as the NetCDF library does it."""
    with h5py.File("in.nc", "a", track_order=True) as file:
        where = file.require_group(group)
        name = "c" if "u" in where else "u"
        variable = where.create_dataset(name, data=values, fillvalue=attributes.pop("fill", None))
        variable.attrs.update(attributes, coordinates=np.bytes_("height"))
        where.require_dataset("height", values.shape, "f4")
        for axis, (dimension, size) in enumerate(zip(dimensions, values.shape, strict=True)):
            if dimension not in where:
                where.create_dataset(dimension, data=np.arange(size)).make_scale(dimension)
            variable.dims[axis].attach_scale(where[dimension])
    return "in.nc"


FILES = {
    "big-endian floats": lambda: hdf5(VALUES.astype(">f4"), "fields/u"),
    "compressed doubles": lambda: hdf5(VALUES.astype("f8"), "fields/u", chunks=(3, 4, 2), compression="gzip"),
    "halves at the root": lambda: hdf5(VALUES.astype("f2")),
    "bytes with an axis of time": lambda: hdf5(VALUES.astype("u1")[None]),
    "npy": lambda: with_numpy(np.save, "u.npy", VALUES),
    "npy of any name": lambda: with_numpy(np.save, "start.npy", VALUES.astype(">i2")),
    "npy in Fortran's order": lambda: with_numpy(np.save, "u.npy", np.asfortranarray(VALUES)),
    "npz": lambda: with_numpy(np.savez, "in.npz", u=VALUES[:, :, None], title="a run", x=np.arange(5)),
    "compressed npz": lambda: with_numpy(np.savez_compressed, "in.npz", u=np.asfortranarray(VALUES)),
    "NetCDF": lambda: netcdf(VALUES.astype("f4"), _FillValue=np.float32("nan")),
    "NetCDF in a group": lambda: netcdf(VALUES.astype("f4"), "fields"),
    "packed": lambda: netcdf((4 * VALUES - 32).astype("i2"), scale_factor=0.25, add_offset=8.0, _FillValue=-99),
    "unsigned": lambda: netcdf(VALUES.astype("u1").view("i1"), _Unsigned="true", _FillValue=np.int8(-1)),
}


@pytest.mark.parametrize("write", FILES.values(), ids=FILES)
def test_each_kind_of_file_gives_the_same_cells(folder, monkeypatch, write):
    monkeypatch.setattr(arrays, "_BLOCK_CELLS", 20)
    np.testing.assert_array_equal(start_from(write(), axes="zxy"), VALUES)


@pytest.mark.parametrize("seed", range(20))
def test_any_part_of_a_numpy_file_is_read_once_and_in_its_order(folder, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(arrays, "_BLOCK_CELLS", int(rng.integers(1, 40)))
    values = np.array(rng.random(rng.integers(1, 6, seed % 5)), order="CF"[seed % 2])
    np.savez_compressed("in.npz", u=values)
    where = tuple(slice(lo := int(rng.integers(size)), int(rng.integers(lo, size)) + 1) for size in values.shape)
    places = np.arange(values.size).reshape(values.shape, order="CF"[seed % 2])
    with open_stored(Path("in.npz")) as stored:
        blocks = list(stored.fields["u"].blocks(where))
        for block in blocks:
            np.testing.assert_array_equal(stored.fields["u"].read(block), values[block])
    order = "CF"[seed % 2]
    assert [at for block in blocks for at in places[block].ravel(order)] == list(places[where].ravel(order))


def with_cell(value, dtype):
    values = VALUES.astype(dtype)
    values[1, 2, 3] = value
    return values


MASKS = {
    "_FillValue": lambda: netcdf(with_cell(-9999, "f4"), _FillValue=np.float32(-9999)),
    "NaN, as xarray has it": lambda: netcdf(with_cell(np.nan, "f4"), _FillValue=np.float32("nan")),
    "a wider missing_value": lambda: netcdf(with_cell(-9.9, "f4"), missing_value=[1e20, -9.9]),
    "packed": lambda: netcdf(with_cell(-32768, "i2"), _FillValue=np.int16(-32768), scale_factor=2.0),
    "never written": lambda: netcdf(with_cell(9.969209968386869e36, "f4"), fill=9.969209968386869e36),
    "valid_range": lambda: netcdf(with_cell(999, "i4"), valid_range=np.int32([0, 500])),
}


@pytest.mark.parametrize("write", MASKS.values(), ids=MASKS)
def test_a_masked_cell_is_refused_by_field_and_place(folder, write):
    with pytest.raises(mw.InputError, match=re.escape("/u is masked at [1, 2, 3]")):
        start_from(write())


def test_variables_whose_dimensions_are_in_different_orders_are_refused(folder):
    @mw.stencil(grid=(4, 4))
    def scale(u, c):
        u.next[...] = u * c

    netcdf(np.ones((4, 4)), dimensions="xy")
    with pytest.raises(mw.InputError, match="c has the dimension y before x, and u has it after"):
        mw.run(scale, input=netcdf(np.ones((4, 4)), dimensions="yx"))


def virtual(parts, path="in.h5", shape=GRID, fill=-1):
    """From pairs of a place and a source."""
    layout = h5py.VirtualLayout(shape, "f4")
    for place, source in parts:
        layout[place] = source
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("u", layout, fillvalue=fill)
    return path


def source(name, values):
    with h5py.File(name, "w") as file:
        file["d"] = values
    return h5py.VirtualSource(name.replace("%", "%%"), "d", values.shape)


def test_a_virtual_dataset_reads_as_hdf5_reads_it(folder, monkeypatch):
    monkeypatch.setattr(arrays, "_BLOCK_CELLS", 20)
    inner = virtual([(np.s_[:, :], source("100%.h5", VALUES[4]))], "inner.h5", (6, 7))
    path = virtual(
        [
            (np.s_[0], source("flat.h5", VALUES[0].ravel())),
            (np.s_[1:3, ::2], source("strided.h5", -VALUES)[::3, 1:4]),
            (np.s_[3, [0, 1, 4]], source("rows.h5", VALUES[1, :3])),
            (np.s_[4], h5py.VirtualSource(inner, "u", (6, 7))),
        ]
    )
    with h5py.File(path) as file:
        expected = file["u"][...]
    assert (expected[4] == VALUES[4]).all()
    os.chdir("..")
    np.testing.assert_array_equal(start_from(folder / path), expected)


def test_a_virtual_dataset_may_have_more_parts_than_files_can_be_open(folder):
    path = virtual([(at, source(f"{at}.h5", VALUES[at])) for at in np.ndindex(GRID[:2])])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/dev/fd"))) + 12, limits[1]))
    try:
        np.testing.assert_array_equal(start_from(path), VALUES)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_the_caller_has_open_is_read_as_the_caller_sees_it(folder, mode):
    with h5py.File(hdf5(VALUES, chunks=True), mode) as file:
        u = file["u"]
        if mode == "r+":
            u[0] = 5
        np.testing.assert_array_equal(start_from("in.h5"), u[...])


def spoilt(write, spoil):
    path = Path(write())
    path.write_bytes(spoil(path.read_bytes()))
    return path


def shrunk_source():
    path = virtual([(np.s_[:], source("part.h5", VALUES)[:5])])
    source("part.h5", VALUES[:4])
    return path


def short_raw_file():
    path = hdf5(VALUES, external=[("cells.bin", 0, VALUES.nbytes)])
    os.truncate("cells.bin", 100)
    return path


def unwritten_variable():
    with h5py.File("in.nc", "w") as file:
        file.create_dataset("x", data=np.arange(5)).make_scale()
        file.create_dataset("u", GRID, "f4", chunks=(1, 6, 7)).dims[0].attach_scale(file["x"])
        file["u"][:4] = 1
    return "in.nc"


def unknown_filter():
    with h5py.File("in.h5", "w") as file:
        u = file.create_dataset("u", GRID, "f4", chunks=GRID, compression=31999, allow_unknown_filter=True)
        u.id.write_direct_chunk((0, 0, 0), b"squeezed")
    return "in.h5"


NPY, NPZ = partial(with_numpy, np.save, "u.npy"), partial(with_numpy, np.savez, "in.npz")
BAD = {
    "has no fields, such as": lambda: hdf5(VALUES, "run/u"),
    "unknown field 'U'. Did you mean 'u'?": lambda: hdf5(VALUES, "fields/U"),
    "unknown field 'arr_0'": lambda: NPZ(VALUES),
    "7x6x5, but the stencil's is 5x6x7, boundary included. Its axes are in the reverse": lambda: NPY(VALUES.T),
    "has shape scalar": lambda: hdf5(1.0),
    "/fields/u is not a dataset of real numbers": lambda: hdf5(VALUES * 1j, "fields/u"),
    "u is not an array of real numbers": lambda: NPY(VALUES.astype(object)),
    "must hold numbers that fit float32": lambda: NPY(VALUES * 1e100),
    "scale_factor that is no number": lambda: hdf5(VALUES, attributes={"scale_factor": "0.5"}),
    "its part in gone.h5 is missing": lambda: virtual([(np.s_[:], h5py.VirtualSource("gone.h5", "u", GRID))]),
    "its part in part.h5, of shape 4x6x7, does not fill": shrunk_source,
    "no part at [4, 0, 0]": lambda: virtual([(np.s_[:4], source("part.h5", VALUES[:4]))], fill=None),
    "u has cells that NetCDF never wrote": unwritten_variable,
    "lacks its compression filter, 31999": unknown_filter,
    "cells.bin, which is missing or cut off": short_raw_file,
    "its array is cut off": lambda: spoilt(partial(NPY, VALUES), lambda data: data[:-1]),
    "in.npz: cannot be read": lambda: spoilt(partial(NPZ, u=VALUES), lambda data: data[:-30]),
    "u.npy": lambda: spoilt(partial(NPZ, u=VALUES), lambda data: data[:900] + b"!" + data[901:]),
    "is NetCDF-3": lambda: spoilt(partial(NPY, VALUES), lambda _: b"CDF\2" + bytes(99)),
}


@pytest.mark.long(quick=5)
@pytest.mark.parametrize("message", BAD)
def test_bad_inputs(folder, message):
    with pytest.raises(mw.InputError, match=re.escape(message)):
        start_from(BAD[message]())


def test_a_newer_format_is_refused(folder):
    with h5py.File(hdf5(VALUES, "fields/u"), "r+") as file:
        file.attrs.update(format="mpiwse-fields", format_version=2)
    with pytest.raises(mw.InputError, match="format version 2"):
        start_from("in.h5")
