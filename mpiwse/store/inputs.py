"""`--input`: each rank reads its own cells from a field file or a checkpoint."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mpiwse.common.errors import InputError, unknown
from mpiwse.common.units import format_shape
from mpiwse.fabric.memory import TileArray
from mpiwse.store.stored import open_stored


def check_input(path: Path, shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """The fields that the file gives, having checked them against the `shapes` that the stencil has."""
    label = f"--input {path}"
    with open_stored(path, label) as stored:
        for name, field in stored.fields.items():
            if name not in shapes:
                raise unknown("field", name, shapes, label)
            # 64x64x1 is as good as 64x64.
            if (*field.shape, 1, 1)[:3] != (*shapes[name], 1, 1)[:3]:
                raise InputError(
                    f"{label}: /fields/{name} has shape {format_shape(field.shape)}, "
                    f"but the stencil's is {format_shape(shapes[name])}, boundary included."
                )
        return list(stored.fields)


def read_fields(path: Path, arrays: Mapping[str, TileArray]) -> None:
    """Fills this rank's cells of `arrays` from a file that `check_input` has passed."""
    with open_stored(path, f"--input {path}") as stored:
        for name, array in arrays.items():
            field = stored.fields[name]
            for block in array.blocks(copies=True):
                where, cells = array.as_user_array(block)
                values = field.read((*where, slice(0, 1), slice(0, 1))[: len(field.shape)]).reshape(cells.shape)
                with np.errstate(over="ignore", invalid="ignore"):
                    cells[...] = values
                if cells.dtype.kind == "i" and not np.array_equal(cells, values):
                    raise InputError(f"--input {path}: /fields/{name} must hold whole numbers that fit {cells.dtype}.")
