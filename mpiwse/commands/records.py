"""What a run tells its host: events, the state of cores, hazards and the trace."""

from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from mpiwse.commands.errors import BadCall, CommandTimeout, MessagesGaveUp
from mpiwse.commands.formats import Array
from mpiwse.commands.sources import ROLES

TICKS_PER_MICROSECOND = 50
CAUSES = (None, "deadline", "limit", "bad_item", "bad_broadcast", "bad_dest", "stop")
# Where a core gave up: which of the card's three kernels that is, and whether it only waited for another core.
PLACES = {
    "stall": ("writer", False),
    "compute": ("compute", False),
    "data": ("reader", False),
    "coutput": ("writer", False),
    "emit": ("writer", False),
    "message": ("compute", False),
    "broadcastbegin": ("reader", False),
    "complete": ("writer", False),
    "next": ("reader", True),
    "port": ("reader", True),
    "broadcastvalid": ("reader", True),
    "broadcastdone": ("reader", True),
    "cinput": ("compute", False),
    "broadcastfree": ("reader", False),
    "running": ("compute", False),
}
_PLACE_NAMES = tuple(PLACES)
# A `cause` of 0 means that the core has not given up, and a `port` of -1 that none was concerned.
CORE_STATE = np.dtype(
    [("commands", "<i8"), ("core", "<i4"), ("wanted", "<i4"), ("cause", "u1"), ("place", "u1"), ("port", "i1")],
    align=True,
)
# With C++ kernels, each of the three has its own give-up, and `role` is the one that explains the core's.
_KERNEL_STATE = np.dtype(
    [
        *[("cause", "S16"), ("place", "S16"), ("port", "<i4"), ("wanted", "<i4")],
        *[("calls", "<u4", 6), ("line", "S80"), ("text", "S200")],
    ]
)
COUNTS = np.dtype(
    [
        *[("broadcast_blocks", "<i8", 2), ("broadcast_waits", "<i8", 2)],
        *[("messages_sent", "<i8"), ("messages_taken", "<i8"), ("at_ports", "<i8", 8)],
    ]
)
_OF_CPP = [("role", "u1"), ("kernels", _KERNEL_STATE, 3), ("counts", COUNTS)]
CPP_CORE_STATE = np.dtype([*((name, CORE_STATE[name]) for name in CORE_STATE.names or ()), *_OF_CPP], align=True)
# Where each waits once it has finished a command.
_IDLE_PLACES = {"reader": "next", "compute": "ctoken", "writer": "cdone"}
_NAMED_CORES = 12


class Event(NamedTuple):
    handle: int
    # "done", "timeout" or "rejected", for which `auxiliary` is the first core, the slot or the reason.
    kind: str
    auxiliary: int
    # From issue to acknowledgement, at 50 MHz. The card sends a result word in its place.
    ticks: int | None
    result: int | None

    @property
    def microseconds(self) -> float | None:
        return None if self.ticks is None else self.ticks / TICKS_PER_MICROSECOND


class Hazard(NamedTuple):
    # "pages", "exclusive", "port" or "registers"; or for C++ kernels "barrier", "alignment" or "overrun".
    kind: str
    text: str


class CoreStates(Sequence[dict[str, Any]]):
    """A dict for each core, made on demand, since a wafer has 745,500."""

    def __init__(self, records: Array) -> None:
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, index: int | slice) -> dict[str, Any] | list[dict[str, Any]]:
        if isinstance(index, slice):
            return list(CoreStates(self._records[index]))
        commands, core, wanted, cause, place, port, *of_cpp = self._records[index].tolist()
        where = _PLACE_NAMES[place] if cause else None
        state = {
            "core": core,
            "commands": commands,
            "gave_up": CAUSES[cause],
            "kernel": where and PLACES[where][0],
            "where": where,
            "port": port if cause and port >= 0 else None,
            "wanted": wanted if cause and port >= 0 else None,
        }
        if of_cpp:
            state |= dict(zip(ROLES, map(_kernel_state, of_cpp[1]), strict=True))
            state["kernel"] = ROLES[of_cpp[0]] if state[ROLES[of_cpp[0]]] else state["kernel"]
        return state

    def counts(self, index: int) -> np.void | None:
        """The COUNTS of a core with C++ kernels."""
        return self._records["counts"][index] if self._records.dtype == CPP_CORE_STATE else None

    def __repr__(self) -> str:
        return repr(self[:_NAMED_CORES])[:-1] + (", ...]" if len(self) > _NAMED_CORES else "]")


