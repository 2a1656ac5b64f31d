"""The `fused` engine: a vector kernel for each stage, driven through several steps in one pass over memory."""

from collections.abc import Mapping
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from mpiwse.common.box import Box
from mpiwse.fabric.memory import Layout, TileArray
from mpiwse.stencil.engines import cache, loops
from mpiwse.stencil.engines.blocking import Blocking
from mpiwse.stencil.engines.execution import Action
from mpiwse.stencil.engines.kernel_code import emit_stage, operands
from mpiwse.stencil.engines.schedule import Visit
from mpiwse.stencil.engines.vector_code import library_symbol
from mpiwse.stencil.expr import LIBRARY_FUNCTIONS
from mpiwse.stencil.plan.arithmetic import library_address
from mpiwse.stencil.plan.plan import Plan


class FusedEngine:
    def __init__(self, plan: Plan, layouts: Mapping[str, Layout], blocking: Blocking) -> None:
        self._block = blocking.block
        self._sweep = loops.compiled_sweep()
        module = ir.Module("stencil")
        module.triple = llvm.get_process_triple()
        vector_bytes = 64 if "+avx512f" in cache.processor()[1] else 32
        symbols = {stage: f"stage{number}" for number, stage in enumerate(plan.stages)}
        for stage, symbol in symbols.items():
            emit_stage(module, symbol, stage, layouts, plan.program.grid, vector_bytes)
        # The addresses are good for as long as this is alive.
        self._code = _load(str(module))
        self._kernels = {stage: self._code.get_function_address(symbol) for stage, symbol in symbols.items()}

    def prepare(self, visits: list[tuple[Visit, Box]], buffers: Mapping[str, TileArray]) -> Action:
        widest = max(len(operands(visit.stage)) for visit, _ in visits)
        table = np.zeros((len(visits), loops.ORIGINS + widest), np.int64)
        for row, (visit, box) in zip(table, visits, strict=True):
            origins = [buffers[visit.buffers[name]].origin_address for name in operands(visit.stage)]
            entries = [
                self._kernels[visit.stage],
                visit.step,
                *box.spans[0],
                *box.spans[1],
                *visit.lag,
                *origins,
            ]
            row[: len(entries)] = entries
        return lambda first_step: self._sweep(table, first_step, *self._block)


def _load(source: str) -> Any:
    """Machine code for LLVM IR, from the cache if it is there."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in LIBRARY_FUNCTIONS:
        llvm.add_symbol(library_symbol(name), library_address(name))
    cpu, features = cache.processor()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(cpu, features, opt=2, jit=True)
    code = cache.load(source)
    if code is None:
        module = llvm.parse_assembly(source)
        module.verify()
        code = machine.emit_object(module)
        cache.store(source, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
