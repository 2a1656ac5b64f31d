"""A stage as an LLVM function that computes it over a range of columns.

    void stage(i64 x0, i64 x1, i64 y0, i64 y1, i64 step, i64 *origins)

`origins` has, for each of `operands(stage)`, the address that cell (0, 0, 0) would have. Strides are
constants, so a neighbour costs no register. The vectors are written out rather than left to the
optimiser, which cannot know that a stage's reads and writes never collide.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from mpiwse.common.box import Triple
from mpiwse.fabric.memory import Layout
from mpiwse.stencil import expr
from mpiwse.stencil.engines.vector_code import I64, VectorBuilder, scalar_type
from mpiwse.stencil.expr import Access, Expr
from mpiwse.stencil.plan.plan import Stage

# Two rows of x are computed together, and share the loads that they have in common.
_ROWS = 2
_MOST_NODES_FOR_ROWS = 400


def operands(stage: Stage) -> list[str]:
    return list(dict.fromkeys([stage.target, *stage.offsets]))


def emit_stage(
    module: Any, name: str, stage: Stage, layouts: Mapping[str, Layout], grid: Triple, vector_bytes: int
) -> None:
    _StageCode(stage_function(module, name), stage, layouts, grid, vector_bytes).emit()


def stage_function(module: Any, name: str) -> Any:
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * 5 + [ir.PointerType()]), name)
    function.attributes.add("nounwind")
    return function


def load_origins(builder: Any, stage: Stage, origins: Any) -> dict[str, Any]:
    return {
        name: builder.load(builder.gep(origins, [I64(i)], source_etype=I64), typ=ir.PointerType())
        for i, name in enumerate(operands(stage))
    }


@contextmanager
def counting(builder: Any, lo: Any, end: Any, stride: int) -> Iterator[Any]:
    before, loop = builder.block, builder.append_basic_block("loop")
    builder.branch(loop)
    builder.position_at_end(loop)
    position = builder.phi(I64)
    position.add_incoming(lo, before)
    yield position
    following = builder.add(position, I64(stride))
    position.add_incoming(following, builder.block)
    after = builder.append_basic_block("after")
    builder.cbranch(builder.icmp_signed("!=", following, end), loop, after)
    builder.position_at_end(after)


class _StageCode:
    def __init__(
        self, function: Any, stage: Stage, layouts: Mapping[str, Layout], grid: Triple, vector_bytes: int
    ) -> None:
        self.stage, self.layouts = stage, layouts
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        self.nodes = expr.walk(stage.value)
        x0, x1, y0, y1, self.step, origins = function.args
        self.ranges = [(x0, x1), (y0, y1), tuple(map(I64, stage.box.spans[2]))]
        self.origins = load_origins(builder, stage, origins)
        # Vectors run along the axis that is contiguous in memory: z, unless the grid is flat.
        self.inner = max((axis for axis in range(3) if grid[axis] > 1), default=2)
        widest = max(node.dtype.itemsize for node in self.nodes if node.op == "read" or node is stage.value)
        enough = 1 << (stage.box.shape[self.inner] - 1).bit_length()
        self.vectors = VectorBuilder(builder, min(vector_bytes // widest, enough))

    def emit(self) -> None:
        x0, x1 = self.ranges[0]
        shares_loads = any(len({dx for dx, _ in offsets}) > 1 for offsets in self.stage.offsets.values())
        if self.inner > 0 and shares_loads and self.stage.box.shape[0] > 1 and len(self.nodes) <= _MOST_NODES_FOR_ROWS:
            x0 = self._strided_loop(x0, x1, _ROWS, lambda x: self._axis(1, [x], _ROWS))
        self.ranges[0] = x0, x1
        self._axis(0, [], 1)
        self.builder.ret_void()

    def _axis(self, axis: int, at: list[Any], rows: int) -> None:
        """The loops over this axis and those within it, for the cell whose outer coordinates are `at`."""
        lo, hi = self.ranges[axis]
        if axis < self.inner:
            self._strided_loop(lo, hi, 1, lambda p: self._axis(axis + 1, [*at, p], rows))
            return
        builder, lanes = self.builder, self.vectors.lanes
        within = [I64(0)] * (2 - axis)
        rest = self._strided_loop(lo, hi, lanes, lambda p: self._cells([*at, p, *within], rows, None))
        if axis < 2:
            with builder.if_then(builder.icmp_signed("<", rest, hi)):
                self._cells([*at, rest, *within], rows, builder.sub(hi, rest))
        elif left := self.stage.box.shape[2] % lanes:
            self._cells([*at, I64(self.stage.box.hi[2] - left)], rows, I64(left))

    def _strided_loop(self, lo: Any, hi: Any, stride: int, body: Callable[[Any], None]) -> Any:
        """Runs `body` for each whole stride from `lo`, and gives the position at which it stopped."""
        builder = self.builder
        end = builder.sub(hi, builder.and_(builder.sub(hi, lo), I64(stride - 1)))
        with builder.if_then(builder.icmp_signed("<", lo, end)), counting(builder, lo, end, stride) as position:
            body(position)
        return end

    def _cells(self, at: list[Any], rows: int, count: Any) -> None:
        """One vector of cells in each row. With `count`, only that many lanes are kept."""
        builder, vectors = self.builder, self.vectors
        pointers: dict[Any, Any] = {}
        loaded: dict[Any, Any] = {}
        values: list[dict[Expr, Any]] = [{} for _ in range(rows)]
        for node in self.nodes:
            for row, known in enumerate(values):
                if node.op == "read":
                    known[node] = self._load(node.detail, at, row, pointers, loaded)
                elif node.args:
                    known[node] = vectors.operation(node, [known[arg] for arg in node.args])
                else:
                    known[node] = self._leaf(node, at, row)
        target = self.layouts[self.stage.target]
        own = Access(self.stage.target, expr.centre(target.axes))
        for row, known in enumerate(values):
            result, address = known[self.stage.value], self._address(own, at, row, 0, pointers)[1]
            if count is not None:
                wanted = builder.icmp_signed("<", self._ramp(), vectors.splat(count))
                result = builder.select(wanted, result, builder.load(address, typ=result.type, align=1))
            builder.store(result, address, align=1)

    def _ramp(self) -> Any:
        return ir.Constant(self.vectors.vector_type(expr.INT64), list(range(self.vectors.lanes)))

    def _leaf(self, node: Expr, at: list[Any], row: int) -> Any:
        builder, vectors = self.builder, self.vectors
        if node.op == "const":
            return vectors.constant(node.detail, node.dtype)
        if node.op == "step":
            return vectors.splat(self.step)
        axis, (scale, offset) = node.detail
        first = builder.add(builder.mul(at[axis], I64(scale)), I64(offset + scale * row if axis == 0 else offset))
        if axis != self.inner:
            return vectors.splat(first)
        return (builder.add if scale > 0 else builder.sub)(vectors.splat(first), self._ramp())

    def _address(
        self, access: Access, at: list[Any], row: int, extra: int, pointers: dict[Any, Any]
    ) -> tuple[Any, Any]:
        """The address of a cell, and a key that is equal for equal addresses."""
        builder, layout = self.builder, self.layouts[access.field]
        element = scalar_type(layout.dtype)
        steps = tuple(index.scale * stride for index, stride in zip(access.indices, layout.strides, strict=True))
        if (access.field, steps) not in pointers:
            pointer = self.origins[access.field]
            for position, step in zip(at, steps, strict=True):
                pointer = builder.gep(pointer, [builder.mul(position, I64(step))], source_etype=element)
            pointers[access.field, steps] = pointer
        offset = extra + row * steps[0] + sum(i.offset * s for i, s in zip(access.indices, layout.strides, strict=True))
        address = builder.gep(pointers[access.field, steps], [I64(offset)], source_etype=element)
        return (access.field, steps, offset), address

    def _load(self, access: Access, at: list[Any], row: int, pointers: dict[Any, Any], loaded: dict[Any, Any]) -> Any:
        builder, vectors, dtype = self.builder, self.vectors, self.layouts[access.field].dtype
        direction = access.indices[self.inner].scale
        key, address = self._address(access, at, row, min(direction, 0) * (vectors.lanes - 1), pointers)
        if key not in loaded:
            if direction == 0:
                loaded[key] = vectors.splat(builder.load(address, typ=scalar_type(dtype)))
            else:
                cells = builder.load(address, typ=vectors.vector_type(dtype), align=1)
                loaded[key] = cells if direction > 0 else vectors.shuffled(cells, reversed(range(vectors.lanes)))
        return loaded[key]
