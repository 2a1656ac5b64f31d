"""What rank 0 hands to the ranks that hold a command's cores, and what it gets back."""

from typing import NamedTuple

from mpiwse.commands.costs import Costs
from mpiwse.commands.device.nops import Credit
from mpiwse.commands.device.tiles import Move
from mpiwse.commands.device.watch import Found, Moment, earliest
from mpiwse.commands.formats import Array
from mpiwse.commands.loader import Command

# Topics of letters to rank 0: the first rank's `Report` for all, and each rank's own part of a failure or a timeout.
REPORT, DETAILS = "report", "details"


class Failure(NamedTuple):
    """A traceback of all the rank's cores, or the fault of one core's C++ kernel, with the calls that led to it."""

    text: str
    core: int | None = None
    role: str = ""
    calls: Array | None = None


class Report(NamedTuple):
    """Of some of a command's cores. Times are cycles."""

    first_taken: int
    last_taken: int
    last_finished: int
    # When the dispatcher could know that.
    completed: int
    # The range of their times in the `Timeline` afterwards.
    first_free: int
    last_free: int
    result: int
    read_bytes: int
    written_bytes: int
    has_failed: bool
    found: Found

    def merged(self, later: "Report") -> "Report":
        return Report(
            min(self.first_taken, later.first_taken),
            max(self.last_taken, later.last_taken),
            max(self.last_finished, later.last_finished),
            max(self.completed, later.completed),
            min(self.first_free, later.first_free),
            max(self.last_free, later.last_free),
            self.result,
            self.read_bytes + later.read_bytes,
            self.written_bytes + later.written_bytes,
            self.has_failed or later.has_failed,
            earliest(self.found, later.found),
        )


class Task(NamedTuple):
    command: Command
    # Its sequence number and its slot. The start and the exit of C++ kernels have the number 0.
    ticket: tuple[int, int]
    # The cores that have lanes.
    group: range
    issued: int
    deadline: int
    dram_free: int
    moment: Moment
    # The core that is lent for this command, and the NOPs that the group's ranks have yet to hear of.
    move: Move | None
    credits: list[Credit]

    def completion(self, report: Report, costs: Costs) -> tuple[int, int]:
        """When it completes, and when DRAM, which serves the commands in the order of their issue, is free again."""
        if not (report.read_bytes or report.written_bytes):
            return report.completed, self.dram_free
        busy = costs.of_all_dram(report.read_bytes, report.written_bytes)
        served = max(self.dram_free, self.issued) + busy
        return max(report.completed, served, report.first_taken + busy), min(served, self.deadline)
