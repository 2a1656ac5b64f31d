"""The commands that the host has submitted to a run, by handle, until a wait takes their events."""

from collections.abc import Iterable
from typing import Any

from mpiwse.commands.device.dispatcher import QUEUE_JOBS
from mpiwse.commands.errors import BadCall, CommandRejected, KomorebiError
from mpiwse.commands.loader import Command
from mpiwse.commands.records import Event, Missed
from mpiwse.commands.words import whole


class Submissions:
    def __init__(self, last_handle: int) -> None:
        self.last_handle = last_handle
        self.unsent: list[Command] = []
        self.pending: set[int] = set()
        self.events: dict[int, Event] = {}
        # Those whose failure the script has seen through `event`, or that were in a wait which raised one.
        self.told: set[int] = set()
        self._missed: dict[int, Missed] = {}

    def add(self, commands: list[Command]) -> range:
        handles = range(self.last_handle + 1, self.last_handle + 1 + len(commands))
        self.last_handle += len(commands)
        self.unsent += commands
        self.pending.update(handles)
        return handles

    def hear(self, events: list[Event], missed: dict[int, Missed]) -> None:
        for event in events:
            self.events[event.handle] = event
            self.pending.discard(event.handle)
        self._missed |= missed

    def known(self, handles: Any) -> list[int]:
        asked = [whole(h, "a handle", 0, 2**63) for h in (handles if isinstance(handles, Iterable) else [handles])]
        for handle in asked:
            if handle not in self.pending and handle not in self.events:
                raise BadCall(f"handle {handle} was never given out, or has been waited for already.")
        return asked

    def failed(self, handles: Iterable[int]) -> list[int]:
        return [handle for handle in handles if handle in self.events and self.events[handle].kind != "done"]

    def claim(self, handle: int) -> Event:
        """Forgets it, and raises its error if it has one."""
        error = None if self.events[handle].kind == "done" else self._error(handle)
        event, _ = self.events.pop(handle), self._missed.pop(handle, None)
        if error:
            raise error
        return event

    def untold_failure(self) -> KomorebiError | None:
        return next(map(self._error, self.failed(sorted(self.events.keys() - self.told))), None)

    def _error(self, handle: int) -> KomorebiError:
        if handle in self._missed:
            return self._missed[handle].error(handle)
        return CommandRejected(handle, self.events[handle].auxiliary, f"the job queue holds {QUEUE_JOBS} already")
