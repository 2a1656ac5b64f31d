"""Turns LLVM IR into machine code in this process, by way of the cache."""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

from mpiwse.stencil.engines import code_cache
from mpiwse.stencil.engines.vector_code import library_symbol
from mpiwse.stencil.expr import LIBRARY_FUNCTIONS
from mpiwse.stencil.plan.arithmetic import library_address


def load(key: str, make_source: Callable[[Any], str]) -> Any:
    """The code that `key` stands for. Its functions' addresses are good for as long as it is alive."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in LIBRARY_FUNCTIONS:
        llvm.add_symbol(library_symbol(name), library_address(name))
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(*code_cache.processor(), opt=2, jit=True)
    code = code_cache.load(key)
    if code is None:
        module = llvm.parse_assembly(make_source(machine))
        module.verify()
        outside = [f.name for f in module.functions if f.is_declaration]
        assert all(name.startswith(("llvm.", library_symbol(""))) for name in outside), outside
        code = machine.emit_object(module)
        code_cache.store(key, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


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
