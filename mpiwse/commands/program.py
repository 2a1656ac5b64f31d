"""What the cores hold: kernels by handler, buffers and options. Making one opens nothing."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mpiwse.commands.errors import BadCall, BadProgram, unknown_choice
from mpiwse.commands.formats import FORMATS, format_name
from mpiwse.commands.sources import find_sources, is_cpp
from mpiwse.commands.words import several, whole
from mpiwse.common.errors import unknown
from mpiwse.common.text import read_text

F = TypeVar("F", bound=Callable[..., Any])
NOP = 0
LAST_HANDLER = 239
WORDS = 10
MOST_DEPTH = 64
LAST_BUFFER = 28
_MOST_DYNAMIC = 4
MOST_COUNTERS = 4
# Significant bits that a matrix product keeps of its left and its right operand.
FIDELITIES = {"LoFi": (7, 5), "HiFi2": (7, 10), "HiFi3": (11, 10), "HiFi4": (11, 10)}
_COMPUTE_DEFAULTS = {"math_fidelity": "HiFi4", "fp32_dest_acc_en": False}
# Of these the last three change nothing here.
_FOR_CPP = ("unpack_to_dest_mode", "dst_full_sync_en", "math_approx_mode", "bfp8_pack_precise", "enable_trisc2_rvv")
_UNPACK_MODES = ("Default", "UnpackToDestFp32")


def _within(value: Any, what: str, least: int, most: int = 2**31) -> int:
    try:
        return whole(value, what, least, most)
    except BadCall as error:
        raise BadProgram(str(error)) from None


@dataclass(frozen=True)
class Buffer:
    """A circular buffer in every core's L1."""

    index: int
    format: str
    page_bytes: int
    pages: int

    def __post_init__(self) -> None:
        for name, least, most in (("index", 0, LAST_BUFFER), ("page_bytes", 1, 2**31), ("pages", 1, 2**31)):
            object.__setattr__(self, name, _within(getattr(self, name), f"a buffer's {name}", least, most))
        object.__setattr__(self, "format", format_name(self.format))
        if self.page_bytes % FORMATS[self.format].itemsize:
            raise BadProgram(f"buffer {self.index}: {self.page_bytes} bytes are no whole number of {self.format}.")


class Handler(int):
    """A handler's number, with its `name` and `program`."""

    name: str
    program: "Program"


class Kernel(NamedTuple):
    name: str
    function: Callable[..., Any]
    # How many argument words it needs, and how many it can take.
    least_words: int
    most_words: int


class Dynamic(NamedTuple):
    handlers: tuple[int, ...]
    message_bytes: int
    # None stands for the machine's default.
    max_live: int | None
    queue_messages: int | None
    bins: int
    idle_cycles: int
    counters: int
    body_bytes: int

    @property
    def packet_messages(self) -> int:
        return 4 if self.body_bytes else 32

    @property
    def words(self) -> int:
        """Those that the runtime leaves to the program."""
        return self.message_bytes // 4 - 1 - bool(self.body_bytes)

    @property
    def l1_bytes(self) -> int:
        """Two incoming packets, and the bins."""
        return 2 * self.packet_messages * (self.message_bytes + self.body_bytes) + self.bins * 32 * self.message_bytes


