"""The Numba loops: the sweep that blocks a pass in space and time, and the map of a library function."""

import shutil
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from mpiwse.stencil.engines.cache import cache_folder
from mpiwse.stencil.plan.arithmetic import library_address

# The columns of a sweep's table, which has a row for each visit. The origins of its operands follow.
KERNEL, STEP, X_LO, X_HI, Y_LO, Y_HI, X_LAG, Y_LAG, ORIGINS = range(9)


def _call(_: Any, address: Any, arguments: Any) -> Any:
    """Calls the machine code at `address`. With doubles it gives a double; with integers, nothing."""
    result = types.float64 if arguments[0] == types.float64 else types.void

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        unpacked = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        returned = ir.VoidType() if result == types.void else ir.DoubleType()
        signature = ir.FunctionType(returned, [value.type for value in unpacked])
        value = builder.call(builder.inttoptr(values[0], signature.as_pointer()), unpacked)
        return context.get_dummy_value() if result == types.void else value

    return result(address, arguments), emit


call: Any = intrinsic(_call)


def _sweep(table: NDArray[np.int64], first_step: int, x_block: int, y_block: int) -> None:
    """A front moves along x through one strip of y after another. Each visit follows it at its own lag,
    and so finds what the visits before it wrote still in the cache."""
    x_first, x_last = table[0, X_LO], table[0, X_HI]
    y_first, y_last = table[0, Y_LO], table[0, Y_HI]
    for i in range(len(table)):
        x_first, x_last = min(x_first, table[i, X_LO]), max(x_last, table[i, X_HI] + table[i, X_LAG])
        y_first, y_last = min(y_first, table[i, Y_LO]), max(y_last, table[i, Y_HI] + table[i, Y_LAG])
    for y in range(y_first, y_last, y_block):
        for x in range(x_first, x_last, x_block):
            for i in range(len(table)):
                x_lo = max(x - table[i, X_LAG], table[i, X_LO])
                x_hi = min(x + x_block - table[i, X_LAG], table[i, X_HI])
                y_lo = max(y - table[i, Y_LAG], table[i, Y_LO])
                y_hi = min(y + y_block - table[i, Y_LAG], table[i, Y_HI])
                if x_lo < x_hi and y_lo < y_hi:
                    origins = np.int64(table.ctypes.data) + i * table.strides[0] + ORIGINS * table.strides[1]
                    call(table[i, KERNEL], (x_lo, x_hi, y_lo, y_hi, first_step + table[i, STEP], origins))


def _map(address: int, count: int, values: NDArray[np.float64], others: NDArray[np.float64]) -> None:
    for i in range(len(values)):
        values[i] = call(address, (values[i],)) if count == 1 else call(address, (values[i], others[i]))


@cache
def _compiled(function: Callable[..., None], signature: str) -> Any:
    folder = cache_folder() / "numba"
    users_own, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        return numba.njit(signature, cache=True)(function)
    except Exception:
        # Numba raises whatever unpickling a damaged cache does, and also when it can write no cache.
        shutil.rmtree(folder, ignore_errors=True)
        return numba.njit(signature)(function)
    finally:
        numba.config.CACHE_DIR = users_own


def compiled_sweep() -> Callable[[NDArray[np.int64], int, int, int], None]:
    sweep: Callable[..., None] = _compiled(_sweep, "void(int64[:, ::1], int64, int64, int64)")
    return sweep


def map_library_function(name: str, *args: Any) -> NDArray[np.float64]:
    doubles = [np.array(arg, np.float64, order="C") for arg in np.broadcast_arrays(*args)]
    loop = _compiled(_map, "void(int64, int64, float64[::1], float64[::1])")
    loop(library_address(name), len(args), doubles[0].reshape(-1), doubles[-1].reshape(-1))
    return doubles[0]
