"""The MLIR front end: a function in the `stencil` dialect becomes a `Program`.

`source`, `spellings`, `parser` and `entry` get from the file to one verified xDSL function. `reader` turns
that into a `Dataflow` of temps and stores. `axes`, `demand` and `schedule` decide where, over which cells
and in which order each is computed, and `assemble` puts the result on a grid.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

from mpiwse.stencil.ir import Program
from mpiwse.stencil.mlir.assemble import assemble
from mpiwse.stencil.mlir.entry import find_function
from mpiwse.stencil.mlir.parameters import bind_parameters
from mpiwse.stencil.mlir.reader import OPERATIONS, read_function
from mpiwse.stencil.mlir.source import Source

__all__ = ["load_mlir"]


def load_mlir(
    path: Path,
    *,
    entry: str | None,
    steps: int | None,
    parameters: Mapping[str, bool | int | float | str],
    notify: Callable[[str], None],
) -> Program:
    """Reads the function `entry` of the file, or else its only function with a stencil."""
    function = find_function(Source(path), entry, OPERATIONS)
    values = bind_parameters(function, parameters)
    return assemble(read_function(function, values, steps, notify), values)
