"""Gives the scalar arguments of the function their values."""

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation

import numpy as np

from mpiwse.common.errors import InputError, unknown
from mpiwse.stencil.expr import BOOL, DType
from mpiwse.stencil.frontends.mlir.datatypes import SCALAR_TYPES
from mpiwse.stencil.frontends.mlir.parser import Function
from mpiwse.stencil.frontends.mlir.refusal import shortened

Scalar = bool | int | float


def bind_parameters(function: Function, given: Mapping[str, Scalar | str]) -> dict[str, Scalar]:
    """A value for every scalar argument that is given."""
    arguments = {function.names[value]: value for value in function.body.args if value.type in SCALAR_TYPES}
    given = {name.removeprefix("%"): value for name, value in given.items()}
    for name in given:
        if name not in arguments:
            raise unknown("parameter", name, arguments, function.origin).about("--set", name)

    values: dict[str, Scalar] = {}
    for name, argument in arguments.items():
        dtype = SCALAR_TYPES[argument.type]
        if name in given:
            value = _converted(given[name], dtype)
            if value is None:
                setting = f"--set {name}={shortened(given[name], 40)}"
                raise InputError(f"{function.origin}: {setting}: an {argument.type} is {_range_of(dtype)}.").about(
                    "--set", name
                )
            values[name] = value
    return values


def _converted(value: Scalar | str, dtype: DType) -> Scalar | None:
    text = str(value).strip().lower()
    if dtype == BOOL:
        return {"true": True, "1": True, "false": False, "0": False}.get(text)
    try:
        # Unlike a float, a decimal keeps every digit of an i64, also where it is written as 1e3.
        number = Decimal(text)
    except InvalidOperation:
        return None
    if not number.is_finite():
        return None
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return float(number) if np.isfinite(dtype.type(float(number))) else None
    limits = np.iinfo(dtype)
    return int(number) if limits.min <= number <= limits.max and number == int(number) else None


def _range_of(dtype: DType) -> str:
    if dtype == BOOL:
        return "true or false"
    if dtype.kind == "f":
        return f"a number no larger than {np.finfo(dtype).max:.2g}"
    return f"a whole number from {np.iinfo(dtype).min:,} to {np.iinfo(dtype).max:,}"
