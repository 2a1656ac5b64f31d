"""The MLIR front end: a function in the `stencil` dialect becomes a `StencilProgram`.

`source`, `spellings`, `parser` and `entry` get from the file to one verified xDSL function. `reader` turns
that into a `Dataflow` of temps and stores. `axes`, `demand` and `schedule` decide where, over which cells
and in which order each is computed, and `assemble` puts the result on a grid.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

from mpiwse.stencil.frontends.mlir.assemble import assemble
from mpiwse.stencil.frontends.mlir.entry import find_function
from mpiwse.stencil.frontends.mlir.parameters import bind_parameters
from mpiwse.stencil.frontends.mlir.reader import OPERATIONS, read_function
from mpiwse.stencil.frontends.mlir.source import Source
from mpiwse.stencil.ir import StencilProgram

__all__ = ["load_mlir"]


def load_mlir(
    path: Path,
    *,
    entry: str | None,
    steps: int | None,
    parameters: Mapping[str, bool | int | float | str],
    notify: Callable[[str], None],
) -> StencilProgram:
    """Reads the function `entry` of the file, or else its only function with a stencil."""
    function = find_function(Source(path), entry, OPERATIONS)
    values = bind_parameters(function, parameters)
    return assemble(read_function(function, values, steps, notify), values)
