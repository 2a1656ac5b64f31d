"""The arithmetic of the DSD builtins, over one run of elements. Elements are done in order, whatever overlaps."""

from mpiwse.csl.core.floats import decode, encode, power_of_two, sum_for_rounding, to_integer
from mpiwse.csl.core.state import Core, Tile
from mpiwse.csl.core.traps import is_trapped, of_element
from mpiwse.csl.isa import Format, VectorOp
from mpiwse.native.primitives import (
    apart,
    bits_of_double,
    bits_of_single,
    copy_bytes,
    f32_at,
    fused_single,
    inline,
    leading_zeros,
    single_of_bits,
    trailing_zeros,
    u16_at,
    u32_at,
)
from mpiwse.native.records import F32, Array

_SHORTEST_VECTOR = 8


@inline
def _signed16(word: int) -> int:
    return (word ^ 0x8000) - 0x8000


def _float_element(op: int, a: int, b: int, multiplier: int, form: int) -> int:
    """`op` is the f32 operation, whatever the format."""
    x, y, sign = decode(a, form), decode(b, form), 1 << (31 if form == Format.F32 else 15)
    if op == VectorOp.FADDS:
        return encode(x + y, form)
    if op == VectorOp.FSUBS:
        return encode(x - y, form)
    if op == VectorOp.FMULS:
        return encode(x * y, form)
    if op == VectorOp.FMACS:
        return encode(sum_for_rounding(x, y * decode(multiplier, form)), form)
    if op == VectorOp.FMAXS:
        return b if y > x or x != x else a
    if op == VectorOp.FNEGS:
        return a ^ sign
    if op == VectorOp.FABSS:
        return a & ~sign
    if op == VectorOp.FSCALES:
        return encode(x * power_of_two(_signed16(b)), form)
    if op == VectorOp.FNORMS and x != 0 and x - x == 0:
        return encode(x * power_of_two(1023 - (bits_of_double(x) >> 52 & 0x7FF)), form)
    return a


def _element(core: Core, op: int, a: int, b: int, multiplier: int, half: int) -> int:
    if op in (VectorOp.MOV32, VectorOp.MOV16):
        return a
    if op < VectorOp.MOV16:
        return _float_element(op, a, b, multiplier, Format.F32)
    if op < VectorOp.FADDHS:
        return _float_element(op - VectorOp.MOV16, a, b, multiplier, half)
    if op == VectorOp.FADDHS:
        return bits_of_single(single_of_bits(a) + decode(b, half))
    if op == VectorOp.FMACHS:
        return bits_of_single(sum_for_rounding(single_of_bits(a), decode(b, half) * decode(multiplier, half)))
    if op == VectorOp.FH2S:
        return bits_of_single(decode(a, half))
    if op == VectorOp.FS2H:
        return encode(single_of_bits(a), half)
    if op in (VectorOp.FH2XP16, VectorOp.FS2XP16):
        return to_integer(decode(a, half if op == VectorOp.FH2XP16 else Format.F32), 16, True)
    if op in (VectorOp.XP162FH, VectorOp.XP162FS):
        return encode(_signed16(a), half if op == VectorOp.XP162FH else Format.F32)
    if op in (VectorOp.ADD16, VectorOp.ADDC16):
        total = a + b + (core.carry if op == VectorOp.ADDC16 else 0)
        core.carry = total >> 16
        return total
    if op == VectorOp.SUB16:
        return a - b
    if op == VectorOp.AND16:
        return a & b
    if op == VectorOp.OR16:
        return a | b
    if op == VectorOp.XOR16:
        return a ^ b
    if op == VectorOp.SLL16:
        return a << min(b, 16)
    if op == VectorOp.SLR16:
        return a >> min(b, 16)
    if op == VectorOp.SAR16:
        return _signed16(a) >> min(b, 16)
    if op == VectorOp.CLZ:
        return leading_zeros(a) - 48
    if op == VectorOp.CTZ:
        return trailing_zeros(a | 1 << 16)
    ones = 0
    while a:
        a, ones = a & a - 1, ones + 1
    return ones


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


@apart
def _vectorised(tile: Tile, op: int, count: int, multiplier: int) -> bool:
    """Does the common float32 runs with vector instructions. False if this is not one."""
    out, a, b = tile.run_address[0], tile.run_address[1], tile.run_address[2]
    a_stride, b_stride = tile.run_stride[1], tile.run_stride[2]
    if op <= VectorOp.FMOVS:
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
    is_long = count >= _SHORTEST_VECTOR and op <= VectorOp.FMACS and tile.run_stride[0] == 4
    if not (is_long and not core.traps and _vectorised(tile, op, count, multiplier)):
        _one_by_one(tile, core, op, count, multiplier, site)


@apart
def _one_by_one(tile: Tile, core: Core, op: int, count: int, multiplier: int, site: int) -> None:
    out, a, b = tile.run_address[0], tile.run_address[1], tile.run_address[2]
    out_stride, a_stride, b_stride = tile.run_stride[0], tile.run_stride[1], tile.run_stride[2]
    out_size, a_size, b_size = (
        tile.element_bytes[3 * op],
        tile.element_bytes[3 * op + 1],
        tile.element_bytes[3 * op + 2],
    )
    for i in range(count):
        x, y = _read(a + i * a_stride, a_size), _read(b + i * b_stride, b_size)
        result = _element(core, op, x, y, multiplier, tile.half_format)
        if core.traps and is_trapped(tile, core, of_element(tile, op, x, y, multiplier, result), site):
            return
        if out_size == 4:
            u32_at(out + i * out_stride)[0] = result
        else:
            u16_at(out + i * out_stride)[0] = result
