"""Events, the states of cores and the trace, in Komorebi's shapes."""

from typing import Any

import numpy as np

from mpiwse.commands import records, uploads
from mpiwse.commands.device.broadcast import MOST_BROADCASTS
from mpiwse.commands.device.server import PORTS
from mpiwse.commands.formats import Array
from mpiwse.commands.komorebi.errors import Figures, Partial
from mpiwse.commands.sources import ROLES


class Event(records.Event):
    us = records.Event.microseconds


class EngineEvent(uploads.EngineEvent):
    regs = property(lambda self: self.registers)


class HostfedResult(uploads.HostfedResult):
    regs = property(lambda self: self.registers)


def wrap(delta: Any) -> Array:
    """A difference of 32-bit clocks."""
    return np.asarray(delta, np.int64) & 0xFFFFFFFF


def describe_core(core: dict[str, Any]) -> str:
    """One of a timeout's `cores`, of `run.state()` or of `run.inspect()`."""
    return records.describe(core) if core["gave_up"] else f"core {core['core']} has given nothing up"


def with_roles(core: dict[str, Any]) -> Figures:
    """With each kernel's give-up. That of a Python kernel goes to the one that would have waited on the card."""
    whole = {key: core[key] for key in ("gave_up", "where", "port", "wanted")}
    roles = {role: core.get(role, whole if core["kernel"] == role else None) for role in ROLES}
    return Figures(core | {role: gave and Figures(gave, code=gave["gave_up"]) for role, gave in roles.items()})


def state_of(
    core: dict[str, Any], has_ended: bool, has_exited: bool, is_dynamic: bool, counts: np.void | None
) -> Figures:
    state = with_roles(core)
    gave = [state[role] for role in ROLES if state[role]]
    wanted = {each["port"]: each["wanted"] for each in gave if each["where"] == "port"}
    in_broadcast = next((each for each in gave if each["where"].startswith("broadcast")), None)
    state.update(
        {f"{role}_end": int(has_ended) for role in ROLES},
        completed=core["commands"],
        # No kernel can overwrite its core's record, and compute runs once, so its three threads cannot disagree.
        magic_ok=True,
        compute_wrong=[0, 0, 0],
        ports=[Figures(want=wanted.get(port, 0)) for port in range(PORTS)],
        broadcasts=[Figures(gave_up=in_broadcast) for _ in range(MOST_BROADCASTS)],
        dynamic=Figures(gave_up=gave[0] if gave and is_dynamic else None),
    )
    if counts is not None:
        for port, count in zip(state["ports"], counts["at_ports"].tolist(), strict=True):
            port["count"] = count
        for each, blocks, waits in zip(
            state["broadcasts"], counts["broadcast_blocks"], counts["broadcast_waits"], strict=True
        ):
            each.update(blocks=int(blocks), wait_cycles=int(waits))
        state["dynamic"].update(head=int(counts["messages_taken"]), sent=int(counts["messages_sent"]))
    # The commands that a core has left unfinished are not counted.
    if has_ended and not gave:
        state["runs"] = core["commands"] + has_exited
    return state


class Trace(Partial):
    """A command that was never issued, or was given up, has no times."""

    def __init__(self, trace: records.Trace, issued: set[int], capacity: int, mhz: float) -> None:
        self._trace, self._issued, self.capacity, self.mhz = trace, issued, capacity, mhz

    def phases(self, handle: int) -> dict[str, float] | None:
        if not self._has_times(handle):
            return None
        times = self._trace.phases(handle)
        return Figures(
            count=self._trace.command(handle).group[1],
            last_seen=times["last_taken"],
            last_done=times["last_finished"],
            leader_sent=times["completed"],
            push_after_last_done=times["completed"] - times["last_finished"],
        )

    def lead(self, earlier: int, later: int) -> float | None:
        return self._trace.lead(earlier, later) if self._has_times(earlier) and self._has_times(later) else None

    def _has_times(self, handle: int) -> bool:
        return handle in self._issued and not self._trace.command(handle).timed_out
