"""Says how a long call is getting on."""

import time
from collections.abc import Callable

from mpiwse.common.units import counted
from mpiwse.runtime.progress import Throttle


class CallProgress:
    def __init__(self, say: Callable[[str], None] | None = None, activity: str = "") -> None:
        self._say, self._activity, self._wavelets = say, activity, -1.0
        self._lines, self._said_at = Throttle(time.monotonic()), 0.0

    def update(self, cycle: float, active: float, wavelets: float) -> None:
        """The cycle since the last launch, the PEs that the last round visited, and all wavelets sent so far."""
        now = time.monotonic()
        if self._wavelets < 0:
            self._wavelets, self._said_at = wavelets, now
        elif self._say and self._lines.is_due(now):
            rate = (wavelets - self._wavelets) / (now - self._said_at)
            pes = counted(int(active), "PE")
            self._say(f"{self._activity}: cycle {cycle:,.0f}, {pes} active, {rate:,.0f} wavelets a second.")
            self._wavelets, self._said_at = wavelets, now
