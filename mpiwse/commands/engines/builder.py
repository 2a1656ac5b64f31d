"""What the builders of graphs and streams share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

from mpiwse.commands.engines.microops import Code, Op, Operand, Register, Template
from mpiwse.commands.errors import BadCall, BadEngine, Reason
from mpiwse.commands.program import LAST_HANDLER, WORDS
from mpiwse.commands.words import MASK, several, whole, word

_REGISTER_ARGUMENTS = 4
_owners = count()


@contextmanager
def refusing(reason: Reason, **place: int | None) -> Iterator[None]:
    try:
        yield
    except BadCall as error:
        raise BadEngine(reason, str(error), **place) from None


def header_word(value: Any, name: str, least: int = 0, most: int = MASK) -> int:
    with refusing(Reason.HEADER):
        return whole(value, name, least, most)


class RegisterFile:
    """Registers are numbered in the order of their request."""

    def __init__(self, room: int) -> None:
        self._room, self._taken, self._owner = room, 0, next(_owners)
        self._constants: dict[int, Register] = {}

    def registers(self, count: int) -> list[Register]:
        first, free = self._taken, self._room - self._taken
        if whole(count, "a number of registers") > free:
            raise BadEngine(Reason.REGISTER, f"{count} registers are asked for, and {free} of {self._room} are free.")
        self._taken += count
        return [Register(number, self._owner) for number in range(first, self._taken)]

    def register(self) -> Register:
        return self.registers(1)[0]

    def const(self, value: int) -> Register:
        """A register that starts at this value. Equal values share one."""
        if (value := word(value, "a constant")) not in self._constants:
            self._constants[value] = self.register()
        return self._constants[value]

    def _number(self, register: Any, **place: int | None) -> int:
        if not isinstance(register, Register):
            raise BadEngine(Reason.REGISTER, f"{register!r:.60} is not a register. For a number, use const().", **place)
        if register.owner != self._owner:
            raise BadEngine(Reason.REGISTER, f"register {register.number} is of another graph or stream.", **place)
        return register.number

    def _template(
        self, handler: Any, group: Any, cores: Any, args: Any, exclusive: bool, result: bool, **place: int | None
    ) -> Template:
        def operand(value: Any, what: str) -> Operand:
            if isinstance(value, Register):
                self._number(value, **place)
                return value
            return word(value, what)

        with refusing(Reason.TEMPLATE, **place):
            if (group is None) == (cores is None):
                raise BadCall("a command takes either group=(first, count) or, to be queued, a count.")
            if group is None and exclusive:
                raise BadCall("a queued command cannot be exclusive.")
            if not isinstance(handler, str):
                whole(handler, "the handler of a command in a graph or a stream", 1, LAST_HANDLER)
            first, cores = (None, cores) if group is None else several(group, "a group is (first, count)", 2)
            words = tuple(operand(value, "an argument") for value in several(args, "args is a list"))
            whole(len(words), "the number of arguments", 0, WORDS)
            patched = sum(isinstance(value, Register) for value in words)
            whole(patched, "the number of arguments that are registers", 0, _REGISTER_ARGUMENTS)
            first = None if group is None else operand(first, "a group's first core")
            return Template(handler, first, operand(cores, "a count of cores"), words, bool(exclusive), bool(result))


@dataclass(eq=False)
class Label:
    code: "Assembler"
    target: int | None = None


class Assembler:
    """The arithmetic micro-ops and the jumps. The first register is the one that is written."""

    def __init__(self, file: RegisterFile) -> None:
        self._file = file
        self._ops: list[Op] = []
        self._jumps: dict[int, Label] = {}

    def set(self, a: Register, immediate: int) -> None:
        self._add(Code.SET, a, immediate=immediate)

    def mov(self, a: Register, b: Register) -> None:
        self._add(Code.MOV, a, b)

    def add(self, a: Register, b: Register, c: Register) -> None:
        self._add(Code.ADD, a, b, c)

    def addi(self, a: Register, b: Register, immediate: int) -> None:
        self._add(Code.ADDI, a, b, immediate=immediate)

    def sub(self, a: Register, b: Register, c: Register) -> None:
        self._add(Code.SUB, a, b, c)

    def mul(self, a: Register, b: Register, c: Register) -> None:
        self._add(Code.MUL, a, b, c)

    def and_(self, a: Register, b: Register, c: Register) -> None:
        self._add(Code.AND, a, b, c)

    def shr(self, a: Register, b: Register, immediate: int) -> None:
        self._add(Code.SHR, a, b, immediate=immediate)

    def mod(self, a: Register, b: Register, c: Register) -> None:
        self._add(Code.MOD, a, b, c)

    def rand(self, a: Register) -> None:
        self._add(Code.RAND, a)

    def jmp(self, label: Label) -> None:
        self._jump(Code.JMP, label)

    def jlt(self, a: Register, b: Register, label: Label) -> None:
        self._jump(Code.JLT, label, a, b)

    def jeq(self, a: Register, b: Register, label: Label) -> None:
        self._jump(Code.JEQ, label, a, b)

    def jnz(self, a: Register, label: Label) -> None:
        self._jump(Code.JNZ, label, a)

    def label(self) -> Label:
        """At the next micro-op."""
        return Label(self, len(self._ops))

    def forward(self) -> Label:
        """For a later place, which `bind` gives."""
        return Label(self)

    def bind(self, label: Label) -> None:
        if self._own(label).target is not None:
            raise BadEngine(Reason.JUMP, "this label is bound already.", **self._place())
        label.target = len(self._ops)

    def _place(self, pc: int | None = None) -> dict[str, int | None]:
        return {"pc": len(self._ops) if pc is None else pc}

    def _reserve_op(self) -> None:
        raise NotImplementedError

    def _add(self, code: Code, *registers: Register, immediate: Any = 0) -> None:
        if isinstance(immediate, Register):
            raise BadEngine(Reason.OPCODE, f"{code.name.lower()} takes a number last, not a register.", **self._place())
        a, b, c = [self._file._number(register, **self._place()) for register in registers] + [0] * (3 - len(registers))
        op = Op(code, a, b, c, word(immediate, "an immediate"))
        self._reserve_op()
        self._ops.append(op)

    def _own(self, label: Any) -> Label:
        if not isinstance(label, Label) or label.code is not self:
            raise BadEngine(Reason.JUMP, "a jump needs a label of its own node or stream.", **self._place())
        return label

    def _jump(self, code: Code, label: Label, *registers: Register) -> None:
        self._own(label)
        self._add(code, *registers)
        self._jumps[len(self._ops) - 1] = label

    def _linked(self, last_target: int) -> tuple[Op, ...]:
        ops = list(self._ops)
        for pc, label in self._jumps.items():
            if label.target is None or label.target > last_target:
                fault = "was never bound" if label.target is None else "lies after the last micro-op"
                raise BadEngine(Reason.JUMP, f"the label of a jump {fault}.", **self._place(pc))
            ops[pc] = ops[pc]._replace(immediate=label.target)
        return tuple(ops)
