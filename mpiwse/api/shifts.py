"""Keeps `words[1] << 16` meaning what it does under numpy 1, for which CSL's host scripts were written.

Nearly every benchmark joins the np.uint16 words of a timestamp so. numpy 1 widens such a scalar to 64 bits. numpy 2
shifts all of it out, and the script would print its cycles modulo 65536 without a word.
"""

import ast
import builtins
import sys
from types import CodeType
from typing import Any

_HELPER = "__mpiwse_widened__"
_SHIFTS = (16, 32, 48)


def compile_with_wide_shifts(source: str | bytes, filename: str) -> CodeType:
    tree, changed = ast.parse(source, filename), False
    for node in list(ast.walk(tree)):
        match node:
            case ast.BinOp(op=ast.LShift(), right=ast.Constant(value=int(bits))) if bits in _SHIFTS:
                call = ast.Call(ast.Name(_HELPER, ast.Load()), [node.left, ast.Constant(bits)], [])
                for new in (call, call.func, call.args[1]):
                    ast.copy_location(new, node.left)
                node.left, changed = call, True
                setattr(builtins, _HELPER, _widened)
    return compile(tree if changed else source, filename, "exec", dont_inherit=True)


def _widened(value: Any, bits: int) -> Any:
    """Changes only a numpy scalar of which the shift would leave nothing."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.integer) and 8 * value.itemsize <= bits:
        return numpy.int64(value)
    return value
