"""Graphs and streams, with the spellings of Komorebi's earlier pages."""

from typing import Any, ClassVar

from mpiwse.commands.engines import builder, graph, microops, stream
from mpiwse.commands.komorebi.errors import BYTES, Partial


class Register(microops.Register):
    @property
    def index(self) -> int:
        return self.number


class _Builder(builder.RegisterFile, Partial):
    _refused: ClassVar = {"encode": BYTES}

    def registers(self, count: int) -> list[microops.Register]:
        return [Register(register.number, register.owner) for register in super().registers(count)]

    reg, regs = builder.RegisterFile.register, registers


def _renamed(options: dict[str, Any]) -> dict[str, Any]:
    return {"deadline_microseconds" if name == "deadline_us" else name: value for name, value in options.items()}


class Graph(graph.Graph, _Builder):
    def __init__(self, *settings: Any, **options: Any) -> None:
        super().__init__(*settings, **_renamed(options))


class Stream(stream.Stream, _Builder):
    def __init__(self, *settings: Any, **options: Any) -> None:
        super().__init__(*settings, **_renamed(options))
