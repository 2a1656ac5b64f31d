"""A rank's part in running a job. Only rank 0 has the script's arrays, and none needs Devito."""

import io
import pickle
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpiwse.devito.job import Job, Move, Window
from mpiwse.fabric import host
from mpiwse.fabric.memory import Layout
from mpiwse.fabric.scatter import gather, gather_columns, scatter, scatter_columns, share_bytes
from mpiwse.fabric.tiling import Pair, Tiling
from mpiwse.fabric.world import World
from mpiwse.stencil import expr
from mpiwse.stencil.engines.blocking import Blocking, choose_blocking, layouts_for
from mpiwse.stencil.engines.execution import Execution
from mpiwse.stencil.engines.fused import FusedEngine
from mpiwse.stencil.ir import Inject, Sample, StencilProgram
from mpiwse.stencil.plan.lowering import lower
from mpiwse.stencil.plan.plan import Plan
from mpiwse.stencil.run.result import Measured

_ENGINES_KEPT = 16
# By step: the fields that move, with their windows on rank 0.
_Moves = Mapping[int, list[tuple[str, Window | None]]]


class Outcome(NamedTuple):
    measured: Measured
    tiles: Pair
    bytes_per_rank: int


class OperatorPart:
    def __init__(self, world: World) -> None:
        self._world = world
        self._cache_bytes = world.from_first(host.cache_bytes_per_core())
        self._engines: dict[str, FusedEngine] = {}

    def run(self, job: Job | None = None) -> Outcome:
        """Rank 0 gives the job."""
        world = self._world
        program, loads, stores, snapshots = self._shared(job)
        plan, tiling = lower(program), Tiling.choose(program.grid[:2], world.size)
        blocking = choose_blocking(plan, tiling, self._cache_bytes)
        layouts = layouts_for(plan, tiling, blocking)
        held = sum(layout.bytes_on(tiling.place_of(world.rank)) for layout in layouts.values())
        demands = world.gather_all(host.Demand.here(held))
        with world.together():
            host.require_memory(demands, f"the operator {program.name}")
        execution = Execution(plan, world, layouts, blocking, self._engine(plan, layouts, blocking))

        began = time.perf_counter()
        self._give_amplitudes(execution, job)
        stepping = 0.0
        for start, stop in pairwise(sorted({0, program.steps, *loads, *stores})):
            self._load(execution, loads[start])
            resting = snapshots - {name for name, _ in loads[start]}
            world.barrier()
            started = time.perf_counter()
            while execution.step < stop:
                execution.advance(stop, resting)
            world.barrier()
            stepping += time.perf_counter() - started
            self._store(execution, stores[stop])
        samples = self._samples(execution, program)
        for readout in job.readouts if job else ():
            readout.write(samples)
        moving = time.perf_counter() - began - stepping

        exchanges, peaks = zip(*world.gather_all((execution.exchange_seconds, host.peak_memory())), strict=True)
        rate = program.updated_points * program.steps / stepping / 1e9
        measured = Measured(program.steps, stepping, rate, sum(exchanges) / world.size, moving, max(peaks))
        return Outcome(measured, tiling.tiles, sum(layout.most_bytes for layout in layouts.values()))

    def _shared(self, job: Job | None) -> tuple[StencilProgram, _Moves, _Moves, frozenset[str]]:
        if job is None:
            _, program, loads, stores, snapshots = _Unpickler(io.BytesIO(share_bytes(self._world, b""))).load()
            return program, _by_step(loads), _by_step(stores), snapshots
        if self._world.size > 1:
            bare = ([(step, name, None) for step, name, _ in moves] for moves in (job.loads, job.stores))
            nodes = expr.walk(*(statement.value for statement in job.program.step))
            _Pickler(message := io.BytesIO(), job.program).dump((nodes, job.program, *bare, job.snapshots))
            share_bytes(self._world, message.getvalue())
        return job.program, _by_step(job.loads), _by_step(job.stores), job.snapshots

    def _engine(self, plan: Plan, layouts: Mapping[str, Layout], blocking: Blocking) -> FusedEngine:
        key = plan.program.fingerprint
        kept = self._engines.pop(key, None)
        self._engines[key] = kept.for_twin(plan) if kept else FusedEngine(plan, layouts, blocking)
        if len(self._engines) > _ENGINES_KEPT:
            del self._engines[next(iter(self._engines))]
        return self._engines[key]

    def _give_amplitudes(self, execution: Execution, job: Job | None) -> None:
        for table in execution.injections() if self._world.size > 1 else ():
            assert isinstance(table.statement, Inject)
            scatter_columns(self._world, table.series, table.points, table.statement.amplitudes if job else None)

    def _load(self, execution: Execution, moves: Iterable[tuple[str, Window | None]]) -> None:
        for name, window in moves:
            array = execution.named_arrays()[name]
            scatter(self._world, array, window.spread_over(array.layout.shape) if window else None)
            execution.refilled(name)

    def _store(self, execution: Execution, moves: Iterable[tuple[str, Window | None]]) -> None:
        for name, window in moves:
            array = execution.named_arrays()[name]
            whole = window.spread_over(array.layout.shape) if window else None
            gather(self._world, array, whole)
            if window and window.picks and whole is not None:
                window.cells[...] = whole[window.picks]

    def _samples(self, execution: Execution, program: StencilProgram) -> dict[str, NDArray[Any]]:
        """By step and point, on rank 0."""
        samples = {}
        for name, table in execution.samples().items():
            assert isinstance(table.statement, Sample)
            if self._world.rank:
                gather_columns(self._world, table.series, table.points, None)
            elif self._world.size == 1 and len(table.points) == len(table.statement.points):
                samples[name] = table.series
            else:
                samples[name] = np.zeros((program.steps, len(table.statement.points)), table.series.dtype)
                gather_columns(self._world, table.series, table.points, samples[name])
        return samples


def _by_step(moves: Iterable[Move | tuple[int, str, None]]) -> _Moves:
    grouped: dict[int, list[tuple[str, Window | None]]] = defaultdict(list)
    for step, name, window in moves:
        grouped[step].append((name, window))
    return grouped


class _Pickler(pickle.Pickler):
    """Leaves out the amplitudes, since each rank gets only those of its own points."""

    def __init__(self, file: io.BytesIO, program: StencilProgram) -> None:
        super().__init__(file)
        self._left_out = {id(s.amplitudes) for s in program.step if isinstance(s, Inject)}

    def persistent_id(self, obj: Any) -> Any:
        return obj.shape if id(obj) in self._left_out else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, pid: Any) -> NDArray[Any]:
        return np.broadcast_to(np.float32(0), pid)
