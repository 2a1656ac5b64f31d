"""What NetCDF's attributes mean, by the CF conventions: which variables are data, and what values they hold."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.common.errors import InputError
from mpiwse.store.arrays import StoredField
from mpiwse.store.listing import PACKING, Dataset, Listing
from mpiwse.store.pieces import Slices

COORDINATE = "is a coordinate variable"
# What netcdf.h gives the cells that were never written, if a variable has no _FillValue. Bytes have none to spare.
_DEFAULT_FILLS = {
    **dict.fromkeys(("float32", "float64"), 9.9692099683868690e36),
    **{f"int{bits}": 1 - 2 ** (bits - 1) for bits in (16, 32)},
    **{f"uint{bits}": 2**bits - 1 for bits in (16, 32)},
    "int64": 2 - 2**63,
    "uint64": 2**64 - 2,
}


def coordinates_in(listing: Listing) -> set[str]:
    """The variables that only say where the others lie."""
    attributes = {name: dataset.attributes for name, dataset in listing.datasets.items()}
    names = {name for name, each in attributes.items() if str(each.get("CLASS")) == "DIMENSION_SCALE"}
    for each in (listing.attributes, *attributes.values()):
        for key in ("coordinates", "bounds", "grid_mapping"):
            if isinstance(each.get(key), str):
                names.update(each[key].replace(":", " ").split())
    return names


def require_one_order(fields: Mapping[str, StoredField], label: str) -> None:
    """Cells are matched by index. On a square grid, nothing else would show that one variable is transposed."""
    before: dict[tuple[str, str], str] = {}
    for name, field in fields.items():
        axes = [each.rpartition("/")[2] for each in field.dimensions]
        for pair in combinations(dict.fromkeys(axes), 2):
            if other := before.get(pair[::-1]):
                raise InputError(
                    f"{label}: {name} has the dimension {pair[0]} before {pair[1]}, and {other} has it after. "
                    "Transpose them to the order in which the stencil indexes them."
                )
            before[pair] = name


def decoded(field: StoredField, dataset: Dataset, where: str) -> StoredField:
    """Unpacked, with NaN in the masked cells."""

    def numbers(key: str, count: int | None = 1) -> NDArray[Any]:
        if key not in dataset.attributes:
            return np.empty(0, stored)
        values = np.ravel(dataset.attributes[key])
        if values.dtype.kind not in "fiu" or count not in (None, values.size):
            raise InputError(f"{where} has an attribute {key} that is no number: {dataset.attributes[key]!r:.60}.")
        if key in PACKING:
            return values
        # A float32 variable is often given a float64 attribute, and an unsigned one a signed attribute.
        return values.astype(stored) if stored.kind == "f" or values.dtype == dataset.dtype else values

    stored = dataset.dtype.newbyteorder("=")
    if stored.kind == "i" and str(dataset.attributes.get("_Unsigned")).lower() == "true":
        stored = np.dtype(f"u{stored.itemsize}")
    scale, offset = map(numbers, PACKING)
    missing = [*numbers("_FillValue"), *numbers("missing_value", None)]
    default = _DEFAULT_FILLS.get(dataset.dtype.name)
    if default is not None and "_FillValue" not in dataset.attributes and dataset.fill == dataset.dtype.type(default):
        missing.append(np.asarray(dataset.fill).astype(stored))
    valid = numbers("valid_range", 2)
    least, most = [*numbers("valid_min"), *valid[:1]], [*numbers("valid_max"), *valid[1:]]
    is_packed, has_mask = bool(scale.size or offset.size), bool(missing or least or most)
    if not (is_packed or has_mask or stored.kind != dataset.dtype.kind):
        return field
    dtype = np.result_type(stored, scale, offset, np.float32) if is_packed else stored

    def read(block: Slices) -> NDArray[Any]:
        raw = field.read(block).astype(stored, copy=False)
        masked = np.zeros(raw.shape, bool)
        for test, limits in ((np.equal, missing), (np.less, least), (np.greater, most)):
            for limit in limits:
                masked |= test(raw, limit)
        values = raw.astype(dtype, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            values = values * scale[0] if scale.size else values
            values = values + offset[0] if offset.size else values
        return np.where(masked, np.nan, values) if masked.any() else np.asarray(values)

    return replace(field, dtype=dtype, read=read, has_mask=has_mask)
