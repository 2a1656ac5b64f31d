"""Reads a field file or a checkpoint alike, a block at a time, on one rank."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.common.errors import InputError, unknown
from mpiwse.common.units import format_shape
from mpiwse.store import fields
from mpiwse.store.checkpoint import CSL_FORMAT, FORMAT, FORMAT_VERSIONS, INDEX, OWN_FILE, Checkpoint, is_index
from mpiwse.store.components import OFF_GRID, Pattern, array_shapes, names_in, split_name, spread, within
from mpiwse.store.folder import checkpoints_in
from mpiwse.store.hdf5 import HDF5_ERRORS, reason
from mpiwse.store.pieces import Damaged, Slices, box_of

_BLOCK_CELLS = 2**21


@dataclass(frozen=True)
class StoredField:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # The wafer's axis for each of the array's, and where on it index 0 lies.
    axes: tuple[int, ...]
    origin: tuple[int, ...]
    read: Callable[[Any], NDArray[Any]]

    @property
    def whole(self) -> Slices:
        return tuple(slice(0, size) for size in self.shape)

    def blocks(self, where: Slices | None = None) -> Iterator[Slices]:
        where = where or self.whole
        for beyond in product(*(range(part.start, part.stop) for part in where[3:])):
            for box in box_of(where[:3]).blocks(_BLOCK_CELLS):
                yield (*box.slices()[3 - len(where[:3]) :], *(slice(index, index + 1) for index in beyond))

    def components(self, name: str) -> dict[str, "StoredField"]:
        """The parts of it that lie on the grid, each under its own name."""
        if OFF_GRID not in self.axes:
            return {name: self}
        return {each: self.component(split_name(each)[1] or ()) for each in names_in(name, self.shape, self.axes)}

    def component(self, pattern: Pattern) -> "StoredField":
        def on_grid(values: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(value for value, index in zip(values, pattern, strict=True) if index is None)

        def read(where: Any) -> NDArray[Any]:
            return self.read(within(pattern, where))

        return StoredField(on_grid(self.shape), self.dtype, on_grid(self.axes), on_grid(self.origin), read)


@dataclass(frozen=True)
class Stored:
    path: Path
    fields: dict[str, StoredField]
    # The run's --json object. An input that a user made has none.
    result: dict[str, Any] | None
    checkpoint: Checkpoint | None = None

    @property
    def is_of_program(self) -> bool:
        return self.checkpoint is not None and self.checkpoint.format == CSL_FORMAT

    def field(self, name: str) -> StoredField:
        """An array, or a component of one, such as `a[:,:,:,0]`."""
        if name in self.fields:
            return self.fields[name]
        whole, pattern = split_name(name)
        if pattern is None or whole not in self.fields:
            raise unknown("field", whole, self.fields, str(self.path))
        shape = self.fields[whole].shape
        if len(pattern) != len(shape) or any((index or 0) >= size for index, size in zip(pattern, shape, strict=True)):
            raise InputError(f"{self.path}: {name} is no part of {whole}, which has shape {format_shape(shape)}.")
        return self.fields[whole].component(pattern)


@contextmanager
def open_stored(path: Path, label: str | None = None, or_csl: bool = False) -> Iterator[Stored]:
    """A field file, a checkpoint, its index, or a folder of checkpoints, which stands for the newest.

    The checkpoint of a CSL program has no fields.
    """
    label = label or str(path)
    if path.is_dir() or is_index(path):
        yield _of_checkpoint(open_checkpoint(path, label), or_csl)
        return
    with fields.reading(path, label) as file:
        if str(file.attrs.get("format")) in FORMAT_VERSIONS:
            yield _of_checkpoint(open_checkpoint(path, label), or_csl)
            return
        found = {name: _of_dataset(dataset, label) for name, dataset in fields.datasets_of(file, label).items()}
        result = json.loads(file.attrs["result"]) if file.attrs.get("format") == fields.FORMAT else None
        yield Stored(path, found, result)


def read_result(path: Path) -> dict[str, Any]:
    with open_stored(path) as stored:
        if stored.result is None:
            raise InputError(f"{path}: has fields but no figures, so mpiwse did not write it.")
        return stored.result


def open_checkpoint(path: Path, label: str) -> Checkpoint:
    try:
        if path.is_dir():
            inner = [] if (path / INDEX).exists() else checkpoints_in(path)
            if not inner and not any(map(OWN_FILE.fullmatch, os.listdir(path))):
                raise InputError(f"{label}: is a folder that holds no checkpoints.")
            path = (inner[0] if inner else path) / INDEX
        return Checkpoint.open(path)
    except Damaged as error:
        raise Damaged(f"{label}: not a whole checkpoint: {error}.") from None
    except OSError as error:
        raise InputError(f"{label}: cannot be read: {reason(error)}.") from None


def _of_checkpoint(checkpoint: Checkpoint, or_csl: bool) -> Stored:
    if not or_csl:
        checkpoint.require_format(FORMAT)

    def field(name: str, array: dict[str, Any]) -> StoredField:
        shape, axes, origin = (tuple(array[key]) for key in ("shape", "axes", "origin"))
        return StoredField(shape, np.dtype(array["dtype"]), axes, origin, partial(checkpoint.read, name))

    named = {name: array for name, array in checkpoint.arrays.items() if name.startswith("fields/")}
    found = {name.removeprefix("fields/"): field(name, array) for name, array in named.items()}
    return Stored(checkpoint.folder, _with_components_joined(found), checkpoint.result, checkpoint)


def _with_components_joined(found: dict[str, StoredField]) -> dict[str, StoredField]:
    shapes, arrays = array_shapes({name: field.shape for name, field in found.items()}), {}
    for name, field in found.items():
        whole, pattern = split_name(name)
        if pattern is None:
            arrays[name] = field
        elif whole not in arrays:
            axes, origin = spread(pattern, field.axes, OFF_GRID), spread(pattern, field.origin, 0)
            read = partial(_read_components, found, whole, axes, field.dtype)
            arrays[whole] = StoredField(shapes[whole], field.dtype, axes, origin, read)
    return arrays


def _read_components(
    found: dict[str, StoredField], name: str, axes: tuple[int, ...], dtype: np.dtype[Any], where: Any
) -> NDArray[Any]:
    spans = [part if isinstance(part, slice) else slice(part, part + 1) for part in where]
    cells = np.empty([span.stop - span.start for span in spans], dtype)
    on_grid = tuple(span for span, axis in zip(spans, axes, strict=True) if axis != OFF_GRID)
    along: list[Any] = [range(s.start, s.stop) if a == OFF_GRID else [":"] for s, a in zip(spans, axes, strict=True)]
    for indices in product(*along):
        place = tuple(slice(None) if i == ":" else int(i) - s.start for i, s in zip(indices, spans, strict=True))
        cells[place] = found[f"{name}[{','.join(map(str, indices))}]"].read(on_grid)
    return np.asarray(cells[tuple(slice(None) if isinstance(part, slice) else 0 for part in where)])


def _of_dataset(dataset: Any, label: str) -> StoredField:
    def read(where: Slices) -> NDArray[Any]:
        try:
            return np.asarray(dataset[where])
        except HDF5_ERRORS as error:
            raise InputError(f"{label}: cannot be read: {reason(error)}.") from None

    usual = [axis if axis < 3 else OFF_GRID for axis in range(dataset.ndim)]
    axes = tuple(map(int, dataset.attrs.get("wafer_axes", usual)))
    origin = tuple(map(int, dataset.attrs.get("wafer_origin", [0] * dataset.ndim)))
    return StoredField(dataset.shape, dataset.dtype, axes, origin, read)
