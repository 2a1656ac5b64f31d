"""A program of C++ kernels as it is loaded: compiled, with an address for each buffer."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np

from mpiwse.commands.allocator import DRAM_ALIGNMENT, aligned
from mpiwse.commands.cpp.compiler import Binaries, Source, build
from mpiwse.commands.cpp.places import place_of
from mpiwse.commands.errors import BadProgram
from mpiwse.commands.formats import Array
from mpiwse.commands.loader import BLOCK_BYTES, Loaded
from mpiwse.commands.program import NOP, Program
from mpiwse.commands.records import CPP_CORE_STATE
from mpiwse.commands.sources import ROLES, by_role
from mpiwse.commands.words import several, word
from mpiwse.machine.card import Card

# Each has three stacks, and each stack two of the 65,530 mappings that Linux allows a process.
MOST_CORES = 4096
# Every core runs these, up to its first command and after its last. No script can submit them.
START, EXIT = 254, 255
UNSAVEABLE = "the stacks of C++ kernels hold addresses of this process"
_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w, .]*\))?")


@dataclass(frozen=True)
class LoadedCpp(Loaded):
    binaries: Binaries

    state_dtype: ClassVar[np.dtype[Any]] = CPP_CORE_STATE
    has_lanes: ClassVar[bool] = False

    def name_of(self, handler: int) -> str:
        names = {number: name for name, number in self.handlers.items()}
        return names.get(handler, "nop" if handler == NOP else str(handler))

    def has_kernel(self, handler: int) -> bool:
        return True

    def l1_table(self) -> list[tuple[str, int]]:
        return [(what, aligned(size, DRAM_ALIGNMENT)) for what, size in super().l1_table()]

    def addresses(self, card: Card) -> list[int]:
        """Of each row of `l1_table`."""
        return list(accumulate((size for _, size in self.l1_table()), initial=card.reserved_bytes))[:-1]

    @cached_property
    def writes_to_cores(self) -> bool:
        """Whether a kernel can get the NoC address of another core, which is by this function of the runtime."""
        return any(b"core_address" in library for library in self.binaries.kernels.values())

    def place_of(self, role: str, calls: Array) -> str:
        library = self.binaries.kernels.get(role)
        return place_of(library, tuple(calls.tolist())) if library else ""

    def locate(self, records: Array) -> None:
        for role, kernels in zip(ROLES, records["kernels"].T, strict=True):
            kernels["line"] = [self.place_of(role, calls).encode(errors="replace") for calls in kernels["calls"]]

    def words_by_core(self, args: Callable[[int], Any]) -> Array:
        """A row has the counts of the kernels' words, in the order of ROLES, and then those."""
        rows = []
        for core in range(self.cores):
            what = f"args({core}) must give three lists of words: the reader's, the writer's and compute's"
            reader, writer, compute = (several(part, what) for part in several(args(core), what, 3))
            words = [word(value, f"each of args({core})") for value in (*reader, *compute, *writer)]
            rows.append([len(reader), len(compute), len(writer), *words])
        return self._padded(rows)


def block_address(card: Card) -> int:
    """A command's block lies at the top of the L1 that the program does not have."""
    return (card.reserved_bytes - BLOCK_BYTES) // DRAM_ALIGNMENT * DRAM_ALIGNMENT


def with_kernels(loaded: Loaded, program: Program, card: Card) -> LoadedCpp:
    if loaded.cores > MOST_CORES:
        raise BadProgram(
            f"a program of C++ kernels can have {MOST_CORES:,} cores, and this session has {loaded.cores:,}. Use a "
            "corner, as in Session(grid=(64, 64)), or Python kernels, which can have a whole wafer."
        )
    if block_address(card) < 0:
        raise BadProgram(f"C++ kernels need a machine with reserved_bytes of at least {BLOCK_BYTES:,}.")
    given = by_role(program.compile_args, "compile_args")
    sources = []
    for role, path in program.sources.items():
        values = several(given.get(role, ()), f"compile_args has a list of words for the {role}")
        sources.append(Source(role, path, [word(value, f"each of the {role}'s compile_args") for value in values]))
    return LoadedCpp(**vars(loaded), binaries=build(sources, _defines(program.defines), card.kernels["instruction"]))


def _defines(given: Mapping[str, Any]) -> dict[str, str]:
    defines = {name: str(int(value) if isinstance(value, bool) else value) for name, value in given.items()}
    for name, value in defines.items():
        if not _MACRO.fullmatch(str(name)) or re.search(r"[\r\n\0]|\\$", value):
            raise BadProgram(f"a define is a macro's name and one line of text, not {name!r:.60}: {value!r:.60}.")
    return defines
