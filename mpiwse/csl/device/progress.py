"""Says how a long call is getting on. Lines come ever less often, so that a day's run leaves a few hundred."""

import time
from collections.abc import Callable

from mpiwse.common.units import counted

_FIRST_LINE_SECONDS, _LONGEST_GAP_SECONDS = 3.0, 300.0


class Progress:
    def __init__(self, say: Callable[[str], None] | None = None, activity: str = "") -> None:
        self._say, self._activity, self._wavelets = say, activity, -1.0
        self._started = self._said_at = time.monotonic()
        self._due = self._started + _FIRST_LINE_SECONDS

    def update(self, cycle: float, active: float, wavelets: float) -> None:
        """The cycle since the last launch, the PEs that the last round visited, and all wavelets sent so far."""
        now = time.monotonic()
        if self._wavelets < 0:
            self._wavelets, self._said_at = wavelets, now
        elif self._say and now >= self._due:
            rate = (wavelets - self._wavelets) / (now - self._said_at)
            pes = counted(int(active), "PE")
            self._say(f"{self._activity}: cycle {cycle:,.0f}, {pes} active, {rate:,.0f} wavelets a second.")
            self._wavelets, self._said_at = wavelets, now
            self._due = now + min(max((now - self._started) / 2, _FIRST_LINE_SECONDS), _LONGEST_GAP_SECONDS)
