"""A machine, its tensors, and the run that is loaded on it."""

import sys
from dataclasses import replace
from itertools import count
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from mpiwse.commands import loader, session_file
from mpiwse.commands.allocator import Allocator
from mpiwse.commands.costs import Costs
from mpiwse.commands.device.cores import ARGS_TABLE
from mpiwse.commands.device.device import Device
from mpiwse.commands.errors import BadCall, KomorebiError, StartError
from mpiwse.commands.formats import Array, Paging, numbers
from mpiwse.commands.pickles import pack
from mpiwse.commands.program import MOST_DEPTH, Program
from mpiwse.commands.run import Run, Runs
from mpiwse.commands.tensor import Tensor
from mpiwse.commands.words import seconds, several, whole
from mpiwse.fabric.hostlink import link_for_script
from mpiwse.machine.card import DEFAULT_CARD, Card, load_card
from mpiwse.runtime.context import context
from mpiwse.runtime.options import current_options
from mpiwse.store.sessions import runs_of_pages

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
        self._open(replace(profile, width=width, height=height))

    def _open(self, card: Card) -> None:
        context().admit(Runs)
        self._card, self._costs = card, Costs(card)
        self.machine, self.grid, self.dram_banks = card.name, (card.width, card.height), card.dram_banks
        self.clock_hz = card.clock_hz
        self._tensors: dict[str, Tensor] = {}
        self._now = 0
        self._run: Run | None = None
        # The run that was loaded when the session was saved.
        self._resumable: session_file.SavedRun | None = None
        self._has_used_dram = False
        self._link = link_for_script("A command program")
        self._handle: int | None = self._link.open(Device, card)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        try:
            if self._run and (error is None or (isinstance(error, SystemExit) and not error.code)):
                self._run.stop()
            elif self._run:
                self._run._end("aborted")
        finally:
            self.close()

    def close(self) -> None:
        """Abandons a loaded run, and frees the machine's memory. Raises a failure that no call has raised yet."""
        try:
            if self._run:
                self._run._close("aborted")
        finally:
            if self._handle is not None:
                self._link.close(self._handle)
                self._handle = None

    @property
    def tensors(self) -> dict[str, Tensor]:
        """By name, in the order of their making."""
        return dict(self._tensors)

    @property
    def microseconds(self) -> float:
        """The modelled clock, as the host sees it."""
        return self._costs.microseconds(self._now)

    def l1(self) -> tuple[int, int]:
        """The bytes of a core's L1 that hold code, and those that are left for buffers and tensors."""
        return min(_KERNEL_BYTES, self._card.reserved_bytes), self._card.memory_bytes - self._card.reserved_bytes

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
        tensor = self._make(paging, name)
        self._put(tensor.address, pages)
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
        return self._make(self._paging(shape, dtype, layout, shard_grid), name)

    def read(self, tensor: Tensor, first: int = 0, pages: int | None = None, out: Array | None = None) -> Array:
        """Raw pages, as [pages, page_bytes] of uint8. It works while a run is loaded."""
        first = whole(first, f"the first page of {self._own(tensor).name!r}", 0, tensor.pages)
        left = tensor.pages - first
        shape = left if pages is None else whole(pages, "the number of pages", 0, left), tensor.page_bytes
        if out is not None and (getattr(out, "dtype", None), np.shape(out)) != (np.uint8, shape):
            raise BadCall(f"out must be an array of uint8, of shape {shape}.")
        raw = tensor._paging.in_faces(self._get(tensor.address, np.empty(shape, np.uint8), first))
        if out is None:
            return raw
        out[...] = raw
        return out

    def write(self, tensor: Tensor, pages: Array, first: int = 0) -> None:
        if getattr(pages, "dtype", None) != np.uint8 or pages.shape[1:] != (self._own(tensor).page_bytes,):
            raise BadCall(f"pages must be an array of uint8, of shape [n, {self._own(tensor).page_bytes}].")
        whole(whole(first, "first") + len(pages), f"the end of the pages for {tensor.name!r}", 0, tensor.pages)
        self._put(tensor.address, tensor._paging.from_faces(pages), int(first))

    def read_bf16(self, *tensors: Tensor) -> list[Array]:
        """Each as float32. It works while a run is loaded."""
        for tensor in tensors:
            if self._own(tensor).dtype != "bfloat16":
                raise BadCall(f"tensor {tensor.name!r} holds {tensor.dtype}, not bfloat16.")
        return [tensor._values() for tensor in tensors]

    def load(
        self,
        program: Program,
        depth: int | None = None,
        trace: int = 0,
        deadline: float = 1.0,
        wait: float = 2.0,
        idle: float = 0.0,
    ) -> Run:
        """The kernels are copied now, with the values that they use from the script."""
        if not isinstance(program, Program):
            raise BadCall(f"load takes one km.Program, not {program!r:.60}.")
        if self._run:
            raise StartError(f"program {self._run._loaded.name!r} is loaded. Stop its run first.")
        # It limits the host's silence, which takes no modelled time.
        seconds(idle, "idle")
        if not (seconds(deadline, "deadline") and seconds(wait, "wait")):
            raise BadCall("deadline and wait must be above 0.")
        depth = whole(program.depth if depth is None else depth, "depth", 1, MOST_DEPTH)
        loaded = loader.load(program, self._card, depth, whole(trace, "trace"), float(deadline), float(wait))
        Allocator(self._card, self._tensors.values()).require_room(loaded.l1_table())
        words = program.args and loader.words_by_core(program.args, loaded.cores)
        shapes = {} if words is None else {ARGS_TABLE: (1, words[0].nbytes)}
        saved = self._resumable if self._resumable and self._resumable.is_of(loaded) else None
        sequence, handles = (saved.sequence, saved.handles) if saved else (0, 0)
        self._call("load", sys.path, self._now, sequence, shapes, packed=pack(loaded))
        self._run, self._resumable = Run(self, loaded, sequence, handles), None
        if words is not None:
            self._put(ARGS_TABLE, words.view(np.uint8))
        for name, pages in saved.tables.items() if saved else ():
            self._put(name, pages)
        return self._run

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the session to one HDF5 file. A loaded run first finishes what has been submitted."""
        session_file.save(self, Path(path).expanduser())

    @classmethod
    def restore(cls, path: str | PathLike[str]) -> "Session":
        """On any number of ranks. Loading the program of a saved run continues that run."""
        session = cls.__new__(cls)
        session_file.restore(session, Path(path).expanduser())
        return session

    def _call(self, method: str, *arguments: Any, **only_here: Any) -> Any:
        if self._handle is None:
            raise KomorebiError("the session is closed. Read its tensors inside the `with` block.")
        return self._link.call(self._handle, method, *arguments, **only_here)

    def _put(self, key: int | str, pages: Array, first: int = 0) -> None:
        self._move("put", key, pages, first)

    def _get(self, key: int | str, pages: Array, first: int = 0) -> Array:
        self._move("get", key, pages, first)
        return pages

    def _move(self, method: str, key: int | str, pages: Array, first: int) -> None:
        for start, length in runs_of_pages(len(pages), prod(pages.shape[1:])):
            self._call(method, key, first + start, length, pages=pages[start : start + length])

    def _own(self, tensor: Any) -> Tensor:
        if not isinstance(tensor, Tensor) or self._tensors.get(tensor.name) is not tensor:
            raise BadCall(f"{tensor!r:.100} is not a tensor of this session, or it has been freed.")
        return tensor

    def _paging(self, shape: Any, dtype: str, layout: str, shard_grid: Any) -> Paging:
        return Paging.checked(
            shape, dtype, layout, None if shard_grid is None else _grid(shard_grid, self.grid, "shard_grid")
        )

    def _make(self, paging: Paging, name: str | None, addresses: range | None = None) -> Tensor:
        if name is None:
            name = next(
                usual for number in count(len(self._tensors)) if (usual := f"tensor{number}") not in self._tensors
            )
        if not isinstance(name, str) or name in self._tensors:
            raise BadCall(f"each tensor needs a name of its own, which {name!r:.60} is not.")
        program = self._run._loaded.l1_table() if self._run else []
        addresses = addresses or Allocator(self._card, self._tensors.values()).room_for(paging, name, program)
        self._call("make", addresses.start, name, paging)
        if self._card.is_wafer and not paging.shard_grid and not self._has_used_dram:
            print(f"mpiwse: {self.machine} has no DRAM. Tensor {name!r} is in one like blackhole's.", file=sys.stderr)
        self._has_used_dram |= not paging.shard_grid
        self._tensors[name] = Tensor(self, name, addresses, paging)
        return self._tensors[name]

    def _free(self, tensor: Tensor) -> None:
        self._call("free", self._own(tensor).address)
        del self._tensors[tensor.name]


def _grid(given: Any, most: tuple[int, int], what: str) -> tuple[int, int]:
    x, y = most if given is None else several(given, f"a {what} is (columns, rows)", 2)
    return whole(x, f"the columns of a {what}", 1, most[0]), whole(y, f"the rows of a {what}", 1, most[1])
