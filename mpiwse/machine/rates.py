"""The classes of vector operation. Each takes its speed from rows of a profile's `[rates]`."""

from typing import NamedTuple


class Rates(NamedTuple):
    """The rows for two sources in opposite banks (or for one source), in banks nearby, and in the same bank."""

    opposite: str
    near: str
    same: str


def _anywhere(row: str) -> Rates:
    return Rates(row, row, row)


ADD = Rates("add_opposite_banks", "add", "add_same_bank")
MULTIPLY = Rates("multiply", "multiply", "multiply_same_bank")
MULTIPLY_ADD = Rates("multiply_add", "multiply_add", "multiply_same_bank")
MOVE = _anywhere("move")
SIGN = _anywhere("sign")
MAXIMUM = _anywhere("maximum")
CONVERT = _anywhere("convert")
MIXED = _anywhere("mixed")
HALF_MOVE = _anywhere("half_move")
HALF_ADD = _anywhere("half_add")
HALF_MULTIPLY = Rates("half_multiply_opposite_banks", "half_multiply", "half_multiply")
HALF_CONVERT = _anywhere("half_convert")
