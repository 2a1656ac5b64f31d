"""A rank's part in running a job. Only rank 0 has the script's arrays, and none needs Devito."""

import io
import pickle
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpiwse.devito.job import Job, Move, Window
from mpiwse.fabric import host
from mpiwse.fabric.memory import Layout, TileArray
from mpiwse.fabric.scatter import gather, gather_columns, scatter, scatter_columns
from mpiwse.fabric.tiling import Pair, Tiling
from mpiwse.fabric.world import World
from mpiwse.runtime.checkpoints import Saves
from mpiwse.runtime.schedule import Due
from mpiwse.stencil import expr
from mpiwse.stencil.engines.blocking import Blocking, choose_blocking, layouts_for
from mpiwse.stencil.engines.execution import Execution
from mpiwse.stencil.engines.fused import FusedEngine
from mpiwse.stencil.ir import Inject, Sample, StencilProgram
from mpiwse.stencil.plan.lowering import lower
from mpiwse.stencil.plan.plan import Plan
from mpiwse.stencil.run.runner import Runner, Timings, require_room
from mpiwse.store.checkpoint import Checkpoint
from mpiwse.store.pieces import Arrays, SpreadArray

_ENGINES_KEPT = 16
_SAMPLE_CELLS = 2**20
# By step: the fields that move, with their windows on rank 0.
_Moves = Mapping[int, list[tuple[str, Window | None]]]


Samples = dict[str, NDArray[Any]]


class _OpenJob(NamedTuple):
    program: StencilProgram
    loads: _Moves
    stores: _Moves
    snapshots: frozenset[str]
    runner: Runner
    timings: Timings


def empty_samples(program: StencilProgram, steps: int) -> Samples:
    """By step and point."""
    sampled = (statement for statement in program.step if isinstance(statement, Sample))
    return {each.target: np.zeros((steps, len(each.points)), program.fields[each.target].dtype) for each in sampled}


class OperatorPart:
    """A job is `begin`, then `advance` from each move to the next, then `end`. Rank 0 gives the keywords."""

    def __init__(self, world: World, saves: Saves) -> None:
        self._world, self._saves = world, saves
        self._cache_bytes = world.from_first(host.cache_bytes_per_core())
        self._engines: dict[str, FusedEngine] = {}
        self._open: _OpenJob | None = None
        self._most_saved_bytes = 0

    def begin(self, job: Job | None = None) -> tuple[Pair, int]:
        """Gives the tiles, and the bytes of the fullest rank."""
        world, self._open = self._world, None
        program, loads, stores, snapshots = self._shared(job)
        plan, tiling = lower(program), Tiling.choose(program.grid[:2], world.size)
        blocking = choose_blocking(plan, tiling, self._cache_bytes)
        layouts = layouts_for(plan, tiling, blocking)
        held = sum(layout.bytes_on(tiling.place_of(world.rank)) for layout in layouts.values())
        require_room(world, held, f"the operator {program.name}")
        if (size := sum(each.box.size * each.dtype.itemsize for each in program.named_fields)) > self._most_saved_bytes:
            self._most_saved_bytes = size
            self._saves.require_room(size)
        timings = Timings(world)
        runner = Runner(world, plan, layouts, blocking, self._engine(plan, layouts, blocking), timings)
        self._open = _OpenJob(program, loads, stores, snapshots, runner, timings)
        self._give_amplitudes(runner.execution, job)
        return tiling.tiles, sum(layout.most_bytes for layout in layouts.values())

    def advance(self, start: int, stop: int, samples: Samples | None = None) -> dict[str, Any] | None:
        """The last of a job fills `samples`, and gives the job's `Measured`."""
        assert self._open
        program, loads, stores, snapshots, runner, timings = self._open
        if self._saves.saved_state is not None:
            self._saves.restore()
        elif loads[start]:
            with timings.timing("io"):
                self._load(runner.execution, loads[start])
        self._step_to(stop, runner, snapshots - {name for name, _ in loads[start]})
        with timings.timing("io"):
            self._store(runner.execution, stores[stop])
            if stop < program.steps:
                return None
            self._gather_samples(runner.execution, program.steps, samples)
        return asdict(timings.measured(program.steps, program.updated_points))

    def end(self) -> None:
        self._open = None

    def _step_to(self, stop: int, runner: Runner, resting: frozenset[str]) -> None:
        due = Due.NOTHING

        def is_due() -> Due:
            nonlocal due
            return (due := self._saves.due())

        while runner.execution.step < stop:
            runner.advance(stop, is_due, resting)
            self._saves.save(due)

    def snapshot(self) -> tuple[Arrays, dict[str, Any]]:
        if not self._open:
            return {}, {}
        execution, world = self._open.runner.execution, self._world
        # Rank 0 holds the script's receivers whole anyway.
        samples = None if world.rank else empty_samples(self._open.program, execution.step)
        self._gather_samples(execution, execution.step, samples)
        arrays: dict[str, TileArray | SpreadArray] = dict(self._open.runner.state())
        for name, table in execution.samples().items():
            shape = execution.step, len(table.statement.points)
            where = tuple(slice(0, 0 if samples is None else size) for size in shape)
            arrays[f"samples/{name}"] = SpreadArray(
                shape, table.series.dtype, where, [samples[name]] if samples else []
            )
        return arrays, {"step": execution.step, "seconds": self._open.timings.seconds}

    def restore(self, checkpoint: Checkpoint, prefix: str, state: dict[str, Any]) -> None:
        if not state:
            return
        assert self._open
        runner, step = self._open.runner, state["step"]
        runner.execution.start_at(step)
        self._open.timings.seconds = dict(state["seconds"])
        checkpoint.restore({prefix + name: array for name, array in runner.state().items()})
        for name, table in runner.execution.samples().items():
            rows = max(_SAMPLE_CELLS // len(table.statement.points), 1)
            for first in range(0, step if len(table.points) else 0, rows):
                some = slice(first, min(first + rows, step))
                table.series[some] = checkpoint.read(f"{prefix}samples/{name}", (some,))[:, table.points]

    def counters(self) -> dict[str, Any]:
        """The journal has each job's."""
        return {}

    def _shared(self, job: Job | None) -> tuple[StencilProgram, _Moves, _Moves, frozenset[str]]:
        if job is None:
            _, program, loads, stores, snapshots = _Unpickler(io.BytesIO(self._world.from_first(b""))).load()
            return program, _by_step(loads), _by_step(stores), snapshots
        if self._world.size > 1:
            bare = ([(step, name, None) for step, name, _ in moves] for moves in (job.loads, job.stores))
            nodes = expr.walk(*(statement.value for statement in job.program.step))
            _Pickler(message := io.BytesIO(), job.program).dump((nodes, job.program, *bare, job.snapshots))
            self._world.from_first(message.getvalue())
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

    def _gather_samples(self, execution: Execution, steps: int, samples: Samples | None) -> None:
        for name, table in execution.samples().items():
            gather_columns(self._world, table.series[:steps], table.points, samples[name] if samples else None)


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
