"""What MLIR's types and bounds mean in the IR."""

from collections.abc import Iterable

from xdsl.dialects import builtin, stencil
from xdsl.ir import Attribute

from mpiwse.stencil.expr import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType
from mpiwse.stencil.frontends.mlir.refusal import Refusal, shortened

# The first and one past the last index of each array axis, in the file's own coordinates.
Bounds = tuple[tuple[int, int], ...]

MAX_COORDINATE = 10**9

SCALAR_TYPES: dict[Attribute, DType] = {
    builtin.f32: FLOAT32,
    builtin.f64: FLOAT64,
    builtin.i1: BOOL,
    builtin.i32: INT32,
    builtin.i64: INT64,
    builtin.IndexType(): INT64,
}


def scalar_dtype(type: Attribute) -> DType:
    if type not in SCALAR_TYPES:
        raise Refusal(f"the type {shortened(type)} is not supported. Use f32, f64, i1, i32, i64 or index.")
    return SCALAR_TYPES[type]


def element_dtype(type: Attribute) -> DType:
    """The type of the cells of a field, a temp or a memref."""
    if not isinstance(type, stencil.StencilType | builtin.MemRefType):
        raise Refusal(f"{shortened(type)} is not supported here: expected a field or a memref.")
    element = type.get_element_type()
    dtype = SCALAR_TYPES.get(element)
    if dtype is None or (dtype == BOOL and not isinstance(type, stencil.TempType)):
        raise Refusal(f"cells of type {shortened(element)} are not supported. Use f32, f64, i32, i64 or index.")
    return dtype


def rank_of(type: Attribute) -> int:
    rank = type.get_num_dims() if isinstance(type, builtin.ShapedType) else 0
    if not 1 <= rank <= 3:
        raise Refusal(f"{shortened(type)} has {rank} axes, and a grid has 1 to 3.")
    return rank


def bounds_of(attribute: Attribute | None) -> Bounds | None:
    """The bounds that a stencil type or a bounds attribute gives, if any."""
    if isinstance(attribute, stencil.StencilType):
        attribute = attribute.bounds
    if not isinstance(attribute, stencil.StencilBoundsAttr):
        return None
    bounds = tuple(zip(coordinates(attribute.lb), coordinates(attribute.ub), strict=False))
    if len(attribute.lb) != len(attribute.ub) or any(hi <= lo for lo, hi in bounds):
        raise Refusal(f"the bounds {format_bounds(bounds)} need an upper bound above each lower bound.")
    return bounds


def coordinates(numbers: Iterable[int]) -> tuple[int, ...]:
    checked = tuple(numbers)
    if any(abs(number) > MAX_COORDINATE for number in checked):
        raise Refusal(f"a bound or an offset is beyond {MAX_COORDINATE:,}, which is the limit.")
    return checked


def format_bounds(bounds: Iterable[tuple[int, int]]) -> str:
    return "x".join(f"[{lo},{hi}]" for lo, hi in bounds)
