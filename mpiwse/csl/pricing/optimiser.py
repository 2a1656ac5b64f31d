"""Follows an image's code as an optimising compiler would, and gives the nodes that it would have to compute.

Constants are folded, calls inlined, short loops unrolled, repeats shared and invariants hoisted. The image itself is
never changed, so an instruction may stand for several copies. Its code is structured, which lets one pass suffice.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from mpiwse.csl import isa
from mpiwse.csl.integers import wrapped
from mpiwse.csl.isa import Kind, Op
from mpiwse.csl.pricing.listing import DEEPEST, Listing, Row, Variable
from mpiwse.csl.pricing.loops import hoist, turns_if_unrolled
from mpiwse.csl.pricing.nodes import COMPARISONS, Cell, Extra, Node, Place, Scope, State, folded, unchanged

# The turns that a loop is taken to have, when the copies of an instruction are weighed against each other.
_USUAL_TURNS = 16
_MOST_CELLS = 64
# Inlining and unrolling stop once the code has been followed for this many times its length.
_MOST_GROWTH, _LEAST_BUDGET = 20, 50_000
_ON_TWO = isa.group(*map(Op, range(Op.ADD, Op.MATH + 1)), Op.OFFSET, Op.ELEMENT, Op.SET_BASE, Op.SAME_ADDRESS)
_ON_ONE = isa.group(Op.WRAP, Op.FLOAT_OF_INT, Op.FLOAT_OF_FLOAT, Op.INT_OF_FLOAT)
_ON_FLOATS = isa.group(*map(Op, range(Op.FLOAT_ADD, Op.FLOAT_OF_FLOAT + 1)))
_ON_POINTERS = isa.group(Op.OFFSET, Op.ELEMENT, Op.ADD)
_LEFT_OUT = isa.group(Op.CHECK_INDEX, Op.ASSERT, Op.ENTER)


@dataclass(eq=False)
class _Frame:
    """One copy of a function."""

    function: int
    caller: "_Frame | None" = None
    # If it is inlined: the calls that led here, and the scope of the last.
    calls: tuple[int, ...] = ()
    scope: Scope | None = None
    # By the instruction that they jump to.
    waiting: dict[int, list[State]] = field(default_factory=lambda: defaultdict(list))
    returns: list[State] = field(default_factory=list)

    def is_within(self, function: int) -> bool:
        return self.function == function or (self.caller is not None and self.caller.is_within(function))


class Optimiser:
    def __init__(self, listing: Listing, lane: int | None = None) -> None:
        """With `lane`, it is the code of that one of the image's PEs. Otherwise it has what any of them needs."""
        image = listing.image
        self._listing, self._rows = listing, listing.rows
        self.nodes: list[Node] = []
        self.places: list[Place] = []
        # The functions that need a copy of their own.
        self.called: set[int] = set()
        self._numbers: dict[int, Node] = {}
        self._computed: dict[tuple[Any, ...], Node] = {}
        self._constants = [self._number(constant) for constant in listing.constants]
        values = image.lane_values[image.lane_places[:, lane or 0]].tolist()
        self._lanes = {
            register: Node(Extra.CONSTANT, is_known=True, sample=value) if lane is None else self._number(value)
            for register, value in zip(image.lane_registers.tolist(), values, strict=True)
        }
        self._budget = _MOST_GROWTH * len(self._rows) + _LEAST_BUDGET
        self._place, self._scope, self._depth = Place(0, 1), Scope(None, 1, Place(0, 1)), 0

    def follow(self, function: int) -> None:
        """As a function of its own."""
        self._computed.clear()
        first, self._scope = len(self.nodes), Scope(None, 1, Place(self._listing.starts[function], 1))
        entry = self._scope.last
        self._run(_Frame(function), entry.pc, self._listing.starts[function + 1], State(self._scope))
        if self._rows[entry.pc].op == Op.ENTER and any(node.op == Op.CALL for node in self.nodes[first:]):
            self.nodes.append(Node(Extra.PROLOGUE, place=entry, has_effect=True))

    def _number(self, value: int) -> Node:
        if value not in self._numbers:
            variable, offset = self._listing.pointee(value) if isa.is_tagged(value) else (None, None)
            node = self._numbers[value] = Node(Extra.CONSTANT, is_known=True, value=value, sample=value)
            node.variable, node.offset = variable, offset
        return self._numbers[value]

    def _add(self, op: int, row: Row | None = None, *inputs: Node, **facts: Any) -> Node:
        self.nodes.append(Node(op, row, inputs, self._place, self._scope, **facts))
        return self.nodes[-1]

    def _operand(self, state: State, operand: int) -> Node:
        if operand < 0:
            return self._constants[~operand]
        if operand not in state.registers:
            state.registers[operand] = Node(Extra.JOIN)
        return state.registers[operand]

    def _enter(self, scope: Scope) -> None:
        left, kept = self._scope, scope
        while left is not kept and left.parent and kept:
            if left.depth >= kept.depth:
                left.is_open, left = False, left.parent
            elif kept.parent:
                kept = kept.parent
        scope.is_open, self._scope = True, scope

    def _joined(self, states: list[State]) -> State | None:
        for state in states:
            if state.jump:
                state.jump.until, state.jump = len(self.nodes), None
        if len(states) < 2:
            return states[0] if states else None
        scope, conditions = states[0].scope, dict[Node, None]()
        for other in (state.scope for state in states[1:]):
            while scope is not other:
                scope, other = (scope, other) if scope.depth >= other.depth else (other, scope)
                assert scope.parent
                conditions |= {scope.condition: None} if scope.condition else {}
                if scope.branch:
                    scope.branch.until = len(self.nodes)
                scope = scope.parent
        self._enter(scope)
        first, *rest = states
        joined, is_known = State(scope), all(condition.is_known for condition in conditions)
        for register, node in first.registers.items():
            nodes = [state.registers.get(register) for state in rest]
            if nodes.count(node) == len(nodes):
                joined.registers[register] = node
            elif None not in nodes:
                values = (node, *filter(None, nodes))
                if is_known and all(value.is_known for value in values):
                    joined.registers[register] = Node(Extra.CONSTANT, is_known=True, sample=node.sample)
                else:
                    facts = {"bits": max(value.bits for value in values), "sample": node.sample}
                    joined.registers[register] = self._add(Extra.JOIN, None, *values, *conditions, **facts)
        joined.memory = {
            cell: node for cell, node in first.memory.items() if all(state.memory.get(cell) is node for state in rest)
        }
        return joined

    def _run(self, frame: _Frame, pc: int, end: int, state: State | None) -> State | None:
        """Up to instruction `end`. The state is None where no path leads."""
        rows, loops = self._rows, self._listing.loops
        while True:
            if pc in frame.waiting:
                state = self._joined([*frame.waiting.pop(pc), *([state] if state else [])])
                if state:
                    self._enter(state.scope)
            if pc == end:
                return state
            if state is None:
                pc += 1
            elif pc in loops and (backs := [back for back in loops[pc] if back < end]):
                self._loop(frame, pc, backs[-1], state)
                pc, state = backs[-1] + 1, None
            else:
                self._visit(frame, pc)
                state = self._step(frame, pc, rows[pc], state)
                pc += 1

    def _visit(self, frame: _Frame, pc: int) -> None:
        self._place = self._scope.last = Place(pc, self._scope.weight, frame.calls, self._scope is frame.scope)
        self.places.append(self._place)
        self._budget -= 1

    def _loop(self, frame: _Frame, top: int, back: int, state: State) -> None:
        marks = len(self.nodes), len(self.places), len(frame.returns), self._scope.last
        waiting = {pc: len(states) for pc, states in frame.waiting.items()}
        turns = self._rolled(frame, top, back, state)
        exits = [(states, waiting.get(pc, 0)) for pc, states in frame.waiting.items()] + [(frame.returns, marks[2])]
        self._enter(state.scope)
        if turns is None or self._budget < 0:
            for left in (each for states, count in exits for each in states[count:]):
                left.scope = State(state.scope).within(1, Node(Extra.JOIN)).scope
            return
        for states, count in exits:
            del states[count:]
        del self.nodes[marks[0] :], self.places[marks[1] :]
        state.scope.last = marks[3]
        turn: State | None = state
        for _ in range(turns + 1):
            if turn := turn and self._run(frame, top, back, turn):
                self._visit(frame, back)

    def _rolled(self, frame: _Frame, top: int, back: int, state: State) -> int | None:
        """Follows one turn that stands for all. Gives the number of turns, if the loop is to be unrolled instead."""
        first, before, inner = len(self.nodes), state.scope.last, state.within(_USUAL_TURNS)
        self._enter(inner.scope)
        inner.memory.clear()
        counters = {}
        for register in self._listing.assigned(top, back) & inner.registers.keys():
            start = inner.registers[register]
            counter = self._add(Extra.JOIN, None, start, is_pinned=True, bits=start.bits, sample=start.sample)
            counters[register] = inner.registers[register] = counter
        self._depth += 1
        last = self._run(frame, top, back, inner)
        self._depth -= 1
        if not last:
            return None
        for register, counter in counters.items():
            following = last.registers.get(register, counter)
            counter.inputs, counter.bits = (*counter.inputs, following), max(counter.bits, following.bits)
        self._visit(frame, back)
        nodes = self.nodes[first:]
        is_map = any(node.op == Extra.MAPPED and node.scope is last.scope for node in nodes)
        self._add(Extra.MAP if is_map else Extra.LOOP, has_effect=True)
        varying = hoist(nodes, before, last.scope.weight)
        branches = (node for node in nodes if node.op == Op.JUMP_UNLESS and node.scope is inner.scope)
        tests = (node.inputs[0] for node in branches if node.row and node.row.d > back)
        return turns_if_unrolled(varying, next(tests, None), list(counters.values()), self._listing.math_length)

    def _step(self, frame: _Frame, pc: int, row: Row, state: State) -> State | None:
        op, registers = row.op, state.registers
        if isa.is_among(op, _LEFT_OUT):
            return state
        if op == Op.MOVE:
            # Where paths meet, a variable that holds a pointer is no longer known to point there.
            _let_escape(source := self._operand(state, row.b))
            registers[row.a] = source
        elif isa.is_among(op, _ON_TWO | _ON_ONE):
            c = self._number(0) if isa.is_among(op, _ON_ONE) else self._second(state, row)
            registers[row.a] = self._compute(row, self._operand(state, row.b), c)
        elif op == Op.LOAD:
            registers[row.a] = self._load(row, state)
        elif op in (Op.STORE, Op.COPY, Op.CLEAR):
            self._store(row, state)
        elif op == Op.GET_STATIC:
            registers[row.a] = self._lanes.get(row.d) or self._add(op, row, is_pinned=True)
        elif op == Op.FRAME:
            registers[row.a] = Node(op, variable=Variable(is_local=True), offset=0)
        elif op == Op.JUMP_UNLESS:
            return self._branch(frame, row, state)
        elif op == Op.JUMP:
            # A lone `break` is part of its branch.
            others = (other.scope.branch for other in frame.waiting.get(pc + 1, ()))
            if any(others) and self._rows[pc - 1].op != Op.JUMP_UNLESS:
                state.jump = self._add(op, row, has_effect=True)
            frame.waiting[row.d].append(state)
            return None
        elif op == Op.RETURN:
            registers[0] = self._operand(state, row.b)
            frame.returns.append(state)
            if not frame.caller:
                self._add(op, row, registers[0], has_effect=True)
            return None
        elif op == Op.HALT:
            return None
        elif op == Op.CALL:
            return self._call(frame, pc, row, state)
        elif op in (Op.VECTOR, Op.LENGTH, Op.SET_STATIC):
            self._use_descriptors(pc, row, state)
        else:
            operands = (row.b, row.c) if op == Op.SET_CONFIG else () if op == Op.RANDOM else (row.b,)
            node = self._add(op, row, *(self._operand(state, each) for each in operands), has_effect=True)
            if op in (Op.GET_CONFIG, Op.RANDOM):
                registers[row.a] = node
        return state

    def _second(self, state: State, row: Row) -> Node:
        return self._number(0) if row.op == Op.MATH and row.e != isa.Math.POW else self._operand(state, row.c)

    def _compute(self, row: Row, b: Node, c: Node) -> Node:
        op = row.op
        is_moved = b.variable is not None and isa.is_among(op, _ON_POINTERS)
        offset = b.offset + c.value if is_moved and b.offset is not None and c.value is not None else None
        if b.is_known and c.is_known and op != Op.MATH:
            if is_moved and b.value is not None and c.value is not None:
                return self._number(isa.put(b.value, isa.POINTED_AT, b.value + c.value & isa.ADDRESS_MASK))
            value = None if b.value is None or c.value is None else folded(row, b.value, c.value)
            if value is None:
                return Node(Extra.CONSTANT, is_known=True, variable=b.variable, sample=b.sample)
            return self._number(value)
        if same := unchanged(op, b, c):
            return same
        key = op, b, c, row.d, row.e
        node = self._computed.get(key)
        if node is None or (node.scope and not node.scope.is_open):
            node = self._computed[key] = self._add(op, row, b, c)
            if isa.is_among(op, _ON_FLOATS):
                node.bits = 16 if row.d else 32
            elif op in (Op.INSERT, Op.SET_BASE):
                node.bits, node.variable, node.sample = 64, c.variable or b.variable, b.sample
            elif op not in COMPARISONS and op not in (Op.OFFSET, Op.ELEMENT, Op.SAME_ADDRESS):
                node.bits = row.f if op == Op.INT_OF_FLOAT else row.d or 16
            if is_moved:
                node.variable, node.offset = b.variable, offset
        return node

    def _cell(self, address: Node, size: int) -> Cell:
        variable, offset = address.variable, address.offset
        if not variable and address.value is not None:
            variable, offset = self._listing.variable_at(address.value)
        return variable, offset if variable and offset is not None else address, size

    def _load(self, row: Row, state: State) -> Node:
        address = self._operand(state, row.b)
        variable, offset, _ = cell = self._cell(address, row.d)
        first = 0
        if variable and not variable.is_local and isinstance(offset, int):
            first = self._listing.first_value(variable, offset, row.d)
            if variable.is_constant:
                return self._number(first if isa.is_tagged(first) else wrapped(first, 8 * row.d, row.e))
        if cell not in state.memory:
            # One that is outside memory is of a configuration register.
            is_register = not variable and address.is_known
            node = self._add(Op.LOAD, row, address, bits=8 * row.d, is_pinned=is_register, reaches=variable)
            node.sample = first if row.d == 8 and first else node.sample
            self._remember(state, cell, node)
            return node
        return state.memory[cell]

    def _remember(self, state: State, cell: Cell, node: Node) -> None:
        if len(state.memory) == _MOST_CELLS:
            del state.memory[next(iter(state.memory))]
        state.memory[cell] = node

    def _forget(self, state: State, variable: Variable | None, offset: int | Node = 0, size: int = 0) -> None:
        """What a write there may change."""

        def is_apart(other: Variable | None, at: int | Node, length: int) -> bool:
            if other is not variable:
                return bool((other and variable) or not (other or variable or Variable()).is_shared)
            return isinstance(at, int) and isinstance(offset, int) and not -length < at - offset < size

        state.memory = {cell: node for cell, node in state.memory.items() if is_apart(*cell)}

    def _store(self, row: Row, state: State) -> None:
        address = self._operand(state, row.b)
        source = self._number(0) if row.op == Op.CLEAR else self._operand(state, row.c)
        variable, offset, _ = cell = self._cell(address, row.d)
        copied: dict[Cell, Node] = {}
        if row.op == Op.COPY and isinstance(offset, int):
            origin, start, _ = self._cell(source, row.d)
            for (other, at, size), node in state.memory.items():
                if other is origin and isinstance(at, int) and isinstance(start, int) and 0 <= at - start < row.d:
                    copied[variable, offset + at - start, size] = node
        elif row.op == Op.STORE:
            copied[cell] = source
            _let_escape(source)
        self._forget(state, *cell)
        for each, node in copied.items():
            self._remember(state, each, node)
        self._add(row.op, row, address, source, has_effect=True, reaches=variable)

    def _branch(self, frame: _Frame, row: Row, state: State) -> State | None:
        condition = self._operand(state, row.b)
        if condition.value is not None:
            if not condition.value:
                frame.waiting[row.d].append(state)
            return state if condition.value else None
        is_free = condition.is_known or _ends_map(condition)
        branch = None if is_free else self._add(row.op, row, condition, has_effect=True)
        frame.waiting[row.d].append(state.within(0.5, condition, branch))
        state = state.within(0.5, condition, branch)
        self._enter(state.scope)
        return state

    def _call(self, frame: _Frame, pc: int, row: Row, state: State) -> State | None:
        listing, callee = self._listing, self._listing.callee(row)
        first = pc
        while self._rows[first - 1].op == Op.MOVE and self._rows[first - 1].a > row.a:
            first -= 1
        passed = {each.a - row.a: self._operand(state, each.a) for each in self._rows[first:pc]}
        is_task = not frame.caller and self._rows[listing.starts[frame.function]].op != Op.ENTER
        is_callback = state.scope.condition and _ends_map(state.scope.condition)
        is_inlined = callee and (is_task or is_callback or listing.is_inlined(callee))
        if not is_inlined or frame.is_within(callee) or self._depth >= DEEPEST or self._budget < 0:
            self.called.add(callee)
            pointer = self._operand(state, row.b)
            state.registers[row.a] = self._add(Op.CALL, row, pointer, *passed.values(), has_effect=True)
            self._forget(state, None)
            state.memory = {cell: node for cell, node in state.memory.items() if cell[0] and cell[0].is_local}
            return state
        place = self._place
        inner = _Frame(callee, frame, (*frame.calls, pc), state.scope)
        self._depth += 1
        self._run(inner, listing.starts[callee], listing.starts[callee + 1], State(state.scope, passed, state.memory))
        self._depth -= 1
        returned = self._joined([State(each.scope, {0: each.registers[0]}, each.memory) for each in inner.returns])
        self._enter(state.scope)
        state.scope.last, state.memory = place, returned.memory if returned else {}
        state.registers[row.a] = returned.registers[0] if returned else Node(Extra.JOIN)
        return state

    def _use_descriptors(self, pc: int, row: Row, state: State) -> None:
        operands = (row.b, row.c, row.d) if row.op == Op.VECTOR else (row.b,)
        words = [self._operand(state, operand) for operand in operands]
        # Whatever has been in a variable is built at run time, even if it is known.
        lanes = {each.a for each in self._rows[max(pc - 5, 0) : pc] if each.op == Op.GET_STATIC}
        built = tuple(operand >= 0 and operand not in lanes for operand in operands)
        if row.op == Op.LENGTH:
            state.registers[row.a] = self._add(row.op, row, *words, has_effect=True, built=built)
            return
        if row.op == Op.SET_STATIC:
            # A DSR's word is followed by its settings, which the hardware keeps within it.
            near = {each.d for each in self._rows[max(pc - 8, 0) : pc + 8] if each[:2] == row[:2]}
            if row.d - 1 not in near:
                self._add(Extra.LOAD_DSR if row.d + 1 in near else row.op, row, *words, has_effect=True, built=built)
            return
        settings = self._operand(state, row.f)
        if isa.get(settings.sample, isa.ONE_ELEMENT):
            node = self._add(Extra.MAPPED, row, *(w for w in words[1:] if w.kind == Kind.SCALAR), has_effect=True)
            if (variable := words[0].variable) and variable.is_local and words[0].kind == Kind.POINTER:
                for size in (2, 4):
                    self._remember(state, (variable, 0, size), node)
            else:
                self._forget(state, None)
            return
        for word in words:
            _let_escape(word)
        self._forget(state, None)
        multiplier = self._operand(state, row.e)
        state.registers[row.a] = self._add(Op.VECTOR, row, *words, multiplier, settings, has_effect=True, built=built)


def _ends_map(condition: Node) -> bool:
    return any(each.op == Op.LENGTH for each in condition.inputs)


def _let_escape(pointer: Node) -> None:
    if pointer.variable and pointer.variable.is_local:
        pointer.variable.is_shared = True
