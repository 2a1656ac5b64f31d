"""Follows each buffer that the function allocates: is it written before it is read, and how long kept?"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mpiwse.common.box import Box, without
from mpiwse.common.errors import InputError
from mpiwse.stencil.frontends.mlir.axes import Layout
from mpiwse.stencil.frontends.mlir.dataflow import Buffer, Dataflow
from mpiwse.stencil.ir import Assign


class _Touch(NamedTuple):
    writes: bool
    cells: Box
    origin: str


class Allocations:
    def __init__(self, flow: Dataflow, layout: Layout, phases: Iterable[Sequence[Assign]]) -> None:
        self.flow, self.layout = flow, layout
        self.setup, self.step, self.finish = map(_touches, phases)
        self.rotation_of = {buffer: rotation for rotation in flow.rotations for buffer in rotation}

    def is_scratch(self, buffer: Buffer) -> bool:
        """False if a step leaves something in it for later: then it is part of the program's state."""
        if buffer.returned or buffer in self.rotation_of:
            return False
        step = self.step[buffer.name]
        if not any(touch.writes for touch in step):
            return True
        return not any(self._first_unwritten(buffer, touches) for touches in (step, self.finish[buffer.name]))

    def check_written_before_read(self, buffer: Buffer) -> None:
        if touch := self._first_unwritten(buffer, self._history(buffer)):
            cells = self.layout.describe(buffer, touch.cells)
            raise InputError(
                f"{touch.origin}: this reads %{buffer.name} over {cells}, "
                "where nothing has been stored since it was allocated."
            )

    def _history(self, buffer: Buffer) -> Iterator[_Touch]:
        """What happens to the buffer as it moves through its rotation. Later rounds add nothing new."""
        rotation = self.rotation_of.get(buffer, (buffer,))
        start, steps = rotation.index(buffer), self.flow.steps
        yield from self.setup[buffer.name]
        for step in range(min(steps, len(rotation))):
            yield from self.step[rotation[(start - step) % len(rotation)].name]
        yield from self.finish[rotation[(start - steps) % len(rotation)].name]

    def _first_unwritten(self, buffer: Buffer, touches: Iterable[_Touch]) -> _Touch | None:
        unwritten = [self.layout.box(buffer, buffer.bounds)]
        for touch in touches:
            if touch.writes:
                unwritten = without(unwritten, [touch.cells])
            elif part := next((box for box in unwritten if box.overlaps(touch.cells)), None):
                return touch._replace(cells=part & touch.cells)
        return None


def _touches(statements: Sequence[Assign]) -> dict[str, list[_Touch]]:
    touches: dict[str, list[_Touch]] = defaultdict(list)
    for statement in statements:
        for access in statement.accesses:
            touches[access.field].append(_Touch(False, access.image(statement.box), statement.origin))
        touches[statement.target].append(_Touch(True, statement.box, statement.origin))
    return touches
