"""The `fused` engine: a vector kernel for each stage, driven through several steps in one pass over memory."""

from collections.abc import Mapping
from copy import copy
from typing import Self

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from mpiwse.common.box import Box
from mpiwse.fabric.memory import Layout, TileArray
from mpiwse.native import code_cache
from mpiwse.stencil.engines import loops, native
from mpiwse.stencil.engines.blocking import Blocking
from mpiwse.stencil.engines.execution import Action
from mpiwse.stencil.engines.kernel_code import emit_stage, operands
from mpiwse.stencil.engines.point_code import emit_points
from mpiwse.stencil.engines.point_tables import PointTable
from mpiwse.stencil.engines.schedule import Visit
from mpiwse.stencil.plan.plan import AtPoints, Plan, Stage


class FusedEngine:
    def __init__(self, plan: Plan, layouts: Mapping[str, Layout], blocking: Blocking) -> None:
        self._block = blocking.block
        self._sweep = native.compiled(loops.sweep)
        module = ir.Module("stencil")
        module.triple = llvm.get_process_triple()
        vector_bytes = 64 if "+avx512f" in code_cache.processor()[1] else 32
        symbols = {stage: f"stage{number}" for number, stage in enumerate(plan.stages)}
        for stage, symbol in symbols.items():
            if isinstance(stage, AtPoints):
                emit_points(module, symbol, stage, layouts)
            else:
                emit_stage(module, symbol, stage, layouts, plan.program.grid, vector_bytes)
        source = str(module)
        self._code = native.load(source, lambda _: source)
        self._kernels = {stage: self._code.get_function_address(symbol) for stage, symbol in symbols.items()}

    def for_twin(self, plan: Plan) -> Self:
        """This machine code, for the plan of a program with the same fingerprint, in the same layouts."""
        twin = copy(self)
        twin._kernels = dict(zip(plan.stages, self._kernels.values(), strict=True))
        return twin

    def prepare(
        self, visits: list[tuple[Visit, Box]], buffers: Mapping[str, TileArray], tables: Mapping[Stage, PointTable]
    ) -> Action:
        rows = []
        for visit, box in visits:
            origins = [buffers[visit.buffers[name]].origin_address for name in operands(visit.stage)]
            if visit.stage in tables:
                origins.append(tables[visit.stage].header.ctypes.data)
            # The columns that `loops` names.
            rows.append([self._kernels[visit.stage], visit.step, *box.spans[0], *box.spans[1], *visit.lag, *origins])
        columns = max(map(len, rows))
        table = np.array([row + [0] * (columns - len(row)) for row in rows], np.int64)

        def sweep(first_step: int) -> None:
            self._sweep(table.ctypes.data, *table.shape, first_step, *self._block)

        return sweep