class Program:
    def __init__(
        self,
        name: str,
        kernels: Mapping[str, Any] | str | PathLike[str] | None = None,
        buffers: Iterable[Buffer] = (),
        args: Callable[[int], Any] | None = None,
        compile_args: Mapping[str, Any] | None = None,
        compute: Mapping[str, Any] | None = None,
        defines: Mapping[str, Any] | None = None,
        depth: int = 4,
        handlers: Mapping[str, int] | str | PathLike[str] | None = None,
    ) -> None:
        if args is not None and not callable(args):
            raise BadProgram(f"args is a function from a core's number to its words, not {args!r:.60}.")
        self.name, self.args = str(name), args
        self.compile_args, self.defines = dict(compile_args or {}), dict(defines or {})
        # The C++ files by role, if the kernels are not Python's.
        self.sources = find_sources(kernels) if kernels and is_cpp(kernels) else {}
        self.compute = _compute_options(compute or {}, _FOR_CPP if self.sources else ())
        self.depth = _within(depth, "depth", 1, MOST_DEPTH)
        self.buffers = list(several(buffers, "buffers is a list of km.Buffer"))
        if not all(isinstance(buffer, Buffer) for buffer in self.buffers):
            raise BadProgram(f"buffers is a list of km.Buffer, not {buffers!r:.60}.")
        if len({buffer.index for buffer in self.buffers}) < len(self.buffers):
            raise BadProgram(f"two buffers have the same index: {sorted(buffer.index for buffer in self.buffers)}.")
        self.handlers: dict[str, int] = {}
        self._kernels: dict[int, Kernel] = {}
        self._dynamic: Dynamic | None = None
        declared = _read_header(Path(handlers)) if isinstance(handlers, str | PathLike) else handlers or {}
        if not isinstance(declared, Mapping):
            raise BadProgram(f"handlers is a dict of numbers by name, or a header's path, not {handlers!r:.60}.")
        for handler, number in declared.items():
            self._declare(handler, number)
        if self.sources or kernels is None:
            return
        if not (isinstance(kernels, Mapping) and all(map(callable, kernels.values()))):
            raise BadProgram(
                "kernels are Python functions, as in {'name': function} or under @program.kernel, or else a folder "
                "of C++ files, or a dict of their paths."
            )
        for handler, function in kernels.items():
            self.kernel(handler)(function)

    def kernel(self, name: str) -> Callable[[F], F]:
        """Decorates `function(cores, *words)`. A handler that `handlers=` did not number gets the lowest free one."""
        if not isinstance(name, str):
            raise BadProgram('a kernel needs the name of its handler, as in @program.kernel("bump").')
        if self.sources:
            raise BadProgram(f"program {self.name!r} has C++ kernels, and cannot have Python's too.")

        def add(function: F) -> F:
            words = _words_of(name, function)
            if name not in self.handlers:
                self._declare(name, min(set(range(1, LAST_HANDLER + 2)) - set(self.handlers.values())))
            if self.handlers[name] in self._kernels:
                raise BadProgram(f"handler {name!r} has a kernel already.")
            self._kernels[self.handlers[name]] = Kernel(name, function, *words)
            return function

        return add

    def handler(self, name: str) -> Handler:
        if name not in self.handlers:
            raise unknown_choice("handler", name, self.handlers)
        handler = Handler(self.handlers[name])
        handler.name, handler.program = name, self
        return handler

    def dynamic(
        self,
        *handlers: str | int,
        message_bytes: int = 64,
        max_live: int | None = None,
        queue_messages: int | None = None,
        bins: int = 16,
        idle_cycles: int = 20000,
        counters: int = 2,
        body_bytes: int = 0,
    ) -> "Program":
        """Lets these handlers route messages."""
        if self._dynamic:
            raise BadProgram("name all of a program's dynamic handlers in one call, since they share their queues.")
        _within(len(handlers), "the number of dynamic handlers", 1, _MOST_DYNAMIC)
        if message_bytes not in (64, 128, 192, 256):
            raise BadProgram(f"message_bytes must be 64, 128, 192 or 256, not {message_bytes!r:.60}.")
        if _within(body_bytes, "body_bytes", 0, 4096) % 64:
            raise BadProgram(f"body_bytes must be a multiple of 64, not {body_bytes}.")
        if queue_messages is not None and _within(queue_messages, "queue_messages", 1).bit_count() != 1:
            raise BadProgram(f"queue_messages must be a power of two, not {queue_messages:,}.")
        if max_live is not None:
            max_live = _within(max_live, "max_live", 1)
            if queue_messages is not None:
                require_room(max_live, queue_messages)
        for name in handlers:
            if isinstance(name, str) and name not in self.handlers:
                if self.sources:
                    raise unknown_choice("handler", name, self.handlers)
                self._declare(name, min(set(range(1, LAST_HANDLER + 2)) - set(self.handlers.values())))
        self._dynamic = Dynamic(
            tuple(
                self.handlers[h] if isinstance(h, str) else _within(h, "a handler", 1, LAST_HANDLER) for h in handlers
            ),
            int(message_bytes),
            max_live,
            queue_messages and int(queue_messages),
            _within(bins, "bins", 1, 1024),
            _within(idle_cycles, "idle_cycles", 0),
            _within(counters, "counters", 1, MOST_COUNTERS),
            int(body_bytes),
        )
        return self

    def _declare(self, name: str, number: Any) -> None:
        number = _within(number, f"the number of handler {name!r}", 1, LAST_HANDLER)
        for other, taken in self.handlers.items():
            if taken == number:
                raise BadProgram(f"handlers {other!r} and {name!r} both have the number {number}.")
        self.handlers[name] = number


