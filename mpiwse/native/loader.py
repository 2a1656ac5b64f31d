"""Turns LLVM IR into machine code in this process, by way of the cache."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from mpiwse.common.files import files_digest
from mpiwse.native import code_cache


def load(key: str, make_source: Callable[[Any], str], symbols: Mapping[str, int]) -> Any:
    """The code that `key` stands for. Its functions' addresses are good for as long as it is alive."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name, address in symbols.items():
        llvm.add_symbol(name, address)
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(*code_cache.processor(), opt=2, jit=True)
    code = code_cache.load(key)
    if code is None:
        module = llvm.parse_assembly(make_source(machine))
        module.verify()
        outside = [f.name for f in module.functions if f.is_declaration]
        assert all(name.startswith("llvm.") or name in symbols for name in outside), outside
        code = machine.emit_object(module)
        code_cache.store(key, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def compile_functions(functions: Sequence[Callable[..., Any]], sources: Sequence[Path]) -> dict[str, Any]:
    """These functions as machine code, by name. They take records by address. `sources` are all that they rest on."""

    def make_source(machine: Any) -> str:
        from mpiwse.native.translation import translate

        module = llvm.parse_assembly(translate(functions))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
        passes.getModulePassManager().run(module, passes)
        return str(module)

    files = [*sorted(Path(__file__).parent.glob("*.py")), *sources]
    code = load(files_digest(files, *(function.__name__ for function in functions)), make_source, {})
    compiled = {}
    for function in functions:
        kinds = {
            name: ctypes.c_double if t is float else ctypes.c_int64 for name, t in function.__annotations__.items()
        }
        prototype = ctypes.CFUNCTYPE(kinds.pop("return"), *kinds.values())
        compiled[function.__name__] = entry = prototype(code.get_function_address(function.__name__))
        vars(entry)["code"] = code
    return compiled
