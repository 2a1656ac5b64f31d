"""Programs, with the options and the buffers that only Komorebi has."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple

from mpiwse.commands import program
from mpiwse.commands.errors import BadCall, BadProgram
from mpiwse.commands.komorebi.errors import OVERLAYS, THREADS, Partial, require_unused
from mpiwse.commands.program import Buffer
from mpiwse.commands.sources import MOVEMENT, ROLES
from mpiwse.commands.words import several, whole
from mpiwse.common.errors import unknown

_ROLES = (*ROLES, MOVEMENT)
_LEVELS = ("O0", "O1", "O2", "O3", "Os", "Ofast", "Oz")
_USUAL_NOCS = {"reader": 0, "writer": 1}


class KernelSizes(NamedTuple):
    """Only the name is of use: no RISC-V code is made here."""

    text: dict[str, int]
    total: int | None
    limit: int


@dataclass(frozen=True)
class Pattern:
    """Deals a stream's blocks to the two data movers, A and B, by its letters in turn."""

    letters: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "letters", str(self.letters))
        if not re.fullmatch("[AB]{1,24}", self.letters):
            raise BadCall(f"a pattern is 1 to 24 letters, each A or B, not {self.letters!r:.60}.")

    @property
    def word(self) -> int:
        return len(self.letters) | int(self.letters[::-1].replace("A", "0").replace("B", "1"), 2) << 8

    def define(self) -> str:
        return f"0x{self.word:X}"

    def owner(self, block: int) -> str:
        return self.letters[block % len(self.letters)]

    def blocks(self, mover: str, count: int) -> int:
        """How many of the first `count` are this mover's."""
        if mover not in ("A", "B"):
            raise BadCall(f'a mover is "A" or "B", not {mover!r:.60}.')
        period = len(self.letters)
        return sum(len(range(place, count, period)) for place in range(period) if self.letters[place] == mover)

    def share(self, mover: str) -> Fraction:
        return Fraction(self.blocks(mover, len(self.letters)), len(self.letters))

    def __int__(self) -> int:
        return self.word

    def __str__(self) -> str:
        return self.letters


@dataclass(frozen=True)
class BufferPair:
    """A buffer for each data mover. `pages` is one count for both, or one for each."""

    mover_a: int
    mover_b: int
    format: str
    page_bytes: int
    pages: Any

    def __post_init__(self) -> None:
        if len({half.index for half in self.halves()}) < 2:
            raise BadProgram(f"the halves of a pair need two indices, and both have {self.mover_a}.")

    def counts(self) -> tuple[int, ...]:
        is_one = hasattr(self.pages, "__index__")
        return (self.pages,) * 2 if is_one else several(self.pages, "a pair's pages are one count or two", 2)

    def halves(self) -> list[Buffer]:
        halves = zip((self.mover_a, self.mover_b), self.counts(), strict=True)
        return [Buffer(index, self.format, self.page_bytes, pages) for index, pages in halves]


class Program(program.Program, Partial):
    _refused: ClassVar = {
        "overlay": OVERLAYS,
        "slots": OVERLAYS,
        "thread": THREADS,
        "ports": THREADS,
        "region": THREADS,
    }

    def __init__(
        self,
        name: str,
        kernels: Any = None,
        buffers: Iterable[Buffer | BufferPair] = (),
        *others: Any,
        opt: Mapping[str, str] | None = None,
        noc: Mapping[str, int] | None = None,
        guard: bool = True,
        broadcast_wait: bool = False,
        own_island_pages: bool = False,
        port_handlers: Iterable[str | int] = (),
        **options: Any,
    ) -> None:
        given = several(buffers, "buffers is a list of km.Buffer and km.BufferPair")
        halves = [half for each in given for half in (each.halves() if isinstance(each, BufferPair) else [each])]
        super().__init__(name, kernels, halves, *others, **options)
        self.pairs = [each for each in given if isinstance(each, BufferPair)]
        self.opt, self.noc, self.port_handlers = dict(opt or {}), dict(noc or {}), set(port_handlers)
        self.guard, self.broadcast_wait, self.own_island_pages = guard, broadcast_wait, own_island_pages
        for role, level in self.opt.items():
            if role not in _ROLES:
                raise BadProgram(str(unknown("kernel", str(role), _ROLES, "opt")))
            if level not in _LEVELS:
                raise BadProgram(str(unknown("level", str(level), _LEVELS, "opt")))
        if _USUAL_NOCS | self.noc not in (_USUAL_NOCS, {"reader": 1, "writer": 0}):
            raise BadProgram(f'noc must put "reader" on NoC 0 or 1, and "writer" on the other, not {noc!r:.60}.')
        formats = {buffer.format for buffer in self.buffers}
        if "float16" in formats and ("bfloat16" in formats or self.compute["fp32_dest_acc_en"]):
            raise BadProgram("the card cannot use a float16 buffer beside a bfloat16 one, or with fp32_dest_acc_en.")

    def dynamic(self, *handlers: str | int, parts: Any = None, **options: Any) -> "Program":
        require_unused("program.dynamic", OVERLAYS, parts=parts)
        super().dynamic(*handlers, **options)
        return self

    def kernel_opt(self, kernel: str) -> str | None:
        return self.opt.get(kernel, None if kernel == "compute" else self.opt.get(MOVEMENT))

    def kernel_noc(self, kernel: str) -> int:
        return (_USUAL_NOCS | self.noc)[kernel]


class Dynamic(Partial):
    """The options of `Program.dynamic`, for a script that checks them before it opens a session."""

    def __init__(self, handler: int, handlers: Iterable[int] = (), **options: Any) -> None:
        self._handlers, self._options = tuple(handlers) or (handler,), options

    def check(self, cores: int, dram_bytes: int, depth: int) -> None:
        """What depends on the machine is checked at the load."""
        made = Program("dynamic", depth=depth).dynamic(*self._handlers, **self._options)._dynamic
        assert made
        whole(cores, f"a group with {made.counters} counter cores", made.counters + 1)
        whole(depth, "the depth of a program with dynamic handlers", 2)