def _kernel_state(record: np.void) -> dict[str, Any] | None:
    if not record["cause"]:
        return None
    cause, place, line, text = (record[name].decode(errors="replace") for name in ("cause", "place", "line", "text"))
    port, wanted = (int(record["port"]), int(record["wanted"])) if record["port"] >= 0 else (None, None)
    return {"gave_up": cause, "where": place, "port": port, "wanted": wanted, "line": line or None, "why": text or None}


def place_code(place: str) -> int:
    return _PLACE_NAMES.index(place)


def states_from_json(rows: list[list[int]]) -> Array:
    return np.array([tuple(row) for row in rows], CORE_STATE)


class Missed(NamedTuple):
    """A command that missed its deadline."""

    name: str
    slot: int
    sequence: int
    group: tuple[int, int]
    is_dynamic: bool
    cores: Array
    notes: list[str]

    @staticmethod
    def from_json(fields: list[Any]) -> "Missed":
        name, slot, sequence, group, is_dynamic, cores, notes = fields
        return Missed(name, slot, sequence, tuple(group), is_dynamic, states_from_json(cores), notes)

    def error(self, handle: int | None) -> CommandTimeout:
        text = (
            f"command {handle or repr(self.name)} timed out: slot {self.slot}, sequence {self.sequence}, group first "
            f"{self.group[0]} count {self.group[1]}; not reported: {not_reported(self.cores)}. "
            f"Its handler is {self.name!r}." + "".join(f" {note}" for note in self.notes)
        )
        kind = MessagesGaveUp if self.is_dynamic else CommandTimeout
        return kind(text, handle, self.slot, self.sequence, self.group, CoreStates(self.cores))


def not_reported(records: Array) -> str:
    """Those that held the others up come first."""
    only_waited = np.array([waits for _, waits in PLACES.values()])[records["place"]]
    named = CoreStates(records[np.argsort(only_waited, kind="stable")[:_NAMED_CORES]])
    more = f"; and {len(records) - len(named):,} more" if len(records) > len(named) else ""
    return "; ".join(map(describe, named)) + more


def describe(core: dict[str, Any]) -> str:
    if not any(map(core.get, ROLES)):
        return f"core {core['core']} {core['kernel']} {_give_up(core)}"
    kernels = (f"{role} {_give_up(core[role]) if core[role] else f'waits in {_IDLE_PLACES[role]}'}" for role in ROLES)
    return f"core {core['core']} {', '.join(kernels)}"


def _give_up(it: dict[str, Any]) -> str:
    port = f" {it['port']}, wanting {it['wanted']}" if it["where"] == "port" and it["port"] is not None else ""
    line, why = f" at {it['line']}" if it.get("line") else "", f" ({it['why']})" if it.get("why") else ""
    if it["where"] == "running":
        return f"was still running{line}"
    return f"gave up ({it['gave_up']}) in {it['where']}{port}{line}{why}"


class Traced(NamedTuple):
    """One command. Times are modelled microseconds since the session began."""

    sequence: int
    # None for a command of a graph or a stream.
    handle: int | None
    handler: str
    slot: int
    group: tuple[int, int]
    issued: float
    first_taken: float
    last_taken: float
    last_finished: float
    completed: float
    acknowledged: float
    timed_out: bool


def traced_from_json(fields: list[Any]) -> Traced:
    return Traced._make((*fields[:4], tuple(fields[4]), *fields[5:]))


class Trace:
    """The latest commands, as many as `load(trace=...)` asked for, in the order of their issue."""

    def __init__(self, commands: list[Traced]) -> None:
        self.commands = sorted(commands, key=lambda command: command.sequence)
        self._by_handle = {command.handle: command for command in commands}

    def __len__(self) -> int:
        return len(self.commands)

    def command(self, handle: int) -> Traced:
        if handle is None or handle not in self._by_handle:
            raise BadCall(f"command {handle} is not among the {len(self):,} traced. Load with a larger trace=.")
        return self._by_handle[handle]

    def phases(self, handle: int) -> dict[str, float]:
        """Microseconds after the first core took the command."""
        command = self.command(handle)
        names = ("last_taken", "last_finished", "completed")
        return {name: getattr(command, name) - command.first_taken for name in names}

    def lead(self, earlier: int, later: int) -> float:
        """How long before `earlier` completed a core took `later`. Above 0, the two overlapped."""
        return self.command(earlier).completed - self.command(later).first_taken
