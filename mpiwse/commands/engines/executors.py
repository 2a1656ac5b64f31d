"""Runs graphs and streams. Whether the host or the dispatcher does so changes only how late a completion is heard."""

from collections import deque
from typing import Any, NamedTuple, Protocol

from mpiwse.commands.costs import Costs
from mpiwse.commands.engines.images import GraphImage, Image, StreamImage
from mpiwse.commands.engines.microops import Code, Fault, Template, compute
from mpiwse.commands.errors import Reason
from mpiwse.commands.loader import Command, Loaded
from mpiwse.commands.records import Missed
from mpiwse.commands.words import MASK

_OPS_A_TURN = 64


class Issued(NamedTuple):
    """A command of a graph or a stream. `node` is a stream's program counter, and `first` None for a queued one."""

    node: int
    run: int
    handler: int
    first: int | None
    count: int  # type: ignore[assignment]
    args: tuple[int, ...]
    exclusive: bool


def _issued_from_json(commands: list[list[Any]]) -> list[Issued]:
    return [Issued._make((*fields, tuple(args), exclusive)) for *fields, args, exclusive in commands]


def _missed_if_any(value: Any) -> Any:
    return Missed.from_json(value) if isinstance(value, list) else value


class Progress(NamedTuple):
    """Of kind "event", "round", "end" or "error"."""

    engine: int
    kind: str
    value: int | None = None
    reason: Reason | None = None
    place: int | None = None
    why: str | Missed = ""

    @staticmethod
    def from_json(fields: list[Any]) -> "Progress":
        engine, kind, value, reason, place, why = fields
        return Progress(engine, kind, value, reason and Reason(reason), place, _missed_if_any(why))


class Ending(NamedTuple):
    registers: list[int]
    runs: int
    commands: list[Issued]

    @staticmethod
    def from_json(fields: list[Any]) -> "Ending":
        registers, runs, commands = fields
        return Ending(registers, runs, _issued_from_json(commands))


class Outlet(Protocol):
    """The dispatcher, as an executor sees it."""

    now: int
    loaded: Loaded
    costs: Costs

    def offer(self, command: Command, engine: "Executor", place: int) -> bool: ...
    def post(self, progress: Progress) -> None: ...


