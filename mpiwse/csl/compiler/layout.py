"""Records what a layout block does, and runs its loops in lanes, so that their length costs no interpreting.

A loop is tried in lanes, and is undone and run turn by turn if one turn proves to depend on another.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.csl.architecture import COLORS
from mpiwse.csl.compiler import types
from mpiwse.csl.compiler.context import DISCARDED, Context
from mpiwse.csl.compiler.flow import Leaving, Target, condition
from mpiwse.csl.compiler.lanes import Diverged, Space, of_table
from mpiwse.csl.compiler.loops import loop_names, turn
from mpiwse.csl.compiler.route_table import Configuration
from mpiwse.csl.compiler.types import StructType
from mpiwse.csl.compiler.values import Cell, Value, copied, next_serial
from mpiwse.csl.errors import CompileError, Span
from mpiwse.csl.syntax import nodes
from mpiwse.csl.syntax.walk import walk

_FEWEST_TURNS = 3
_MOST_TURNS, _MOST_LANES = 1 << 12, 1 << 22
_EFFECTS_OF_A_PE, _STEPS_FOR_AN_EFFECT = 1 + COLORS, 50


@dataclass
class TileCode:
    """One `@set_tile_code`, for the PEs of a space's lanes."""

    pes: NDArray[np.int64]
    space: Space
    file: nodes.File
    arguments: Value | None
    span: Span


@dataclass(eq=False)
class _Attempt:
    """A loop that is running in lanes, and what it has done to the variables outside it."""

    loop: nodes.Node
    effects: int
    serial: int = field(default_factory=next_serial)
    saved: dict[Cell, Any] = field(default_factory=dict)
    # Read before the turn wrote them; written by any turn; written by this one.
    read: set[Cell] = field(default_factory=set)
    written: set[Cell] = field(default_factory=set)
    own: set[Cell] = field(default_factory=set)
    # A while loop's counters are read and written, before the turns begin.
    is_counting: bool = False


class _Dependent(Exception):
    def __init__(self, attempt: _Attempt) -> None:
        self.attempt = attempt


class Restart(Exception):
    """What a loop left in a variable is needed after all. The layout is evaluated again, with that loop in turns."""


