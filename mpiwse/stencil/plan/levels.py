"""Makes time levels cheap: copies only what a step leaves unwritten, and reuses the oldest buffer."""

from collections.abc import Sequence
from dataclasses import replace

from mpiwse.common.box import Box, without
from mpiwse.stencil import expr
from mpiwse.stencil.expr import Expr
from mpiwse.stencil.ir import Assign, Field, rotation_of

Rotation = tuple[str, ...]


def trim_carries(step: Sequence[Assign], rotations: Sequence[Rotation]) -> list[Assign]:
    """Drops from each carry the cells that are assigned before anything reads them."""
    trimmed = []
    for number, statement in enumerate(step):
        if not statement.carry:
            trimmed.append(statement)
            continue
        read: dict[Box, None] = {}
        overwritten = []
        for later in step[number + 1 :]:
            read |= dict.fromkeys(a.image(later.box) for a in later.accesses if a.field == statement.target)
            if later.target == statement.target:
                overwritten += without([later.written], read)
        needed = without([statement.box], overwritten)
        # Cells that never change are kept apart from the others, so that their copy can stop.
        fixed = without(needed, changing_cells(step, rotation_of(statement.target, rotations)))
        trimmed += [replace(statement, box=box) for box in fixed + without(needed, fixed)]
    return trimmed


def changing_cells(step: Sequence[Assign], rotation: Rotation) -> list[Box]:
    return list(dict.fromkeys(s.written for s in step if s.target in rotation and not s.carry))


def can_overwrite_oldest(step: Sequence[Assign], rotation: Rotation, fields: dict[str, Field]) -> bool:
    """Whether the newest level may go straight into the buffer of the oldest, cell by cell."""
    oldest, newest = rotation[0], rotation[-1]
    if not fields[newest].scratch or any(s.target == oldest for s in step):
        return False
    gone: list[Box] = []
    for statement in step:
        # With two levels the carry would copy each cell onto itself.
        writes = statement.target == newest and not (statement.carry and len(rotation) == 2)
        for access in statement.accesses:
            if access.field == oldest:
                in_place = writes and (access.indices != fields[oldest].centre or type(statement) is not Assign)
                cells = access.image(statement.box)
                if any(cells.overlaps(box) for box in ([*gone, statement.box] if in_place else gone)):
                    return False
        if writes:
            gone.append(statement.written)
    return True


def renamed(step: Sequence[Assign], old: str, new: str) -> list[Assign]:
    def rename(node: Expr) -> Expr:
        is_old = node.op == "read" and node.detail.field == old
        return expr.read(new, node.detail.indices, node.dtype) if is_old else node

    return [replace(s, target=new if s.target == old else s.target, value=expr.rewrite(s.value, rename)) for s in step]
