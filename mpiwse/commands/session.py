"""A machine, its tensors, and the run that is loaded on it."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from mpiwse.commands import loader, session_file
from mpiwse.commands.allocator import Allocation
from mpiwse.commands.cpp_loader import UNSAVEABLE, with_kernels
from mpiwse.commands.device.cores import ARGS_TABLE
from mpiwse.commands.errors import BadCall, BadProgram, StartError
from mpiwse.commands.formats import Array, Paging, numbers
from mpiwse.commands.program import MOST_DEPTH, Program
from mpiwse.commands.run import Run
from mpiwse.commands.run_state import RunState
from mpiwse.commands.session_state import SessionState
from mpiwse.commands.tensor import Tensor, not_a_tensor
from mpiwse.commands.words import seconds, several, whole
from mpiwse.machine.card import DEFAULT_CARD, load_card
from mpiwse.runtime.options import current_options

_KERNEL_BYTES = 70656
_MOST_CORES = 2**24


class Session:
    """`machine` is by default that of `mpiwse exec --machine`, or else blackhole. `grid` uses a corner of it."""

    def __init__(
        self,
        card: int | None = None,
        *,
        machine: str | PathLike[str] | None = None,
        grid: tuple[int, int] | None = None,
    ) -> None:
        if card is not None and (isinstance(card, str) or whole(card, "card")):
            raise BadCall(f"one card is emulated, card 0, not {card!r}. To choose its kind, use machine=.")
        profile = load_card(machine or current_options().machine or DEFAULT_CARD)
        width, height = _grid(grid, (profile.width, profile.height), f"grid on {profile.name}")
        whole(width * height, "the number of cores", 1, _MOST_CORES)
        self._open(SessionState(replace(profile, width=width, height=height)), None)

    def _open(self, state: SessionState, resumable: session_file.SavedRun | None) -> None:
        """`resumable` is the run that was loaded when the session was saved."""
        self._state, self._resumable, card = state, resumable, state.card
        self.machine, self.grid, self.dram_banks = card.name, (card.width, card.height), card.dram_banks
        self.clock_hz = card.clock_hz
        self._latest_run: RunState | None = None
        self._tensors: dict[str, Tensor] = {}
        for allocation in state.allocations.values():
            self._wrap(allocation)

    @property
    def _run(self) -> RunState | None:
        return self._latest_run if self._state.loaded else None

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        try:
            if self._run and (error is None or (isinstance(error, SystemExit) and not error.code)):
                self._run.stop()
            elif self._run:
                self._run.end("aborted")
        finally:
            self.close()

    def close(self) -> None:
        """Abandons a loaded run, and frees the machine's memory. Raises a failure that no call has raised yet."""
        try:
            if self._run:
                self._run.close("aborted")
        finally:
            self._state.device.close()

    @property
    def tensors(self) -> dict[str, Tensor]:
        """By name, in the order of their making."""
        return dict(self._tensors)

    @property
    def microseconds(self) -> float:
        """The modelled clock, as the host sees it."""
        return self._state.costs.microseconds(self._state.now)

    def l1(self) -> tuple[int, int]:
        """The bytes of a core's L1 that hold code, and those that are left for buffers and tensors."""
        card = self._state.card
        return min(_KERNEL_BYTES, card.reserved_bytes), card.memory_bytes - card.reserved_bytes

    def tensor(
        self,
        data: Any,
        dtype: str,
        layout: str = "row",
        shard_grid: tuple[int, int] | None = None,
        name: str | None = None,
    ) -> Tensor:
        values = numbers(data, "a tensor's data")
        paging = self._paging(values.shape, dtype, layout, shard_grid)
        pages = paging.to_pages(values)
        tensor = self._wrap(self._state.allocate(paging, name))
        self._state.device.put(tensor.address, pages)
        return tensor

    def empty(
        self,
        shape: Any,
        dtype: str,
        layout: str = "row",
        shard_grid: tuple[int, int] | None = None,
        name: str | None = None,
    ) -> Tensor:
        """It holds zeros here, but anything on the card."""
        return self._wrap(self._state.allocate(self._paging(shape, dtype, layout, shard_grid), name))

    def read(self, tensor: Tensor, first: int = 0, pages: int | None = None, out: Array | None = None) -> Array:
        """Raw pages, as [pages, page_bytes] of uint8. It works while a run is loaded."""
        paging = self._own(tensor).paging
        first = whole(first, f"the first page of {tensor.name!r}", 0, tensor.pages)
        left = tensor.pages - first
        shape = left if pages is None else whole(pages, "the number of pages", 0, left), tensor.page_bytes
        if out is not None and (getattr(out, "dtype", None), np.shape(out)) != (np.uint8, shape):
            raise BadCall(f"out must be an array of uint8, of shape {shape}.")
        raw = paging.in_faces(self._state.device.get(tensor.address, *shape, first))
        if out is None:
            return raw
        out[...] = raw
        return out

    def write(self, tensor: Tensor, pages: Array, first: int = 0) -> None:
        paging = self._own(tensor).paging
        if getattr(pages, "dtype", None) != np.uint8 or pages.shape[1:] != (paging.page_bytes,):
            raise BadCall(f"pages must be an array of uint8, of shape [n, {paging.page_bytes}].")
        whole(whole(first, "first") + len(pages), f"the end of the pages for {tensor.name!r}", 0, tensor.pages)
        self._state.device.put(tensor.address, paging.from_faces(pages), int(first))

    def read_bf16(self, *tensors: Tensor) -> list[Array]:
        """Each as float32. It works while a run is loaded."""
        for tensor in tensors:
            if self._own(tensor).paging.dtype != "bfloat16":
                raise BadCall(f"tensor {tensor.name!r} holds {tensor.dtype}, not bfloat16.")
        return [self._state.values(self._own(tensor)) for tensor in tensors]

    def load(
        self,
        program: Program,
        depth: int | None = None,
        trace: int = 0,
        deadline: float = 1.0,
        wait: float = 2.0,
        idle: float = 0.0,
    ) -> Run:
        """Python kernels are copied now, with the values that they use from the script. C++ kernels start."""
        if not isinstance(program, Program):
            raise BadCall(f"load takes one km.Program, not {program!r:.60}.")
        if self._run:
            raise StartError(f"program {self._run.loaded.name!r} is loaded. Stop its run first.")
        # It limits the host's silence, which takes no modelled time.
        seconds(idle, "idle")
        if not (seconds(deadline, "deadline") and seconds(wait, "wait")):
            raise BadCall("deadline and wait must be above 0.")
        depth = whole(program.depth if depth is None else depth, "depth", 1, MOST_DEPTH)
        loaded = loader.load(program, self._state.card, depth, whole(trace, "trace"), float(deadline), float(wait))
        if program.sources:
            if self._state.device.is_journalled:
                raise BadProgram(f"--checkpoint cannot save program {program.name!r}: {UNSAVEABLE}. Run it without.")
            loaded = with_kernels(loaded, program, self._state.card)
        self._state.allocator().require_room(loaded.l1_table())
        words = program.args and loaded.words_by_core(program.args)
        shapes = {} if words is None else {ARGS_TABLE: (1, words[0].nbytes)}
        saved = self._resumable if self._resumable and self._resumable.is_of(loaded) else None
        sequence, handles = (saved.sequence, saved.handles) if saved else (0, 0)
        self._state.device.load(loaded, self._state.now, sequence, shapes)
        self._latest_run, self._resumable = RunState(self._state, loaded, sequence, handles), None
        if words is not None:
            self._state.device.put(ARGS_TABLE, words.view(np.uint8))
        for name, pages in saved.tables.items() if saved else ():
            self._state.device.put(name, pages)
        if program.sources:
            self._latest_run.advance(0)
        return Run(self._latest_run)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the session to one HDF5 file. A loaded run first finishes what has been submitted."""
        session_file.save(self._state, self._run, self._resumable, Path(path).expanduser())

    @classmethod
    def restore(cls, path: str | PathLike[str]) -> "Session":
        """On any number of ranks. Loading the program of a saved run continues that run."""
        session = cls.__new__(cls)
        session._open(*session_file.restore(Path(path).expanduser()))
        return session

    def _wrap(self, allocation: Allocation) -> Tensor:
        self._tensors[allocation.name] = Tensor(self._state, allocation, self._tensors.pop)
        return self._tensors[allocation.name]

    def _own(self, tensor: Any) -> Allocation:
        if not isinstance(tensor, Tensor) or self._tensors.get(tensor.name) is not tensor:
            raise not_a_tensor(tensor)
        return self._state.allocations[tensor.name]

    def _paging(self, shape: Any, dtype: str, layout: str, shard_grid: Any) -> Paging:
        return Paging.checked(
            shape, dtype, layout, None if shard_grid is None else _grid(shard_grid, self.grid, "shard_grid")
        )


def _grid(given: Any, most: tuple[int, int], what: str) -> tuple[int, int]:
    x, y = most if given is None else several(given, f"a {what} is (columns, rows)", 2)
    return whole(x, f"the columns of a {what}", 1, most[0]), whole(y, f"the rows of a {what}", 1, most[1])