class Executor:
    def __init__(self, number: int, image: Image, registers: list[int], is_hostfed: bool, outlet: Outlet) -> None:
        self.number, self.registers, self.is_hostfed, self._outlet = number, registers, is_hostfed, outlet
        self._deadline, self._latency = (
            image.deadline_microseconds,
            outlet.costs.host if is_hostfed else outlet.costs.engine,
        )
        # It is busy with micro-ops until then.
        self.clock = outlet.now
        self.runs = 1
        # The node or the micro-op that it has reached.
        self.place: int | None = None
        self._commands: list[Issued] = []
        # When each completion is heard, the place that issued it, and its result word or its timeout.
        self._inbox: deque[tuple[int, int, int | Missed | None]] = deque()
        self.has_ended = False

    def hear(self, place: int, outcome: int | Missed | None) -> None:
        self._inbox.append((self._outlet.now + self._latency, place, outcome))

    def next_time(self) -> int | None:
        """When it may be able to go on, if nothing else changes."""
        if self.clock > self._outlet.now:
            return self.clock
        return self._inbox[0][0] if self._inbox else None

    def step(self) -> bool:
        """Whether it did anything."""
        if self.clock > self._outlet.now:
            return False
        self.clock, heard = self._outlet.now, False
        try:
            while self._inbox and self._inbox[0][0] <= self.clock:
                _, place, outcome = self._inbox.popleft()
                if isinstance(outcome, Missed):
                    self.fail(Reason.DEADLINE, outcome, place)
                    return True
                self._complete(place, outcome)
                heard = True
            return self._turn() or heard
        except Fault as fault:
            self.fail(fault.reason, fault.why, self.place)
            return True

    def fail(self, reason: Reason, why: str | Missed, place: int | None) -> None:
        self.has_ended = True
        self._outlet.post(Progress(self.number, "error", None, reason, place, why))

    def cancel(self) -> None:
        self.fail(Reason.CANCELLED, "it was cancelled.", self.place if isinstance(self, _Streaming) else None)

    def name_of(self, place: int) -> str:
        return f"micro-op {place} of a stream" if isinstance(self, _Streaming) else f"node {place} of a graph"

    def ending(self) -> Ending:
        return Ending(self.registers, self.runs, self._commands)

    def snapshot(self) -> dict[str, Any]:
        return {
            "number": self.number,
            "is_hostfed": self.is_hostfed,
            "has_ended": self.has_ended,
            "registers": self.registers,
            "clock": self.clock,
            "runs": self.runs,
            "place": self.place,
            "commands": self._commands,
            "inbox": list(self._inbox),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.has_ended, self.clock, self.runs, self.place = (saved[k] for k in ("has_ended", "clock", "runs", "place"))
        self._commands = _issued_from_json(saved["commands"])
        self._inbox = deque((time, place, _missed_if_any(outcome)) for time, place, outcome in saved["inbox"])

    def _end(self, value: int | None) -> bool:
        self.has_ended = True
        self._outlet.post(Progress(self.number, "end", value))
        return True

    def _issue(self, template: Template, place: int) -> bool:
        command = template.filled(self.registers, self._deadline)
        if fault := self._outlet.loaded.group_fault(command.handler, command.first, command.cores):
            raise Fault(Reason.COUNT if command.first is None else Reason.GROUP, f"{fault}.")
        if not self._outlet.offer(command, self, place):
            return False
        if self.is_hostfed:
            self._commands.append(Issued(place, self.runs - 1, *command[:5]))
        return True

    def _complete(self, place: int, result: int | None) -> None:
        raise NotImplementedError

    def _turn(self) -> bool:
        raise NotImplementedError


class _Graphing(Executor):
    def __init__(self, number: int, image: GraphImage, registers: list[int], is_hostfed: bool, outlet: Outlet) -> None:
        super().__init__(number, image, registers, is_hostfed, outlet)
        self._image = image
        self._successors: list[list[int]] = [[] for _ in image.nodes]
        for index, node in enumerate(image.nodes):
            for earlier in node.after:
                self._successors[earlier].append(index)
        self._begin_round()

    def snapshot(self) -> dict[str, Any]:
        own = {"graph": self._image, "awaited": self._awaited, "ready": list(self._ready), "left": self._left}
        return super().snapshot() | own

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._awaited, self._ready, self._left = saved["awaited"], deque(saved["ready"]), saved["left"]

    def _begin_round(self) -> None:
        self._awaited = [len(node.after) for node in self._image.nodes]
        self._ready = deque(index for index, count in enumerate(self._awaited) if not count)
        self._left = len(self._awaited)

    def _complete(self, place: int, result: int | None) -> None:
        if result is not None and (register := self._image.nodes[place].result) is not None:
            self.registers[register] = result
        self._left -= 1
        for successor in self._successors[place]:
            self._awaited[successor] -= 1
            if not self._awaited[successor]:
                self._ready.append(successor)

    def _turn(self) -> bool:
        if not self._left:
            return self._end_round()
        for _ in range(len(self._ready)):
            self.place = index = self._ready.popleft()
            node, steps = self._image.nodes[index], 0
            if node.skip_if_zero is not None and not self.registers[node.skip_if_zero]:
                self._complete(index, None)
            elif node.template is None:
                steps = self._compute(index)
                self._complete(index, None)
            elif not self._issue(node.template, index):
                self._ready.append(index)
                continue
            self.clock += (1 + steps) * self._outlet.costs.micro_op
            return True
        return False

    def _compute(self, index: int) -> int:
        ops, pc, steps = self._image.nodes[index].ops, 0, 0
        while pc < len(ops):
            if steps == self._image.step_limit:
                raise Fault(Reason.STEPS, f"a CPU node has run {steps:,} micro-ops, which is step_limit.")
            pc, steps = compute(ops[pc], self.registers, pc), steps + 1
        return steps

    def _end_round(self) -> bool:
        self.place = None
        if self._image.again is None or not self.registers[self._image.again]:
            return self._end(None)
        if self.runs == self._image.max_runs:
            raise Fault(Reason.RUNS, f"again is still set after {self.runs:,} rounds, which is max_runs.")
        self._outlet.post(Progress(self.number, "round", self.runs))
        self.runs += 1
        self._begin_round()
        return True


class _Streaming(Executor):
    place: int

    def __init__(self, number: int, image: StreamImage, registers: list[int], is_hostfed: bool, outlet: Outlet) -> None:
        super().__init__(number, image, registers, is_hostfed, outlet)
        self._image = image
        self.place = self._steps = self._pending = self._result = 0

    def snapshot(self) -> dict[str, Any]:
        own = {"stream": self._image, "steps": self._steps, "pending": self._pending, "result": self._result}
        return super().snapshot() | own

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._steps, self._pending, self._result = saved["steps"], saved["pending"], saved["result"]

    def _complete(self, place: int, result: int | None) -> None:
        self._pending -= 1
        if result is not None:
            self._result = result

    def _turn(self) -> bool:
        ops, before = self._image.ops, self._steps
        while self._steps - before < _OPS_A_TURN and not self.has_ended:
            if self.place == len(ops):
                raise Fault(Reason.JUMP, "the stream ran off its end. End it with halt().")
            if self._steps == self._image.max_steps:
                raise Fault(Reason.STEPS, f"the stream has run {self._steps:,} micro-ops, which is max_steps.")
            if (op := ops[self.place]).code < Code.HALT:
                self.place = compute(op, self.registers, self.place)
            # The others deal with the dispatcher, whose clock must first catch up.
            elif self._steps == before and self._act():
                self.place += 1
            else:
                break
            self._steps += 1
            self.clock += self._outlet.costs.micro_op
        return self._steps > before

    def _act(self) -> bool:
        """Whether the stream can go on."""
        op = self._image.ops[self.place]
        match op.code:
            case Code.HALT:
                return not self._pending and self._end(self.registers[op.a])
            case Code.WAIT:
                return self._pending <= op.immediate
            case Code.RESULT:
                self.registers[op.a] = self._result
            case Code.EVENT:
                self._outlet.post(Progress(self.number, "event", self.registers[op.a]))
            case Code.TIME:
                self.registers[op.a] = self._outlet.costs.ticks(self.clock) & MASK
            case _:
                if not self._issue(self._image.templates[op.immediate], self.place):
                    return False
                self._pending += 1
        return True


def restored_executor(saved: dict[str, Any], outlet: Outlet) -> Executor:
    image = GraphImage.from_json(saved["graph"]) if "graph" in saved else StreamImage.from_json(saved["stream"])
    executor = executor_for(saved["number"], image, saved["registers"], saved["is_hostfed"], outlet)
    executor.restore(saved)
    return executor


def executor_for(number: int, image: Image, registers: list[int], is_hostfed: bool, outlet: Outlet) -> Executor:
    if isinstance(image, GraphImage):
        return _Graphing(number, image, registers, is_hostfed, outlet)
    return _Streaming(number, image, registers, is_hostfed, outlet)
