"""Applies a DSD operation to one run of elements. Elements are done in order, whatever overlaps."""

from mpiwse.csl.core.state import Core, Tile
from mpiwse.csl.core.traps import is_trapped, of_element
from mpiwse.csl.isa import Format
from mpiwse.csl.vector_ops import VectorOp, element, sets_carry
from mpiwse.native.primitives import (
    apart,
    copy_bytes,
    f32_at,
    fused_single,
    inline,
    single_of_bits,
    u16_at,
    u32_at,
)
from mpiwse.native.records import F32, Array

_SHORTEST_VECTOR = 8


@inline
def _loop(op: int, count: int, out: Array[F32], a: Array[F32], b: Array[F32], b_step: int, factor: float) -> None:
    fixed = b[0]
    for i in range(count):
        y = b[i] if b_step else fixed
        if op == VectorOp.FADDS:
            out[i] = a[i] + y
        elif op == VectorOp.FSUBS:
            out[i] = a[i] - y
        elif op == VectorOp.FMULS:
            out[i] = a[i] * y
        else:
            out[i] = fused_single(y, factor, a[i])


@inline
def _loops(op: int, count: int, out: int, a: int, b: int, b_stride: int, factor: float) -> None:
    """A loop for each pattern, since the vectoriser takes work in place for an overlap unless it sees one pointer."""
    to = f32_at(out)
    if not b_stride and out == a:
        _loop(op, count, to, to, f32_at(b), 0, factor)
    elif not b_stride:
        _loop(op, count, to, f32_at(a), f32_at(b), 0, factor)
    elif out == a:
        _loop(op, count, to, to, f32_at(b), 1, factor)
    elif out == b:
        _loop(op, count, to, f32_at(a), to, 1, factor)
    else:
        _loop(op, count, to, f32_at(a), f32_at(b), 1, factor)


@inline
def _has_fast_path(op: int) -> bool:
    return op in (VectorOp.MOV32, VectorOp.FMOVS, VectorOp.FADDS, VectorOp.FSUBS, VectorOp.FMULS, VectorOp.FMACS)


@apart
def _vectorised(tile: Tile, op: int, count: int, multiplier: int) -> bool:
    """Does the common float32 runs with vector instructions. False if this is not one."""
    out, a, b = tile.run_address[0], tile.run_address[1], tile.run_address[2]
    a_stride, b_stride = tile.run_stride[1], tile.run_stride[2]
    if op in (VectorOp.MOV32, VectorOp.FMOVS):
        if a_stride == 4 and not a < out < a + 4 * count:
            copy_bytes(out, a, 4 * count)
            return True
        if a_stride == 0 and not out <= a < out + 4 * count:
            word, to = u32_at(a)[0], u32_at(out)
            for i in range(count):
                to[i] = word
            return True
        return False
    if a_stride == 0 and op in (VectorOp.FADDS, VectorOp.FMULS):
        a, b, a_stride, b_stride = b, a, b_stride, a_stride
    if a_stride != 4 or not (b_stride == 4 or (b_stride == 0 and not out - 4 < b < out + 4 * count)):
        return False
    if op == VectorOp.FADDS:
        _loops(VectorOp.FADDS, count, out, a, b, b_stride, 0.0)
    elif op == VectorOp.FSUBS:
        _loops(VectorOp.FSUBS, count, out, a, b, b_stride, 0.0)
    elif op == VectorOp.FMULS:
        _loops(VectorOp.FMULS, count, out, a, b, b_stride, 0.0)
    else:
        _loops(VectorOp.FMACS, count, out, a, b, b_stride, single_of_bits(multiplier))
    return True


@inline
def _read(address: int, size: int) -> int:
    return u32_at(address)[0] if size == 4 else u16_at(address)[0]


@inline
def compute(tile: Tile, core: Core, op: int, count: int, multiplier: int, site: int) -> None:
    """Over the runs that `tile.run_address` and `tile.run_stride` describe."""
    if core.traps or not _has_fast_path(op):
        _one_by_one(tile, core, op, count, multiplier, site)
    elif not (count >= _SHORTEST_VECTOR and tile.run_stride[0] == 4 and _vectorised(tile, op, count, multiplier)):
        _singles(tile, tile.arithmetic[op], count, multiplier)


@apart
def _singles(tile: Tile, arithmetic: int, count: int, multiplier: int) -> None:
    """`_one_by_one` with all formats known, for the short runs that real queues give."""
    out, a, b = tile.run_address[0], tile.run_address[1], tile.run_address[2]
    for _ in range(count):
        x, y = u32_at(a)[0], u32_at(b)[0]
        u32_at(out)[0] = element(arithmetic, x, y, multiplier, 0, Format.F32, Format.F32, Format.F32)
        out, a, b = out + tile.run_stride[0], a + tile.run_stride[1], b + tile.run_stride[2]


@apart
def _one_by_one(tile: Tile, core: Core, op: int, count: int, multiplier: int, site: int) -> None:
    out, a, b = tile.run_address[0], tile.run_address[1], tile.run_address[2]
    out_stride, a_stride, b_stride = tile.run_stride[0], tile.run_stride[1], tile.run_stride[2]
    out_size, a_size, b_size = (
        tile.element_bytes[3 * op],
        tile.element_bytes[3 * op + 1],
        tile.element_bytes[3 * op + 2],
    )
    arithmetic, form = tile.arithmetic[op], tile.element_formats[3 * op]
    a_form, b_form = tile.element_formats[3 * op + 1], tile.element_formats[3 * op + 2]
    for i in range(count):
        x, y = _read(a + i * a_stride, a_size), _read(b + i * b_stride, b_size)
        result = element(arithmetic, x, y, multiplier, core.carry, form, a_form, b_form)
        if sets_carry(arithmetic):
            core.carry = result >> 16
        if core.traps and is_trapped(tile, core, of_element(tile, op, x, y, multiplier, result), site):
            return
        if out_size == 4:
            u32_at(out + i * out_stride)[0] = result
        else:
            u16_at(out + i * out_stride)[0] = result
