"""Lists the arrays of an HDF5 file that anybody may have written, or damaged.

This walks every structure that reading their cells will touch, in a process that may be lost.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from mpiwse.common.errors import InputError
from mpiwse.common.units import format_shape
from mpiwse.store.hdf5 import HDF5_ERRORS, held_open, open_hdf5, reason
from mpiwse.store.isolation import Derailed, allow, isolated

FIELDS = "fields"
PACKING = ("scale_factor", "add_offset")
# The only attributes that are read: our own, and those of the CF conventions.
_ATTRIBUTES = {
    *("format", "format_version", "creator", "result", "checksum", "wafer_axes", "wafer_origin", "unused"),
    *(*PACKING, "_FillValue", "missing_value", "valid_min", "valid_max", "valid_range", "_Unsigned"),
    *("CLASS", "coordinates", "bounds", "grid_mapping"),
}
# Processor time for one object. A virtual dataset of many parts takes longer, and makes its file larger.
_SECONDS, _SECONDS_PER_BYTE, _MOST_SECONDS = 1.5, 1e-6, 20
_DEEPEST_NESTING = 8

# The chosen indices along each axis, in order.
Selection = tuple[NDArray[np.int64], ...]


class Source(NamedTuple):
    """A part of a virtual dataset: the cells `taken` from another, in C order, are `placed` in it."""

    dataset: Dataset
    taken: Selection
    placed: Selection


@dataclass(frozen=True)
class Dataset:
    # Where it really is, once links are followed.
    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None
    # None for a virtual dataset that was given none.
    fill: Any
    attributes: dict[str, Any]
    # NetCDF's name for each axis.
    dimensions: tuple[str, ...] = ()
    sources: list[Source] | None = None
    raw_files: tuple[Path, ...] = ()

    def files(self) -> Iterator[Path]:
        yield from (self.file, *self.raw_files)
        for source in self.sources or ():
            yield from source.dataset.files()


@dataclass(frozen=True)
class Listing:
    # Of the root. Those that we do not read are None.
    attributes: dict[str, Any]
    members: list[str]
    # "/fields/", or "/" for a file that has no such group.
    group: str = "/"
    datasets: dict[str, Dataset] = field(default_factory=dict)
    # The group's other members, and what keeps each from being a field.
    others: dict[str, str] = field(default_factory=dict)


def list_hdf5(path: Path, label: str) -> Listing:
    if held := held_open(path):
        h5py.h5f.flush(held)
    try:
        return isolated(_list, path, label)
    except Derailed as how:
        raise InputError(f"{label}: is damaged: HDF5 {how} on it.") from None
    except OSError as error:
        raise InputError(f"{label}: cannot be read: {reason(error)}.") from None


def _list(path: Path, label: str) -> Listing:
    try:
        with _open(path) as file:
            root = Listing(_attributes(file), list(file))
            has_group = FIELDS in root.members and isinstance(file[FIELDS], h5py.Group)
            group, listing = (file[FIELDS], replace(root, group=f"/{FIELDS}/")) if has_group else (file, root)
            for name in group:
                where, member = f"{label}: {listing.group}{name}", group.get(name)
                if not isinstance(name, str):
                    raise InputError(f"{label}: is damaged: the name {name!r} is not text.")
                if member is None:
                    raise InputError(f"{where} is not a dataset that can be opened: it is damaged, or a broken link.")
                if not isinstance(member, h5py.Dataset) or member.dtype.kind not in "fiub":
                    listing.others[name] = "is not a dataset of real numbers"
                elif not member.size:
                    listing.others[name] = f"has shape {format_shape(member.shape or (0,))}, and so no cells"
                elif _is_unfinished_variable(member):
                    listing.others[name] = "has cells that NetCDF never wrote"
                else:
                    listing.datasets[name] = _described(member, where, 0)
            return listing
    except HDF5_ERRORS as error:
        raise InputError(f"{label}: cannot be read: {reason(error)}.") from None


def _has_own_fill(dataset: Any) -> bool:
    return bool(dataset.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED)


def _is_unfinished_variable(dataset: Any) -> bool:
    """With a fill value, such cells are found as masked ones."""
    if "DIMENSION_LIST" not in dataset.attrs or dataset.is_virtual or _has_own_fill(dataset):
        return False
    if not dataset.chunks:
        return not dataset.id.get_storage_size()
    chunks = prod(-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True))
    return bool(dataset.id.get_num_chunks() < chunks)


def _open(path: Path) -> Any:
    _allow_for(path)
    return open_hdf5(path, "r")


def _allow_for(path: Path) -> None:
    allow(min(_SECONDS + _SECONDS_PER_BYTE * path.stat().st_size, _MOST_SECONDS))


def _attributes(node: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return value if isinstance(value, str) or np.asarray(value).dtype.kind in "fiubS" else repr(value)

    return {name: plain(node.attrs[name]) if name in _ATTRIBUTES else None for name in node.attrs}


def _described(dataset: Any, where: str, depth: int) -> Dataset:
    file = Path(dataset.file.filename).absolute()
    _allow_for(file)
    found = Dataset(
        file, dataset.name, dataset.shape, dataset.dtype, dataset.chunks, dataset.fillvalue, _attributes(dataset)
    )
    if "DIMENSION_LIST" in found.attributes:
        scales = dataset.attrs["DIMENSION_LIST"]
        found = replace(found, dimensions=tuple(dataset.file[each[0]].name for each in scales if len(each)))
    if dataset.is_virtual:
        if depth == _DEEPEST_NESTING:
            raise InputError(f"{where} has virtual datasets nested over {_DEEPEST_NESTING} deep, which is the limit.")
        sources = [_source(found, each, where, depth) for each in dataset.virtual_sources()]
        return replace(found, sources=sources, fill=found.fill if _has_own_fill(dataset) else None)
    if dataset.chunks:
        dataset.id.chunk_iter(lambda _: _keep_going())
    elif dataset.size:
        dataset[(-1,) * dataset.ndim]
    return replace(found, raw_files=tuple(_raw_files(dataset, where)))


def _keep_going() -> None:
    allow(_SECONDS)


def _raw_files(dataset: Any, where: str) -> Iterator[Path]:
    """HDF5 gives zeros for what is cut off these."""
    left, prefix = dataset.nbytes, os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    for name, offset, size in dataset.external or ():
        path, size = Path(prefix, name).absolute(), min(size, left)
        if size and not (path.is_file() and path.stat().st_size >= offset + size):
            raise InputError(f"{where} has its cells in {name}, which is missing or cut off.")
        left -= size
        if size:
            yield path


def _source(virtual: Dataset, mapping: Any, where: str, depth: int) -> Source:
    """HDF5 would give fill values, in silence, for a part that it cannot open."""
    file_name, name = mapping.file_name.replace("%%", "%"), mapping.dset_name.replace("%%", "%")
    part = f"{where} is a virtual dataset, and its part in {file_name}"
    path = next(filter(Path.is_file, _places(virtual.file, file_name)), None)
    if path is None:
        raise InputError(f"{part} is missing.")
    try:
        with _open(path) as file:
            if not isinstance(member := file.get(name), h5py.Dataset) or member.shape is None:
                raise InputError(f"{part} is missing: that file has no dataset {name}.")
            dataset = _described(member, where, depth + 1)
    except HDF5_ERRORS as error:
        raise InputError(f"{part} cannot be read: {reason(error)}.") from None
    taken, placed = _selection(mapping.src_space, dataset.shape), _selection(mapping.vspace, virtual.shape)
    if taken is None or placed is None or prod(map(len, taken)) != prod(map(len, placed)):
        raise InputError(f"{part}, of shape {format_shape(dataset.shape)}, does not fill a box of its own in it.")
    if any(
        np.any(dataset.attributes.get(key) != virtual.attributes.get(key))
        for key in PACKING
        if key in dataset.attributes
    ):
        raise InputError(f"{part} is packed with a scale_factor or add_offset that the whole does not have.")
    return Source(dataset, taken, placed)


def _places(own: Path, name: str) -> Iterator[Path]:
    """Where HDF5 looks for a source file, in its order."""
    if name == ".":
        yield own
    path = Path(name)
    if path.is_absolute():
        yield path
        path = Path(path.name)
    for prefix in filter(None, os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)):
        yield prefix.replace("${ORIGIN}", f"{own.parent}/") / path
    yield from (own.parent / path, path, own.resolve().parent / path)


def _selection(space: Any, shape: tuple[int, ...]) -> Selection | None:
    """None unless it lies within `shape`, and is the same along each axis whatever the other indices."""
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return tuple(map(np.arange, shape))
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or space.get_simple_extent_ndims() != len(shape):
        return None
    if space.is_regular_hyperslab():
        chosen = tuple(map(_slab_indices, *space.get_regular_hyperslab(), shape))
    else:
        corners = space.get_select_hyper_blocklist().astype(np.int64).transpose(2, 0, 1)
        chosen = tuple(np.unique(np.concatenate([np.arange(lo, hi + 1) for lo, hi in axis])) for axis in corners)
        if prod(map(len, chosen)) != space.get_select_npoints():
            return None
    return chosen if all(each.max(initial=-1) < size for each, size in zip(chosen, shape, strict=True)) else None


def _slab_indices(start: int, stride: int, count: int, block: int, size: int) -> NDArray[np.int64]:
    # One past the end is enough to show that a slab does not fit.
    indices = (start + stride * np.arange(min(count, size + 1))[:, None] + np.arange(min(block, size + 1))).ravel()
    return indices[indices < size] if h5py.h5s.UNLIMITED in (count, block) else indices
