"""A program as it is loaded on one machine, and the commands that it takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mpiwse.commands.errors import BadCall, BadProgram, unknown_choice
from mpiwse.commands.formats import Array
from mpiwse.commands.program import (
    LAST_HANDLER,
    NOP,
    WORDS,
    Buffer,
    Dynamic,
    Handler,
    Kernel,
    Program,
    require_room,
)
from mpiwse.commands.records import CORE_STATE
from mpiwse.commands.words import several, whole, word
from mpiwse.machine.card import Card

# A block lies at this address of every bank, below all tensors.
BLOCK_ADDRESS = 0x180000
BLOCK_BYTES = 1024
_WORDS_BESIDE_BLOCK = 7
_TRACE_BYTES = 16
# The card's default of `max_live` is for this many cores.
_LIVE_MESSAGES, _LIVE_CORES = 65536, 120


class Command(NamedTuple):
    handler: int
    # None until the dispatcher has placed a queued command.
    first: int | None
    cores: int
    args: tuple[int, ...] = ()
    exclusive: bool = False
    result: bool = False
    block: bytes | None = None
    # None means the run's.
    deadline_microseconds: int | None = None

    @staticmethod
    def from_json(fields: list[Any]) -> "Command":
        command = Command(*fields)
        return command._replace(args=tuple(command.args), block=fields[6] and bytes.fromhex(fields[6]))


@dataclass(frozen=True)
class Loaded:
    """What every rank is told of a program."""

    name: str
    handlers: dict[str, int]
    kernels: dict[int, Kernel]
    buffers: dict[int, Buffer]
    compute: dict[str, Any]
    compile_args: dict[str, Any]
    defines: dict[str, Any]
    dynamic: Dynamic | None
    cores: int
    depth: int
    trace: int
    deadline: float
    wait: float

    state_dtype: ClassVar[np.dtype[Any]] = CORE_STATE
    # Whether a kernel runs over many cores at once, as Python's do.
    has_lanes: ClassVar[bool] = True

    def has_kernel(self, handler: int) -> bool:
        return handler in self.kernels

    def locate(self, records: Array) -> None:
        """Adds the lines of source to the records of cores that have given up, where there are such."""

    def name_of(self, handler: int) -> str:
        return self.kernels[handler].name if handler else "nop"

    def is_dynamic(self, handler: int) -> bool:
        return self.dynamic is not None and handler in self.dynamic.handlers

    def l1_table(self) -> list[tuple[str, int]]:
        rows = [
            (f"buffer {b.index}: {b.pages} pages of {b.page_bytes:,}", b.pages * b.page_bytes)
            for b in self.buffers.values()
        ]
        rows.append((f"trace of {self.trace:,} commands", self.trace * _TRACE_BYTES))
        rows.append(("packets and bins of routed messages", self.dynamic.l1_bytes if self.dynamic else 0))
        return [row for row in rows if row[1]]

    def number_of(self, handler: Any) -> int:
        if isinstance(handler, Handler) and self.handlers.get(handler.name) != handler:
            raise BadCall(f"handler {handler.name!r} is of program {handler.program.name!r}, not of {self.name!r}.")
        if isinstance(handler, str):
            if handler not in self.handlers and handler != "nop":
                raise unknown_choice("handler", handler, [*self.handlers, "nop"])
            number = self.handlers.get(handler, NOP)
        else:
            number = whole(handler, "a handler's number", 0, LAST_HANDLER)
        if number != NOP and not self.has_kernel(number):
            raise BadCall(f"handler {handler!r} had no kernel when program {self.name!r} was loaded.")
        return number

    def require_words(self, handler: int, count: int) -> None:
        if count > WORDS:
            raise BadCall(f"a command has {WORDS} argument words, not {count}. More can go in a block.")
        if (kernel := self.kernels.get(handler)) and count > kernel.most_words:
            raise BadCall(f"kernel {kernel.name!r} takes {kernel.most_words} argument words, and is given {count}.")

    def group_fault(self, handler: int, first: int | None, count: int) -> str | None:
        if first is None and not 0 < count <= self.cores:
            return f"a queued command needs 1 to {self.cores:,} cores, not {count:,}"
        if first is not None and (first < 0 or count < 1 or first + count > self.cores):
            return f"group ({first}, {count}) is not inside {self.cores} cores"
        if self.dynamic and handler in self.dynamic.handlers:
            if first is None:
                return "a dynamic handler cannot be queued"
            if count <= self.dynamic.counters:
                return f"group ({first}, {count}) has no core beside its {self.dynamic.counters} counter cores"
        return None

    def command(
        self, handler: Any, group: Any, args: Any, exclusive: bool, result: bool, queued: bool, block: Any
    ) -> Command:
        number, first = self.number_of(handler), None
        if queued:
            if exclusive:
                raise BadCall("a queued command cannot be exclusive.")
            count = whole(group, "the group of a queued command, which is a count,", -(2**31))
        elif group is None:
            first, count = 0, self.cores
        else:
            first, count = (whole(n, "a group", -(2**31)) for n in several(group, "a group is (first, count)", 2))
        if fault := self.group_fault(number, first, count):
            raise BadCall(fault)
        words = tuple([word(value, "an argument") for value in several(args, "args is a list of 32-bit words")])
        self.require_words(number, len(words))
        if block is not None:
            block = _bytes_of(block, len(words))
            words = (*words, *[0] * (_WORDS_BESIDE_BLOCK - len(words)), BLOCK_ADDRESS, len(block))
        return Command(number, first, count, words, bool(exclusive), bool(result), block)

    def words_by_core(self, args: Callable[[int], Any]) -> Array:
        """`args(core)` gives words, or a list of words for each of Komorebi's three kernels, which are joined."""
        rows = []
        for core in range(self.cores):
            parts = several(args(core), f"args({core}) must give a list of words")
            flat = [value for part in parts for value in (part if np.ndim(part) else [part])]
            rows.append([word(value, f"each of args({core})") for value in flat])
        return self._padded(rows)

    @staticmethod
    def _padded(rows: list[list[int]]) -> Array:
        width = max(1, *map(len, rows))
        return np.array([row + [0] * (width - len(row)) for row in rows], np.uint32)


