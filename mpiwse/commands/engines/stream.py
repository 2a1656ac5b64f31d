"""Builds a stream: a small program of micro-ops that issues commands."""

from collections.abc import Iterable

from mpiwse.commands.engines.builder import Assembler, RegisterFile, header_word, refusing
from mpiwse.commands.engines.images import StreamImage, for_program
from mpiwse.commands.engines.microops import RANDOM_REGISTER, Code, Operand, Register, Template
from mpiwse.commands.errors import BadEngine, Reason
from mpiwse.commands.loader import Loaded

_MICRO_OPS = 65535


class Stream(RegisterFile, Assembler):
    def __init__(self, deadline_microseconds: int = 0, max_steps: int = 1 << 20, seed: int = 1, req: int = 1) -> None:
        RegisterFile.__init__(self, RANDOM_REGISTER)
        Assembler.__init__(self, self)
        self.deadline_microseconds = header_word(deadline_microseconds, "deadline_microseconds")
        self.max_steps = header_word(max_steps, "max_steps", 1)
        self.seed, self.req = header_word(seed, "seed", 1), header_word(req, "req")
        # By the micro-op that issues each.
        self._templates: dict[int, Template] = {}

    def submit(
        self,
        handler: str | int,
        group: tuple[Operand, Operand],
        args: Iterable[Operand] = (),
        exclusive: bool = False,
        result: bool = False,
    ) -> None:
        self._issue(Code.SUBMIT, self._template(handler, group, None, args, exclusive, result, **self._place()))

    def enqueue(
        self,
        handler: str | int,
        count: Operand,
        args: Iterable[Operand] = (),
        exclusive: bool = False,
        result: bool = False,
    ) -> None:
        """Through the job queue, which chooses the cores."""
        self._issue(Code.ENQUEUE, self._template(handler, None, count, args, exclusive, result, **self._place()))

    def wait(self, pending: int = 0) -> None:
        """Goes on when at most this many of the stream's commands are pending."""
        self._add(Code.WAIT, immediate=pending)

    def halt(self, a: Register) -> None:
        """Waits for all of them, and ends with this status."""
        self._add(Code.HALT, a)

    def result(self, a: Register) -> None:
        self._add(Code.RESULT, a)

    def event(self, a: Register) -> None:
        self._add(Code.EVENT, a)

    def time(self, a: Register) -> None:
        self._add(Code.TIME, a)

    def _issue(self, code: Code, template: Template) -> None:
        self._add(code, immediate=len(self._templates))
        self._templates[len(self._ops) - 1] = template

    def _reserve_op(self) -> None:
        if len(self._ops) == _MICRO_OPS:
            raise BadEngine(Reason.HEADER, f"a stream has at most {_MICRO_OPS:,} micro-ops.")

    def _image(self, loaded: Loaded) -> StreamImage:
        if not self._ops:
            raise BadEngine(Reason.HEADER, "the stream has no micro-ops.")
        ops, templates = self._linked(len(self._ops) - 1), []
        for pc, template in self._templates.items():
            with refusing(Reason.TEMPLATE, pc=pc):
                templates.append(for_program(template, loaded))
        constants = {register.number: value for value, register in self._constants.items()}
        registers = (*(constants.get(number, 0) for number in range(RANDOM_REGISTER)), self.seed)
        return StreamImage(ops, tuple(templates), self.max_steps, self.deadline_microseconds, self.req, registers)
