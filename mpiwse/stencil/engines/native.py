"""The engines' machine code, joined to the C library's functions."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.native import loader
from mpiwse.stencil.engines import loops
from mpiwse.stencil.engines.vector_code import library_symbol
from mpiwse.stencil.operations import LIBRARY_FUNCTIONS
from mpiwse.stencil.plan.arithmetic import library_address


def load(key: str, make_source: Callable[[Any], str]) -> Any:
    """The code that `key` stands for. Its functions' addresses are good for as long as it is alive."""
    return loader.load(key, make_source, {library_symbol(name): library_address(name) for name in LIBRARY_FUNCTIONS})


@cache
def compiled(loop: Callable[..., None]) -> Any:
    """One of `loops`, which takes its arrays by address."""
    return loader.compile_functions([loop], [Path(loops.__file__)])[loop.__name__]


def map_library_function(name: str, *args: Any) -> NDArray[np.float64]:
    doubles = [np.array(arg, np.float64, order="C") for arg in np.broadcast_arrays(*args)]
    first, last = doubles[0], doubles[-1]
    compiled(loops.map_function)(library_address(name), len(args), first.ctypes.data, last.ctypes.data, first.size)
    return first
