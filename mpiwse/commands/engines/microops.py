"""The registers, micro-ops and command templates that graphs and streams share."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from mpiwse.commands.errors import Reason
from mpiwse.commands.loader import Command
from mpiwse.commands.words import MASK

REGISTERS = 16
RANDOM_REGISTER = 15


class Code(IntEnum):
    SET = 1
    MOV = 2
    ADD = 3
    ADDI = 4
    SUB = 5
    MUL = 6
    AND = 7
    SHR = 8
    MOD = 9
    RAND = 10
    JMP = 16
    JLT = 17
    JEQ = 18
    JNZ = 19
    HALT = 20
    SUBMIT = 32
    ENQUEUE = 33
    WAIT = 40
    RESULT = 41
    EVENT = 48
    TIME = 49


@dataclass(frozen=True)
class Register:
    """It indexes a list of registers, such as a result's."""

    number: int
    # Tells the registers of one graph from those of another.
    owner: int

    def __index__(self) -> int:
        return self.number


class Op(NamedTuple):
    code: Code
    a: int = 0
    b: int = 0
    c: int = 0
    # A number, the target of a jump, or the index of a template.
    immediate: int = 0

    @staticmethod
    def from_json(fields: list[int]) -> "Op":
        return Op(Code(fields[0]), *fields[1:])

    def registers(self) -> tuple[set[int], set[int]]:
        """Those that it reads, and those that it writes, in a CPU node."""
        if self.code >= Code.JMP:
            return {Code.JMP: set(), Code.JNZ: {self.a}}.get(self.code, {self.a, self.b}), set()
        if self.code == Code.RAND:
            return {RANDOM_REGISTER}, {self.a, RANDOM_REGISTER}
        sources = {Code.SET: 0, Code.MOV: 1, Code.ADDI: 1, Code.SHR: 1}.get(self.code, 2)
        return set((self.b, self.c)[:sources]), {self.a}


Operand = int | Register


class Template(NamedTuple):
    # A name or a `Handler`, until it is uploaded.
    handler: Any
    # None for a queued command.
    first: Operand | None
    cores: Operand
    args: tuple[Operand, ...]
    exclusive: bool
    result: bool

    @staticmethod
    def from_json(fields: list[Any]) -> "Template":
        def operand(value: Any) -> Any:
            return Register(value["register"], 0) if isinstance(value, dict) else value

        handler, first, cores, args, exclusive, result = fields
        return Template(handler, operand(first), operand(cores), tuple(map(operand, args)), exclusive, result)

    def registers(self) -> set[int]:
        return {each.number for each in (self.first, self.cores, *self.args) if isinstance(each, Register)}

    def filled(self, registers: Sequence[int], deadline_microseconds: int) -> Command:
        def value(operand: Operand) -> int:
            return registers[operand.number] if isinstance(operand, Register) else operand

        first = None if self.first is None else value(self.first)
        words = tuple(map(value, self.args))
        deadline = deadline_microseconds or None
        return Command(self.handler, first, value(self.cores), words, self.exclusive, self.result, None, deadline)


class Fault(Exception):
    """Ends a graph or a stream, at the node or micro-op that it has reached."""

    def __init__(self, reason: Reason, why: str) -> None:
        self.reason, self.why = reason, why


def compute(op: Op, registers: list[int], pc: int) -> int:
    """Runs an arithmetic micro-op or a jump, and gives the next program counter."""
    code, a, b, c, immediate = op
    left, right = registers[b], registers[c]
    match code:
        case Code.JMP:
            return immediate
        case Code.JLT:
            return immediate if registers[a] < left else pc + 1
        case Code.JEQ:
            return immediate if registers[a] == left else pc + 1
        case Code.JNZ:
            return immediate if registers[a] else pc + 1
        case Code.SET:
            value = immediate
        case Code.MOV:
            value = left
        case Code.ADD:
            value = left + right
        case Code.ADDI:
            value = left + immediate
        case Code.SUB:
            value = left - right
        case Code.MUL:
            value = left * right
        case Code.AND:
            value = left & right
        case Code.SHR:
            value = left >> (immediate & 31)
        case Code.MOD:
            if not right:
                raise Fault(Reason.MOD, f"mod by register {c}, which is 0.")
            value = left % right
        case _:
            value = registers[RANDOM_REGISTER]
            value ^= value << 13 & MASK
            value ^= value >> 17
            registers[RANDOM_REGISTER] = value = value ^ value << 5 & MASK
    registers[a] = value & MASK
    return pc + 1
