"""The dispatcher: slots, the job queue, graphs and streams, on the modelled clock. It runs on rank 0 alone.

It does one thing at a time. In a pass it takes the acknowledgements that are due, then the host's oldest command, gives
each graph and stream a turn, and lets the job queue issue.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from mpiwse.commands.costs import Costs
from mpiwse.commands.device.issuer import Crash, Issuer, Outcome
from mpiwse.commands.device.watch import Span
from mpiwse.commands.engines.executors import Ending, Executor, Progress, restored_executor
from mpiwse.commands.loader import Command, Loaded
from mpiwse.commands.records import Event, Missed, Traced, not_reported, traced_from_json

QUEUE_JOBS = 64
QUEUE_FULL = 9
_JOBS_A_PASS = 16
_MOST_OVERTAKES = 1024
_START_SECONDS = 1.0
_SAVED_NUMBERS = ("now", "sequence", "first_issued", "last_acknowledged", "timeouts")


@dataclass(eq=False)
class _Job:
    command: Command
    # The host's handle, or the place in the graph or stream.
    tag: int
    engine: Executor | None = None
    overtaken: int = 0

    def snapshot(self) -> tuple[Any, ...]:
        return self.command, self.tag, self.engine.number if self.engine else None, self.overtaken


class _Flight(NamedTuple):
    job: _Job
    first: int
    stop: int
    sequence: int
    issued: int
    outcome: Outcome


class News(NamedTuple):
    """What has happened since the host last asked."""

    events: list[Event]
    missed: dict[int, Missed]
    # The first timeout of each graph or stream, which may have ended without hearing of it.
    missed_by_engine: dict[int, Missed]
    progress: list[Progress]
    endings: dict[int, Ending]

    @staticmethod
    def from_json(fields: list[Any]) -> "News":
        events, missed, missed_by_engine, progress, endings = fields
        return News(
            [Event(*event) for event in events],
            {int(handle): Missed.from_json(each) for handle, each in missed.items()},
            {int(number): Missed.from_json(each) for number, each in missed_by_engine.items()},
            [Progress.from_json(each) for each in progress],
            {int(number): Ending.from_json(each) for number, each in endings.items()},
        )


class Fatal(NamedTuple):
    """The timeout of a dynamic handler, after which nothing goes on."""

    handle: int | None
    missed: Missed

    @staticmethod
    def from_json(fields: list[Any]) -> "Fatal":
        return Fatal(fields[0], Missed.from_json(fields[1]))


class Dispatcher:
    def __init__(self, issuer: Issuer, costs: Costs, loaded: Loaded, now: int, sequence: int) -> None:
        self.issuer, self.costs, self.loaded = issuer, costs, loaded
        self.now, self.sequence = now, sequence
        self._deadline = costs.of_seconds(loaded.deadline)
        self._slots: list[_Flight | None] = [None] * loaded.depth
        self._from_host: deque[_Job] = deque()
        self._queue: list[_Job] = []
        self.engines: dict[int, Executor] = {}
        self.news = News([], {}, {}, [], {})
        self.trace: deque[Traced] = deque(maxlen=loaded.trace)
        self.first_issued: int | None = None
        self.last_acknowledged = now
        self.timeouts = 0
        # The most commands in flight at once. A checkpoint does not hold it.
        self.max_busy: int | None = 0
        self.fatal: Fatal | None = None

    def submit(self, handle: int, command: Command) -> None:
        self._from_host.append(_Job(command, handle))

    def is_idle(self) -> bool:
        return not (self._from_host or self._queue or self.engines or any(self._slots))

    def run(self, limit: int, is_done: Callable[[], bool]) -> None:
        """Until `is_done`, or else until the clock reaches `limit`."""
        while not (is_done() or self.fatal):
            if self.now > limit:
                return
            if not self._pass():
                times = [flight.outcome.completed for flight in self._slots if flight]
                times += [time for engine in self.engines.values() if (time := engine.next_time()) is not None]
                if (soonest := min(times, default=limit + 1)) > limit:
                    self.now = limit
                    return
                self.now = max(soonest, self.now)

    def run_on_all(self, handler: int, label: str) -> None:
        """The start or the exit of C++ kernels, while it is idle. It takes no slot and no sequence number."""
        deadline = self.now + max(self._deadline, self.costs.of_seconds(_START_SECONDS))
        outcome = self.issuer.execute(Command(handler, 0, self.loaded.cores), (0, 0), label, self.now, deadline, [])
        if outcome.silent:
            cores = outcome.silent[0]["core"]
            raise Crash(
                label, range(cores[0], cores[-1] + 1), None, f"Not reported: {not_reported(outcome.silent[0])}."
            )
        self.now = outcome.completed

    def take_news(self) -> News:
        news, self.news = self.news, News([], {}, {}, [], {})
        return news

    def spans(self) -> list[Span]:
        """Of the kernels in flight."""
        return [flight.outcome.span for flight in self._slots if flight and flight.outcome.span]

    def snapshot(self) -> dict[str, Any]:
        """Between two passes."""
        # One that has ended may still have commands in flight.
        issuers = {each.job.engine.number: each.job.engine for each in self._slots if each and each.job.engine}
        return {name: getattr(self, name) for name in _SAVED_NUMBERS} | {
            "engines": [engine.snapshot() for engine in (self.engines | issuers).values()],
            "slots": [flight and (flight.job.snapshot(), *flight[1:]) for flight in self._slots],
            "from_host": [job.snapshot() for job in self._from_host],
            "queue": [job.snapshot() for job in self._queue],
            "news": self.news,
            "trace": list(self.trace),
            "fatal": self.fatal,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        def job(fields: list[Any]) -> _Job:
            command, tag, engine, overtaken = fields
            return _Job(Command.from_json(command), tag, engine and engines[engine], overtaken)

        for name in _SAVED_NUMBERS:
            setattr(self, name, saved[name])
        self.max_busy = None
        engines = {each["number"]: restored_executor(each, self) for each in saved["engines"]}
        self.engines = {number: engine for number, engine in engines.items() if not engine.has_ended}
        self._slots = [
            each and _Flight._make((job(each[0]), *each[1:-1], Outcome.from_json(each[-1]))) for each in saved["slots"]
        ]
        self._from_host, self._queue = deque(map(job, saved["from_host"])), list(map(job, saved["queue"]))
        self.news, self.fatal = News.from_json(saved["news"]), saved["fatal"] and Fatal.from_json(saved["fatal"])
        self.trace.extend(map(traced_from_json, saved["trace"]))

    def offer(self, command: Command, engine: Executor, place: int) -> bool:
        return self._take(_Job(command, place, engine))

    def post(self, progress: Progress) -> None:
        self.news.progress.append(progress)
        if progress.kind in ("end", "error"):
            engine = self.engines.pop(progress.engine)
            self.news.endings[progress.engine] = engine.ending()
            self._queue = [job for job in self._queue if job.engine is not engine]

    def _pass(self) -> bool:
        """Whether anything happened."""
        busy, now = False, self.now
        for slot, flight in enumerate(self._slots):
            if flight and flight.outcome.completed <= now:
                busy = True
                self._acknowledge(slot, flight)
        if self.fatal:
            return True
        if self._from_host and self._take_from_host(self._from_host[0]):
            busy = True
            self._from_host.popleft()
        for engine in list(self.engines.values()):
            busy |= engine.step()
        return (bool(self._queue) and self._issue_queued()) or busy

    def _take_from_host(self, job: _Job) -> bool:
        if job.command.first is None and len(self._queue) == QUEUE_JOBS:
            self.news.events.append(Event(job.tag, "rejected", QUEUE_FULL, None, None))
            return True
        return self._take(job)

    def _take(self, job: _Job) -> bool:
        """Issues or queues it, if that can be done now."""
        command = job.command
        if command.first is None:
            if len(self._queue) == QUEUE_JOBS:
                return False
            self._queue.append(job)
            self.now += self.costs.enqueue
            return True
        if None not in self._slots:
            return False
        is_dynamic = self.loaded.is_dynamic(command.handler)
        if command.exclusive or is_dynamic:
            stop = command.first + command.cores
            for flight in filter(None, self._slots):
                if flight.first < stop and command.first < flight.stop:
                    return False
                if is_dynamic and self.loaded.is_dynamic(flight.job.command.handler):
                    return False
            if any(queued.engine is job.engine for queued in self._queue):
                return False
        self._issue(job, command._replace(exclusive=True) if is_dynamic else command)
        return True

    def _issue_queued(self) -> bool:
        passed: list[_Job] = []
        issued = False
        for job in self._queue[:_JOBS_A_PASS]:
            if None not in self._slots or any(earlier.overtaken >= _MOST_OVERTAKES for earlier in passed):
                break
            if (first := self._lowest_room(job.command.cores)) is None:
                passed.append(job)
                continue
            for earlier in passed:
                earlier.overtaken += 1
            self._queue.remove(job)
            self._issue(job, job.command._replace(first=first))
            issued = True
        return issued

    def _lowest_room(self, count: int) -> int | None:
        first = 0
        for start, stop in sorted((flight.first, flight.stop) for flight in self._slots if flight):
            if start - first >= count:
                break
            first = max(first, stop)
        return first if first + count <= self.loaded.cores else None

    def _issue(self, job: _Job, command: Command) -> None:
        assert command.first is not None
        issued, own = self.now, command.deadline_microseconds
        self.now, self.sequence = issued + self.costs.issue, self.sequence + 1
        if self.first_issued is None:
            self.first_issued = issued
        deadline = issued + (self.costs.of_microseconds(own) if own else self._deadline)
        slot = self._slots.index(None)
        if self.max_busy is not None:
            self.max_busy = max(self.max_busy, slot + 1)
        outcome = self.issuer.execute(
            command, (self.sequence, slot), self._label(job), self.now, deadline, self.spans()
        )
        flight = _Flight(job, command.first, command.first + command.cores, self.sequence, issued, outcome)
        self._slots[slot] = flight

    def _label(self, job: _Job) -> str:
        name = self.loaded.name_of(job.command.handler)
        return f"{name!r} ({job.engine.name_of(job.tag) if job.engine else f'command {job.tag}'})"

    def _acknowledge(self, slot: int, flight: _Flight) -> None:
        job, outcome, costs = flight.job, flight.outcome, self.costs
        self._slots[slot] = None
        self.now = self.last_acknowledged = self.now + costs.acknowledge
        name, group = self.loaded.name_of(job.command.handler), (flight.first, flight.stop - flight.first)
        handle, result = None if job.engine else job.tag, outcome.result if job.command.result else None
        missed = None
        if outcome.silent:
            missed = Missed(
                name, slot, flight.sequence, group, self.loaded.is_dynamic(job.command.handler), *outcome.silent
            )
            self.timeouts += 1
            if missed.is_dynamic:
                self.fatal = Fatal(handle, missed)
        if self.loaded.trace:
            times = map(costs.microseconds, (flight.issued, *outcome[:4], self.now))
            self.trace.append(Traced._make((flight.sequence, handle, name, slot, group, *times, bool(missed))))
        ticks = costs.ticks(self.now - flight.issued)
        if job.engine:
            job.engine.hear(job.tag, missed or result)
            if missed:
                self.news.missed_by_engine.setdefault(job.engine.number, missed)
        elif missed:
            self.news.missed[job.tag] = missed
            self.news.events.append(Event(job.tag, "timeout", slot, ticks, None))
        else:
            self.news.events.append(Event(job.tag, "done", flight.first, ticks if result is None else None, result))
