"""Graphs and streams as they are uploaded: complete, checked, and no longer changed by their builders."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

from mpiwse.commands.engines.microops import REGISTERS, Op, Template
from mpiwse.commands.errors import BadCall, BadEngine, Reason
from mpiwse.commands.loader import Loaded
from mpiwse.commands.words import several, word


class NodeImage(NamedTuple):
    """A command node has a template, a CPU node has micro-ops, and a join has neither."""

    after: tuple[int, ...]
    skip_if_zero: int | None
    template: Template | None = None
    result: int | None = None
    ops: tuple[Op, ...] = ()

    @staticmethod
    def from_json(fields: list[Any]) -> "NodeImage":
        after, skip_if_zero, template, result, ops = fields
        template = template and Template.from_json(template)
        return NodeImage(tuple(after), skip_if_zero, template, result, tuple(map(Op.from_json, ops)))

    def registers(self) -> tuple[set[int], set[int]]:
        """Those that it may read, and those that it may write."""
        reads = self.template.registers() if self.template else set()
        writes = set() if self.result is None else {self.result}
        for read, written in map(Op.registers, self.ops):
            reads, writes = reads | read, writes | written
        return reads if self.skip_if_zero is None else reads | {self.skip_if_zero}, writes


class GraphImage(NamedTuple):
    nodes: tuple[NodeImage, ...]
    again: int | None
    max_runs: int
    step_limit: int
    deadline_microseconds: int
    req: int
    keep: bool
    # Register: value, and name: register.
    constants: dict[int, int]
    bindings: dict[str, int]

    @staticmethod
    def from_json(fields: list[Any]) -> "GraphImage":
        nodes, *header, constants, bindings = fields
        constants = {int(register): value for register, value in constants.items()}
        return GraphImage._make((tuple(map(NodeImage.from_json, nodes)), *header, constants, bindings))

    def first_registers(self, bindings: Any) -> list[int]:
        """From values by name, or from a list that gives the registers from 0 on, constants too."""
        values = dict(self.constants)
        if isinstance(bindings, Mapping) or bindings is None or not several(bindings, "bindings are a dict or a list"):
            given = bindings if isinstance(bindings, Mapping) else {}
            for fault, names in (("unknown", given.keys() - self.bindings), ("missing", self.bindings.keys() - given)):
                if names:
                    listed = ", ".join(sorted(map(repr, names)))
                    raise BadCall(f"{fault} binding {listed}. The graph has: {', '.join(self.bindings) or 'none'}.")
            values |= {self.bindings[name]: word(value, f"binding {name!r}") for name, value in given.items()}
        elif len(bindings) > REGISTERS:
            raise BadEngine(Reason.HEADER, f"{len(bindings)} bindings are more than the {REGISTERS} registers.")
        elif missing := [name for name, number in self.bindings.items() if number >= len(bindings)]:
            raise BadCall(f"missing binding {missing[0]!r}, which is register {self.bindings[missing[0]]}.")
        else:
            values |= {number: word(value, "a binding") for number, value in enumerate(bindings)}
        return [values.get(number, 0) for number in range(REGISTERS)]

    def races(self) -> Iterator[str]:
        """Where the outcome depends on timing: one of two unordered nodes writes a register that the other uses."""
        earlier: list[set[int]] = []
        for node in self.nodes:
            earlier.append(set(node.after).union(*(earlier[index] for index in node.after)))
        uses, seen = [node.registers() for node in self.nodes], set[int]()
        names = {number: f" ({name})" for name, number in self.bindings.items()}
        for one, other in combinations(range(len(self.nodes)), 2):
            if one not in earlier[other]:
                for writer, user in ((one, other), (other, one)):
                    for register in sorted(uses[writer][1] & (uses[user][0] | uses[user][1]) - seen):
                        seen.add(register)
                        yield (
                            f"graph nodes {one} and {other} race on register {register}{names.get(register, '')}: node "
                            f"{writer} writes it, node {user} {'writes' if register in uses[user][1] else 'reads'} "
                            "it, and neither is after the other."
                        )


class StreamImage(NamedTuple):
    ops: tuple[Op, ...]
    templates: tuple[Template, ...]
    max_steps: int
    deadline_microseconds: int
    req: int
    registers: tuple[int, ...]

    @staticmethod
    def from_json(fields: list[Any]) -> "StreamImage":
        ops, templates, *header, registers = fields
        ops, templates = tuple(map(Op.from_json, ops)), tuple(map(Template.from_json, templates))
        return StreamImage._make((ops, templates, *header, tuple(registers)))

    def first_registers(self, bindings: Any) -> list[int]:
        if bindings is not None and several(bindings, "a stream takes no bindings"):
            raise BadCall("a stream takes no bindings.")
        return list(self.registers)


Image = GraphImage | StreamImage


def for_program(template: Template, loaded: Loaded) -> Template:
    handler = loaded.number_of(template.handler)
    if not handler:
        raise BadCall("a graph or a stream cannot issue a NOP. Use a kernel that does nothing.")
    loaded.require_words(handler, len(template.args))
    return template._replace(handler=handler)
