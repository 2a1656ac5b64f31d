"""The engines' machine code, joined to the C library's functions."""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.native import loader
from mpiwse.stencil.engines.vector_code import library_symbol
from mpiwse.stencil.expr import LIBRARY_FUNCTIONS
from mpiwse.stencil.plan.arithmetic import library_address


def load(key: str, make_source: Callable[[Any], str]) -> Any:
    """The code that `key` stands for. Its functions' addresses are good for as long as it is alive."""
    return loader.load(key, make_source, {library_symbol(name): library_address(name) for name in LIBRARY_FUNCTIONS})


@cache
def loop(name: str, arguments: int) -> Callable[..., None]:
    """One of `loops`, whose arguments are all addresses or 64-bit integers."""

    def make_source(machine: Any) -> str:
        from mpiwse.stencil.engines.loops import compile_loop

        return compile_loop(name, machine)

    code = load(name + Path(__file__).with_name("loops.py").read_text("utf-8"), make_source)
    function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(code.get_function_address(name))
    function.code = code
    callable_loop: Callable[..., None] = function
    return callable_loop


def map_library_function(name: str, *args: Any) -> NDArray[np.float64]:
    doubles = [np.array(arg, np.float64, order="C") for arg in np.broadcast_arrays(*args)]
    first, last = doubles[0], doubles[-1]
    loop("map_function", 5)(first.ctypes.data, last.ctypes.data, first.size, library_address(name), len(args))
    return first