def _bytes_of(block: Any, words: int) -> bytes:
    if not isinstance(block, bytes | bytearray | memoryview | np.ndarray) or getattr(block, "dtype", 0) is np.dtype(
        "O"
    ):
        raise BadCall(f"a block is bytes, or a numpy array of numbers, not {block!r:.60}.")
    whole(getattr(block, "nbytes", None) or len(block), "the bytes of a block", 1, BLOCK_BYTES)
    if words > _WORDS_BESIDE_BLOCK:
        raise BadCall(f"a block takes a7 and a8, which leaves {_WORDS_BESIDE_BLOCK} argument words, not {words}.")
    return block.tobytes() if isinstance(block, np.ndarray) else bytes(block)


def load(program: Program, card: Card, depth: int, trace: int, deadline: float, wait: float) -> Loaded:
    cores = card.width * card.height
    return Loaded(
        program.name,
        dict(program.handlers),
        dict(program._kernels),
        {buffer.index: buffer for buffer in program.buffers},
        program.compute,
        program.compile_args,
        program.defines,
        program._dynamic and _sized(program._dynamic, card, depth),
        cores,
        depth,
        trace,
        deadline,
        wait,
    )


def _sized(dynamic: Dynamic, card: Card, depth: int) -> Dynamic:
    cores = card.width * card.height
    usual = max(1 << (_LIVE_MESSAGES * cores // _LIVE_CORES - 1).bit_length(), _LIVE_MESSAGES)
    max_live, queue = dynamic.max_live or usual, dynamic.queue_messages or usual
    require_room(max_live, queue)
    if max_live < (ranks := cores - dynamic.counters):
        raise BadProgram(f"max_live {max_live:,} is below the {ranks:,} ranks, so some would start with no quota.")
    if depth < 2:
        raise BadProgram("a program with dynamic handlers needs a depth of at least 2.")
    if not card.is_wafer and (size := cores * queue * (dynamic.message_bytes + dynamic.body_bytes)) > card.dram_bytes:
        raise BadProgram(f"queues of {queue:,} messages take {size:,} bytes, and DRAM has {card.dram_bytes:,}.")
    return dynamic._replace(max_live=max_live, queue_messages=queue)