class Recorder:
    def __init__(self, sequential_loops: set[nodes.Node], arguments: Value) -> None:
        # What the layout file was given, which it is given again if it is also a PE's code.
        self.arguments = arguments
        self.effects: list[TileCode | Configuration] = []
        self._rewarded = 0
        self._sequential = sequential_loops
        self._attempts: list[_Attempt] = []
        # Variables whose last value a loop in lanes did not keep, and that loop.
        self._spoilt: dict[Cell, nodes.Node] = {}

    def record(self, cx: Context, effect: TileCode | Configuration) -> None:
        """A layout that has to place its PEs one by one earns the steps for it."""
        assert cx.unit.size
        self.effects.append(effect)
        if self._rewarded < _EFFECTS_OF_A_PE * cx.unit.size[0] * cx.unit.size[1]:
            self._rewarded += 1
            cx.unit.steps_left += _STEPS_FOR_AN_EFFECT

    def only_once(self) -> None:
        """For what cannot be done in lanes."""
        if self._attempts:
            raise _Dependent(self._attempts[0])

    def reading(self, cell: Cell) -> None:
        if cell in self._spoilt:
            self._sequential.add(self._spoilt[cell])
            raise Restart
        for attempt in self._attempts:
            if cell.serial < attempt.serial and cell not in attempt.own:
                attempt.read.add(cell)
                if cell in attempt.written and not attempt.is_counting:
                    raise _Dependent(attempt)

    def writing(self, cell: Cell, whole: bool) -> None:
        if not whole:
            self.reading(cell)
        self._spoilt.pop(cell, None)
        for attempt in self._attempts:
            if cell.serial < attempt.serial:
                if cell in attempt.read and not attempt.is_counting:
                    raise _Dependent(attempt)
                if cell not in attempt.saved:
                    attempt.saved[cell] = copied(cell.data)
                attempt.written.add(cell)
                attempt.own.add(cell)

    def _try(self, cx: Context, loop: nodes.Node, run: Callable[[_Attempt], bool]) -> bool:
        if loop in self._sequential:
            return False
        attempt, space, spoilt = _Attempt(loop, len(self.effects)), cx.space, dict(self._spoilt)
        self._attempts.append(attempt)
        try:
            if run(attempt):
                self._spoilt.update(dict.fromkeys(attempt.written, loop))
                return True
        except (_Dependent, Leaving, CompileError) as reason:
            if isinstance(reason, _Dependent) and reason.attempt is not attempt:
                raise
            if cx.unit.steps_left < 0:
                raise
            # An error is found again in turns, with the values of the first turn that has it.
            if not isinstance(reason, CompileError):
                self._sequential.add(loop)
        finally:
            self._attempts.pop()
            cx.space = space
        del self.effects[attempt.effects :]
        self._spoilt = spoilt
        for cell, data in attempt.saved.items():
            cell.data = data
        return False

    def _in_lanes(
        self, cx: Context, attempt: _Attempt, turns: int, body: Callable[[Callable[..., Any]], object]
    ) -> None:
        """`body` gets a function that makes lanes of a value for each turn."""
        outer = cx.space
        whole = outer.subspace(np.repeat(np.arange(outer.size), turns))
        codes, pending = np.tile(np.arange(turns), outer.size), [whole]
        made: dict[int, Any] = {}

        def lanes_of(values: Any) -> Any:
            if id(values) not in made:
                made[id(values)] = of_table(whole, codes, values)
            return made[id(values)]

        while pending:
            cx.space, mark = pending.pop(), len(self.effects)
            attempt.own.clear()
            try:
                body(lanes_of)
            except Diverged as split:
                del self.effects[mark:]
                pending += [cx.space.subspace(group) for group in split.groups()][::-1]

    def for_in_lanes(self, cx: Context, node: nodes.For, target: Target, kind: StructType, numbers: range) -> bool:
        if numbers[_MOST_TURNS:]:
            return False
        indices = range(len(numbers))

        def body(lanes_of: Callable[..., Any]) -> None:
            index = Value(types.U16, lanes_of(indices) if node.index else 0)
            turn(cx, target, node.body, loop_names(node, Value(kind.types[0], lanes_of(numbers)), index))

        def run(attempt: _Attempt) -> bool:
            self._in_lanes(cx, attempt, len(numbers), body)
            return True

        return _is_worthwhile(cx, node, len(numbers)) and self._try(cx, node, run)

    def while_in_lanes(self, cx: Context, node: nodes.While, target: Target) -> bool:
        step, rest = node.step, node.body
        if not step and isinstance(rest, nodes.Block) and rest.statements and not rest.label:
            step, rest = rest.statements[-1], nodes.Block(rest.span, None, rest.statements[:-1])
            if not _can_come_first(step, rest):
                return False
        if not isinstance(step, nodes.Assign) or not isinstance(step.target, nodes.Name) or step.target.name == "_":
            return False
        counter = getattr(cx.place(step.target), "cell", None)

        def run(attempt: _Attempt) -> bool:
            assert counter
            values: list[int] = []
            attempt.is_counting = True
            while len(values) <= _MOST_TURNS and cx.uniform(condition(cx, node.condition)):
                values.append(cx.uniform(counter.data))
                cx.value(step, DISCARDED)
            if attempt.written - {counter} or not _is_worthwhile(cx, node, len(values)):
                return False
            last, attempt.is_counting = counter.data, False
            attempt.written.clear()
            attempt.read.add(counter)

            def body(lanes_of: Callable[..., Any]) -> None:
                counter.data = lanes_of(values)
                turn(cx, target, rest, {})

            self._in_lanes(cx, attempt, len(values), body)
            counter.data = last
            return True

        is_counter = counter and counter.kind == "comptime" and types.is_integer(counter.type)
        return bool(is_counter) and _is_worthwhile(cx, node, _FEWEST_TURNS) and self._try(cx, node, run)


def _can_come_first(step: nodes.Node, rest: nodes.Block) -> bool:
    """Whether a body's last statement runs in every turn, and needs none of the body's own names."""
    declared = {part.name for part in rest.statements if isinstance(part, nodes.Variable)}
    needs_rest = any(isinstance(part, nodes.Name) and part.name in declared for part in walk(step))
    return not needs_rest and not any(isinstance(part, nodes.Continue) for part in walk(rest))


def _is_worthwhile(cx: Context, node: nodes.For | nodes.While, turns: int) -> bool:
    """A loop that calls nothing can only be there for its variables."""
    if not _FEWEST_TURNS <= turns <= _MOST_TURNS or turns * cx.space.size > _MOST_LANES:
        return False
    return any(isinstance(part, nodes.Call | nodes.Builtin) for part in walk(node.body))
