"""Sessions and tensors, with Komorebi's calls."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from mpiwse.commands import session, tensor
from mpiwse.commands.allocator import DRAM_ALIGNMENT, L1_ALIGNMENT, Allocation, aligned
from mpiwse.commands.errors import BadCall
from mpiwse.commands.formats import TILE, Array
from mpiwse.commands.komorebi import formats, layout
from mpiwse.commands.komorebi.errors import CARDS, DEVICES, PROGRAMS, THREADS, Partial, refusal, require_unused
from mpiwse.commands.komorebi.run import Run
from mpiwse.commands.words import seconds, several, whole
from mpiwse.machine.card import DEFAULT_CARD, load_card
from mpiwse.runtime.options import current_options

_MOST_KERNEL_BYTES = 1531712


class Tensor(tensor.Tensor, Partial):
    transposed_tiles, page_tiles = False, 1

    @property
    def aligned_page_bytes(self) -> int:
        return aligned(self.page_bytes, DRAM_ALIGNMENT if self.in_dram else L1_ALIGNMENT)

    def read(self) -> Array:
        return formats.as_host_values(super().read())

    def read_bytes(self) -> Array:
        self._require_no_run("session.read")
        pages = self._session.device.get(self._live().address, self.pages, self.page_bytes)
        return self._allocation.paging.in_faces(pages).reshape(-1)


class Session(session.Session, Partial):
    """The options that set up the hardware are checked, and have no effect."""

    _refused: ClassVar = {"island": CARDS, "channel_transfer": THREADS}
    _log: Callable[[str], object] | None = None

    def __init__(
        self,
        card: int | None = None,
        device: None = None,
        pll_mhz: int | None = None,
        tree: Any = None,
        log: Callable[[str], object] | None = None,
        grid_timeout: float = 10.0,
        kernel_bytes: int | None = None,
        channel: int | None = 256 << 20,
        slow_code: bool = False,
        *,
        cards: Any = None,
        islands: int | None = None,
        tensors: int | None = None,
        expect: Any = None,
        **machine: Any,
    ) -> None:
        chosen = [card or 0] if cards is None else several(cards, "cards is a list of the cards' numbers")
        if len(chosen) != 1:
            raise refusal(f"Session(cards={cards!r:.60})", CARDS)
        require_unused("Session", CARDS, islands=None if islands == 1 else islands)
        require_unused("Session", DEVICES, device=device)
        whole(chosen[0], "a card's number")
        if pll_mhz is not None:
            whole(pll_mhz, "pll_mhz", 15, 1750)
        seconds(grid_timeout, "grid_timeout")
        if kernel_bytes is not None and whole(kernel_bytes, "kernel_bytes", 64, _MOST_KERNEL_BYTES) % 64:
            raise BadCall(f"kernel_bytes must be a multiple of 64, not {kernel_bytes:,}.")
        if whole(channel or 0, "channel", 0, 2**30) % 2**16:
            raise BadCall(f"channel must be a multiple of 64 KiB, not {channel:,}.")
        if log is not None and not callable(log):
            raise BadCall(f"log is a function that takes a line of text, not {log!r:.60}.")
        super().__init__(**machine)
        self._log = log

    def nocs(self) -> layout.Nocs:
        return layout.nocs_of(self.grid, self._state.card.panel_width)

    def tensor(self, *what: Any, transposed_tiles: bool = False, page_tiles: int = 1, **options: Any) -> Any:
        _require_plain_pages("session.tensor", transposed_tiles, page_tiles, options)
        return super().tensor(*what, **options)

    def empty(self, *what: Any, page_tiles: int = 1, **options: Any) -> Any:
        _require_plain_pages("session.empty", False, page_tiles, options)
        return super().empty(*what, **options)

    def read(  # type: ignore[override]
        self, *tensors: Tensor, first: int = 0, pages: int | None = None, out: Array | None = None
    ) -> list[Array]:
        """A list, also for one tensor."""
        if len(tensors) != 1 and (first or pages is not None or out is not None):
            raise BadCall(f"first, pages and out are for one tensor, not for {len(tensors)}.")
        read = super().read
        return [read(each, first, pages, out) for each in tensors]

    def read_chunks(self, tensor: Tensor, chunk_bytes: int = 2 << 20) -> Iterator[tuple[int, Array]]:
        paging = self._own(tensor).paging
        step = max(whole(chunk_bytes, "chunk_bytes", 1, 2**63) // paging.page_bytes, 1)
        for first in range(0, paging.pages, step):
            yield first, super().read(tensor, first, min(step, paging.pages - first))

    def read_tiles_bf16(self, tensor: Tensor, first: int, pages: int) -> Array:
        paging = self._own(tensor).paging
        if paging.dtype != "bfloat16" or paging.page_shape != (TILE, TILE):
            raise BadCall(f"the pages of tensor {tensor.name!r} are not tiles of bfloat16.")
        raw = super().read(tensor, first, pages)
        return formats.untilize_bf16(raw, len(raw) * TILE, TILE).reshape(-1, TILE, TILE)

    def load(
        self,
        program: Any,
        depth: int | None = None,
        trace: int = 0,
        deadline: float = 1.0,
        wait: float = 2.0,
        idle: float = 0.0,
        kernel_idle: float = 0.0,
        start: float = 10.0,
        host_depth: int = 64,
        event_depth: int = 128,
        batch: int = 64,
        settle_microseconds: float = 1.0,
        *,
        settle_us: float | None = None,
        image: None = None,
        thread: str = "card",
        island: None = None,
        link: None = None,
        recover: bool = True,
        reserve: int = 2**18,
        buffers: None = None,
    ) -> Run:
        if isinstance(program, list | tuple | Mapping):
            raise refusal(f"session.load of a {type(program).__name__}", PROGRAMS)
        require_unused("session.load", PROGRAMS, buffers=buffers)
        require_unused("session.load", CARDS, island=island, link=link)
        require_unused("session.load", THREADS, thread=None if thread == "card" else thread)
        require_unused("session.load", "other dispatchers", image=image)
        seconds(kernel_idle, "kernel_idle")
        seconds(start, "start")
        settle = settle_microseconds if settle_us is None else settle_us
        if not isinstance(settle, int | float | np.number) or not settle >= 0:
            raise BadCall(f"settle_microseconds must be 0 or more, not {settle!r:.60}.")
        whole(batch, "batch", 1)
        whole(reserve, "reserve")
        for name, value, most in (("host_depth", host_depth, 64), ("event_depth", event_depth, 128)):
            if whole(value, name, 1, most).bit_count() != 1:
                raise BadCall(f"{name} must be a power of two, not {value}.")
        run = Run(super().load(program, depth, trace, deadline, wait, idle)._state, self.clock_hz / 1e6)
        if self._log:
            self._log(f"{program.name}: loaded on {run.cores:,} cores of an emulated {self.machine}")
        return run

    def _wrap(self, allocation: Allocation) -> Tensor:
        made = self._tensors[allocation.name] = Tensor(self._state, allocation, self._tensors.pop)
        return made


def _require_plain_pages(call: str, transposed_tiles: bool, page_tiles: int, options: dict[str, Any]) -> None:
    require_unused(call, "tensors of transposed tiles", transposed_tiles=transposed_tiles or None)
    require_unused(call, "pages of several tiles", page_tiles=None if page_tiles == 1 else page_tiles)
    require_unused(call, CARDS, **{hint: options.pop(hint, None) for hint in ("split", "group", "like", "copy")})


def aiclk_mhz(card: int | None = None) -> int:
    """The clock of the emulated cores."""
    return round(load_card(current_options().machine or DEFAULT_CARD).clock_hz / 1e6)


def clocked(result: dict[str, Any], card: int | None = None) -> dict[str, Any]:
    result.setdefault("aiclk_mhz", aiclk_mhz())
    return result
