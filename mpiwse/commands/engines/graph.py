"""Builds a graph: commands and micro-ops, and what each must wait for."""

from collections.abc import Iterable
from typing import Any

from mpiwse.commands.engines.builder import Assembler, RegisterFile, header_word, refusing
from mpiwse.commands.engines.images import GraphImage, NodeImage, for_program
from mpiwse.commands.engines.microops import REGISTERS, Code, Operand, Register, Template
from mpiwse.commands.errors import BadCall, BadEngine, Reason
from mpiwse.commands.loader import Loaded
from mpiwse.commands.words import several

_NODES = 256
# So a graph cannot pass its limit of 1,024 edges.
_PREDECESSORS = 4
_MICRO_OPS = 4096
_TEMPLATES = 64
_STREAM_ONLY = {code.name.lower() for code in Code if code >= Code.HALT}


class Node:
    def __init__(self, graph: "Graph", index: int) -> None:
        self._graph, self.index = graph, index

    def __index__(self) -> int:
        return self.index


class CpuNode(Node, Assembler):
    def __init__(self, graph: "Graph", index: int) -> None:
        Node.__init__(self, graph, index)
        Assembler.__init__(self, graph)

    def lt(self, d: Register, a: Register, b: Register) -> None:
        """d = 1 if a < b, and 0 otherwise."""
        self._choose(d, a, b, 1)

    def ge(self, d: Register, a: Register, b: Register) -> None:
        self._choose(d, a, b, 0)

    def _choose(self, d: Register, a: Register, b: Register, if_less: int) -> None:
        less, end = self.forward(), self.forward()
        self.jlt(a, b, less)
        self.set(d, 1 - if_less)
        self.jmp(end)
        self.bind(less)
        self.set(d, if_less)
        self.bind(end)

    def __getattr__(self, name: str) -> Any:
        if name not in _STREAM_ONLY:
            raise AttributeError(f"a CPU node has no micro-op {name!r}", name=name, obj=self)

        def refuse(*_: Any, **__: Any) -> None:
            raise BadEngine(Reason.OPCODE, f"{name} is a micro-op of streams, not of a CPU node.", self.index)

        return refuse

    def _place(self, pc: int | None = None) -> dict[str, int | None]:
        return {"node": self.index}

    def _reserve_op(self) -> None:
        if self._graph._op_count == _MICRO_OPS:
            raise BadEngine(Reason.HEADER, f"a graph has at most {_MICRO_OPS:,} micro-ops.", self.index)
        self._graph._op_count += 1


class Graph(RegisterFile):
    def __init__(
        self,
        deadline_microseconds: int = 0,
        max_runs: int = 1,
        step_limit: int = 4096,
        req: int = 1,
        keep: bool = False,
    ) -> None:
        super().__init__(REGISTERS)
        self.deadline_microseconds = header_word(deadline_microseconds, "deadline_microseconds")
        self.max_runs = header_word(max_runs, "max_runs", 1)
        self.step_limit = header_word(step_limit, "step_limit", 1, _MICRO_OPS)
        self.req, self.keep = header_word(req, "req"), bool(keep)
        self._nodes: list[NodeImage] = []
        self._cpu_nodes: dict[int, CpuNode] = {}
        self._templates: set[Template] = set()
        self._bindings: dict[str, int] = {}
        self._again: Register | None = None
        self._op_count = 0

    def bindings(self, *names: str) -> Any:
        """Registers that each run sets by name: one for one name, and otherwise a tuple."""
        for name in names:
            if not isinstance(name, str) or name in self._bindings or names.count(name) > 1:
                raise BadCall(f"each binding needs a name of its own, which {name!r:.60} is not.")
        made = self.registers(len(names))
        self._bindings |= {name: register.number for name, register in zip(names, made, strict=True)}
        return made[0] if len(made) == 1 else tuple(made)

    @property
    def again(self) -> Register:
        """If it is not 0 when all nodes are done, another round starts."""
        self._again = self._again or self.register()
        return self._again

    def command(
        self,
        handler: str | int,
        group: tuple[Operand, Operand] | None = None,
        count: Operand | None = None,
        args: Iterable[Operand] = (),
        after: Iterable[Node] = (),
        result: Register | None = None,
        exclusive: bool = False,
        skip_if_zero: Register | None = None,
    ) -> Node:
        index, node = len(self._nodes), self._node(after, skip_if_zero)
        template = self._template(handler, group, count, args, exclusive, result is not None, node=index)
        if len(self._templates | {template}) > _TEMPLATES:
            raise BadEngine(Reason.HEADER, f"a graph has at most {_TEMPLATES} distinct commands.", index)
        stored = None if result is None else self._number(result, node=index)
        self._templates.add(template)
        self._nodes.append(node._replace(template=template, result=stored))
        return Node(self, index)

    def cpu(self, after: Iterable[Node] = (), skip_if_zero: Register | None = None) -> CpuNode:
        index = self.join(after, skip_if_zero).index
        self._cpu_nodes[index] = CpuNode(self, index)
        return self._cpu_nodes[index]

    def join(self, after: Iterable[Node] = (), skip_if_zero: Register | None = None) -> Node:
        self._nodes.append(self._node(after, skip_if_zero))
        return Node(self, len(self._nodes) - 1)

    def _node(self, after: Any, skip_if_zero: Register | None) -> NodeImage:
        if (index := len(self._nodes)) == _NODES:
            raise BadEngine(Reason.HEADER, f"a graph has at most {_NODES} nodes.")
        with refusing(Reason.EDGES, node=index):
            nodes = several([after] if isinstance(after, Node) else after, "after is a list of nodes")
            if not all(isinstance(node, Node) and node._graph is self for node in nodes):
                raise BadCall("after takes earlier nodes of the same graph.")
            if len(earlier := sorted({node.index for node in nodes})) > _PREDECESSORS:
                raise BadCall(f"a node has at most {_PREDECESSORS} predecessors. Put a join() between.")
        return NodeImage(tuple(earlier), None if skip_if_zero is None else self._number(skip_if_zero, node=index))

    def _image(self, loaded: Loaded) -> GraphImage:
        if not self._nodes:
            raise BadEngine(Reason.HEADER, "the graph has no nodes.")
        nodes = list(self._nodes)
        for index, node in enumerate(nodes):
            if node.template:
                with refusing(Reason.TEMPLATE, node=index):
                    nodes[index] = node._replace(template=for_program(node.template, loaded))
            elif cpu := self._cpu_nodes.get(index):
                if not cpu._ops:
                    raise BadEngine(Reason.NODE, "a CPU node needs a micro-op. For none, use join().", index)
                nodes[index] = node._replace(ops=cpu._linked(len(cpu._ops)))
        return GraphImage(
            tuple(nodes),
            self._again.number if self._again else None,
            self.max_runs,
            self.step_limit,
            self.deadline_microseconds,
            self.req,
            self.keep,
            {register.number: value for value, register in self._constants.items()},
            dict(self._bindings),
        )
