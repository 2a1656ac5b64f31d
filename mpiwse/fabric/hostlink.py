"""Lets a host script, which runs on rank 0 alone, call objects that have a part on every rank."""

from collections.abc import Callable
from functools import cache
from typing import Any

from mpiwse.fabric.world import World, current_world


class HostLink:
    """Rank 0 calls `open`, `call`, `close` and at last `release`. Every other rank calls `serve`."""

    def __init__(self, world: World) -> None:
        self.world = world
        self._parts: dict[int, Any] = {}
        self._opened = 0
        self._released = False

    def open(self, factory: Callable[..., Any], *arguments: Any) -> int:
        """Runs `factory(world, *arguments)` on every rank, and gives a handle for what it made."""
        self._opened += 1
        self._order(self._opened, factory, arguments, {})
        return self._opened

    def call(self, handle: int, method: str, *arguments: Any, **only_here: Any) -> Any:
        """Runs a method on every rank, and gives rank 0's result. The keywords go to rank 0 alone."""
        return self._order(handle, method, arguments, only_here)

    def close(self, handle: int) -> None:
        if not self._released:
            self._order(handle, None, (), {})

    def release(self) -> None:
        """Lets `serve` return."""
        if not self._released:
            self._released = True
            self.world.from_first(None)

    def serve(self) -> None:
        while (order := self.world.from_first(None)) is not None:
            try:
                self._obey(*order, {})
            except Exception as error:
                # Rank 0 has this error too, and its script may catch it.
                if not getattr(error, "on_all_ranks", False):
                    raise

    def _order(self, handle: int, action: Any, arguments: tuple[Any, ...], only_here: dict[str, Any]) -> Any:
        with self.world.ending_all_on_failure():
            self.world.from_first((handle, action, arguments))
            return self._obey(handle, action, arguments, only_here)

    def _obey(self, handle: int, action: Any, arguments: tuple[Any, ...], only_here: dict[str, Any]) -> Any:
        if isinstance(action, str):
            return getattr(self._parts[handle], action)(*arguments, **only_here)
        if action is None:
            self._parts.pop(handle, None)
        else:
            self._parts[handle] = action(self.world, *arguments)
        return None


@cache
def current_link() -> HostLink:
    return HostLink(current_world())
