"""The failures of a command program, under Komorebi's names."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any

from mpiwse.common.errors import Error, InputError, unknown

NO_NODE = 0xFFFF
_REJECTIONS = {1: "handler", 2: "flags", 3: "group", 4: "exited", 5: "streams", 6: "graphs", 7: "kept", 9: "queue"}


class Reason(IntEnum):
    """Why a graph or a stream is refused, or ends early."""

    HEADER = 1
    OPCODE = 2
    JUMP = 3
    REGISTER = 4
    TEMPLATE = 5
    STEPS = 6
    MOD = 7
    DEADLINE = 8
    COUNT = 9
    CANCELLED = 10
    GROUP = 11
    NODE = 12
    EDGES = 13
    RUNS = 14
    KEPT = 15


class KomorebiError(Error):
    """Base of the failures of a command program."""


class BadCall(KomorebiError, InputError, ValueError):
    """An argument that is refused before anything runs."""


class ProgramError(KomorebiError, InputError):
    """A program that cannot be made or loaded."""


class BadProgram(ProgramError, BadCall):
    """So that either `except ProgramError` or `except ValueError` takes it."""


class L1BudgetError(ProgramError):
    """`table` lists what a core would have to hold, as (what, bytes)."""

    def __init__(self, table: list[tuple[str, int]], room: int) -> None:
        rows = "".join(f"\n  {size:>11,}  {what}" for what, size in table)
        needed = sum(size for _, size in table)
        super().__init__(f"a core's L1 has {room:,} bytes for buffers and tensors, and these take {needed:,}:{rows}")
        self.table = table


class StartError(KomorebiError, InputError):
    """A load while another run holds the grid."""


class KernelFailed(KomorebiError):
    """A kernel raised an exception, or faulted. `cores` are those whose lanes it was running, or the one core."""

    def __init__(self, text: str, cores: Sequence[int], traceback: str) -> None:
        super().__init__(f"{text}\n{traceback.rstrip()}")
        self.cores, self.traceback = cores, traceback


class WaitTimeout(KomorebiError):
    """The host's wait ran out on the modelled clock. The commands in `pending` go on."""

    def __init__(self, pending: list[int], seconds: float) -> None:
        listed = ", ".join(map(str, pending[:8])) + (", ..." if len(pending) > 8 else "")
        super().__init__(f"after {seconds:g} s of modelled time, these commands are still pending: {listed}.")
        self.pending = pending


class CommandTimeout(KomorebiError):
    """`cores` has an entry for each core that did not report, as `Run.state` does."""

    def __init__(
        self,
        text: str,
        handle: int | None,
        slot: int,
        sequence: int,
        group: tuple[int, int],
        cores: Sequence[dict[str, Any]],
    ) -> None:
        super().__init__(text)
        self.handle, self.slot, self.sequence, self.group, self.cores = handle, slot, sequence, group, cores

    @property
    def given_up(self) -> bool:
        """Whether only this command was lost, and the run goes on."""
        return not isinstance(self, MessagesGaveUp)


class MessagesGaveUp(CommandTimeout):
    """The timeout of a dynamic handler, which ends the run."""


class CommandRejected(KomorebiError):
    def __init__(self, handle: int | None, reason: int, why: str) -> None:
        self.handle, self.reason, self.reason_name = handle, reason, _REJECTIONS[reason]
        what = "the request" if handle is None else f"command {handle}"
        super().__init__(f"{what} was rejected, reason {reason} ({self.reason_name}): {why}.")


class EngineRejected(CommandRejected):
    """A graph or a stream that the dispatcher has no room for, or does not keep."""


class EngineError(KomorebiError):
    """A graph's `node`, or a stream's `pc`, is None where the error has no place."""

    def __init__(self, reason: Reason, why: str, node: int | None = None, pc: int | None = None) -> None:
        self.reason, self.reason_name, self.node, self.pc = int(reason), reason.name.lower(), node, pc
        place = f" at node {node}" if node is not None else f" at micro-op {pc}" if pc is not None else ""
        super().__init__(f"error {self.reason} ({self.reason_name}){place}: {why}")


class BadEngine(EngineError, InputError, ValueError):
    """A fault that is found while a graph or a stream is built or uploaded."""


class EngineTimeout(KomorebiError):
    """The host's wait ran out on the modelled clock. The graph or stream goes on."""


class HazardWarning(UserWarning):
    """Something that the card would get wrong without a word, or only on some runs."""


def unknown_choice(kind: str, name: object, known: Iterable[str]) -> BadCall:
    return BadCall(str(unknown(kind, str(name), known)))
