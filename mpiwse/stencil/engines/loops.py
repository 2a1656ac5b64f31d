"""The Numba loops: the sweep that blocks a pass in space and time, and the map of a library function.

They take plain pointers and raise nothing, so their machine code stands alone. `native` caches it, and a
warm start never imports Numba, which would be half of its time.
"""

from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mpiwse.native.loader import optimised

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


def sweep(table: Any, address: int, visits: int, columns: int, first_step: int, x_block: int, y_block: int) -> None:
    """A front moves along x through one strip of y after another. Each visit follows it at its own lag,
    and so finds what the visits before it wrote still in the cache."""
    x_first, x_last = table[X_LO], table[X_HI]
    y, y_last = table[Y_LO], table[Y_HI]
    for visit in range(visits):
        row = visit * columns
        x_first, x_last = min(x_first, table[row + X_LO]), max(x_last, table[row + X_HI] + table[row + X_LAG])
        y, y_last = min(y, table[row + Y_LO]), max(y_last, table[row + Y_HI] + table[row + Y_LAG])
    while y < y_last:
        x = x_first
        while x < x_last:
            for visit in range(visits):
                row = visit * columns
                x_lo = max(x - table[row + X_LAG], table[row + X_LO])
                x_hi = min(x + x_block - table[row + X_LAG], table[row + X_HI])
                y_lo = max(y - table[row + Y_LAG], table[row + Y_LO])
                y_hi = min(y + y_block - table[row + Y_LAG], table[row + Y_HI])
                if x_lo < x_hi and y_lo < y_hi:
                    origins = address + 8 * (row + ORIGINS)
                    call(table[row + KERNEL], (x_lo, x_hi, y_lo, y_hi, first_step + table[row + STEP], origins))
            x += x_block
        y += y_block


def map_function(values: Any, others: Any, length: int, address: int, arguments: int) -> None:
    for i in range(length):
        values[i] = call(address, (values[i],)) if arguments == 1 else call(address, (values[i], others[i]))


_SIGNATURES = {
    "sweep": types.void(types.CPointer(types.int64), *[types.int64] * 6),
    "map_function": types.void(*[types.CPointer(types.float64)] * 2, *[types.int64] * 3),
}


def compile_loop(name: str, machine: Any) -> str:
    """LLVM IR in which the loop is a C function of that name."""
    compiled = numba.cfunc(_SIGNATURES[name], error_model="numpy")(globals()[name])
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = name
    # Once nothing else is visible, LLVM can see that Numba's error paths are dead, and drops them.
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != name:
            symbol.linkage = "internal"
    return optimised(module, machine)