def require_room(max_live: int, queue_messages: int) -> None:
    if max_live > queue_messages:
        raise BadProgram(
            f"max_live {max_live:,} is above queue_messages {queue_messages:,}: one core's queue could overflow."
        )


def unpacks_whole(compute: Mapping[str, Any], buffer: int) -> bool:
    """Whether `copy_tile` keeps all bits of a float32, rather than the 11 of the matrix unit."""
    mode = compute.get("unpack_to_dest_mode")
    return (mode.get(buffer) if isinstance(mode, Mapping) else mode) == _UNPACK_MODES[1]


def _compute_options(given: Mapping[str, Any], more: tuple[str, ...]) -> dict[str, Any]:
    options, known = _COMPUTE_DEFAULTS | dict(given), (*_COMPUTE_DEFAULTS, *more)
    for name in given:
        if name not in known:
            raise BadProgram(f"{unknown('compute option', str(name), known)} No other is emulated.")
    modes = options.get("unpack_to_dest_mode", {})
    for mode in modes.values() if isinstance(modes, Mapping) else [modes]:
        if mode not in _UNPACK_MODES:
            raise BadProgram(str(unknown("unpack_to_dest_mode", str(mode), _UNPACK_MODES)))
    if options["math_fidelity"] not in FIDELITIES:
        raise BadProgram(str(unknown("math_fidelity", str(options["math_fidelity"]), FIDELITIES)))
    return options


def _words_of(name: str, function: Callable[..., Any]) -> tuple[int, int]:
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise BadProgram(f"kernel {name!r} must be a plain function, without yield or async.")
    signature, counts = inspect.signature(function), []
    for count in range(WORDS + 1):
        try:
            signature.bind(None, *range(count))
            counts.append(count)
        except TypeError:
            continue
    if not counts:
        raise BadProgram(f"kernel {name!r} must take the cores and then up to {WORDS} words, not {signature}.")
    return counts[0], counts[-1]


def _read_header(path: Path) -> dict[str, int]:
    """`kHandlerBigStep = 3` is "big_step"."""
    text, found = re.sub(r"//[^\n]*|/\*.*?(?:\*/|\Z)", " ", read_text(path), flags=re.DOTALL), {}
    for name, value in re.findall(r"\bkHandler([A-Z]\w*)\s*=(?!=)\s*([^;,}]*)", text):
        number = re.fullmatch(r"(0[xX][0-9a-fA-F]{1,8}|[1-9]\d{0,9}|0)[uU]?", value.strip())
        if not number:
            raise BadProgram(f"{path}: kHandler{name} must be a plain number, not {value.strip()!r:.60}.")
        found[re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()] = int(number[1], 0)
    if not found:
        raise BadProgram(f"{path}: has no line such as `constexpr uint32_t kHandlerMap = 1;`.")
    return found
