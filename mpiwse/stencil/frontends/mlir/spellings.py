"""Brings the spellings of earlier xDSL releases, and of MLIR itself, to the ones that xDSL reads today."""

import re
from collections.abc import Callable

from xdsl.dialects import stencil
from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, i32
from xdsl.ir import Operation

STRING = r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"'

RENAMED_OPERATIONS = {"arith.maxf": "arith.maximumf", "arith.minf": "arith.minimumf", "math.abs": "math.absf"}

_NAME = r"%[\w$.#-]++"
# Integers and commas. The oldest files give each integer a type.
_INTEGERS = r"(?:[-\d,\s]|:\s*+i\d++)++"
_LIST = rf"\[{_INTEGERS}\]"
_ELEMENT = r"(?:[a-z]\w*+)"
_TYPE = r"(?:!?[\w.]++(?:<[^<>]*+>)?+)"


def _untyped(integers: str) -> str:
    return re.sub(r":\s*+i\d++", "", integers)


def _sized_type(match: re.Match[str]) -> str:
    """Types once had sizes, with -1 for unknown, and left the position to the `lb` of a cast."""
    sizes = re.findall(r"-?\d+|\?", _untyped(match[2]))
    known = match[1] == "field" and not {"-1", "?"} & set(sizes)
    extents = "".join(f"[0,{size}]x" if known else "?x" for size in sizes)
    return f"!stencil.{match[1]}<{extents}{match[3]}>"


def _rule(pattern: str, replacement: str | Callable[[re.Match[str]], str]) -> Callable[[str], str]:
    compiled = re.compile(f"{pattern}|{STRING}")

    def replace(match: re.Match[str]) -> str:
        if match[0].startswith('"'):
            return match[0]
        new = match.expand(replacement) if isinstance(replacement, str) else replacement(match)
        return new + "\n" * (match[0].count("\n") - new.count("\n"))

    return lambda text: compiled.sub(replace, text)


_RULES = (
    # ^0
    _rule(r"\^(\d++)", r"^bb\1"),
    # #stencil.index<1, 0>, #stencil.index[1, 0] and #stencil.index<[1 : i64, 0 : i64]>
    _rule(
        rf"#stencil\.index(?:<({_INTEGERS})>|\[({_INTEGERS})\]|<\[({_INTEGERS})\]>)",
        lambda match: f"#stencil.index<[{_untyped(match[1] or match[2] or match[3])}]>",
    ),
    # stencil.store %t to %f ([0, 0] : [8, 8]) and #stencil.bounds[0, 0] : [8, 8]
    _rule(rf"(to\s++{_NAME}\s*+\(\s*+|#stencil\.bounds)({_LIST}\s*+):(\s*+{_LIST})", r"\1<\2,\3>"),
    # stencil.index 0 [0, 0] and unroll [1, 2]
    _rule(rf"(stencil\.index\s++\d++\s*+|unroll\s*+)({_LIST})", r"\1<\2>"),
    # stencil.buffer %t : TYPE
    _rule(
        rf"(stencil\.buffer\s++{_NAME}\s*+:\s*+)({_TYPE})(?!\s*+->)",
        lambda match: f"{match[0]} -> {' '.join(match[2].split())}",
    ),
    # !stencil.field<8x8xf32> and !stencil.field<[8 : i64, 8 : i64], f32>
    _rule(rf"!stencil\.(field|temp)<((?:\d++x)++)({_ELEMENT})>", _sized_type),
    _rule(rf"!stencil\.(field|temp)<\[({_INTEGERS})\],\s*+({_ELEMENT})>", _sized_type),
    # !llvm.ptr<f64>
    _rule(r"!llvm\.ptr<f\d++>", "!llvm.ptr"),
    # A single result type without parentheses, in front of a region.
    _rule(rf"->(\s*+)({_TYPE})(?=\s*+\{{)", r"->\1(\2)"),
    # mlir-opt defines its locations after their uses.
    _rule(r"loc\(#[\w$-]++\)", "loc(unknown)"),
)


def modernise_text(text: str) -> str:
    """Rewrites text that has no comments. Strings and line numbers stay as they are."""
    for rule in _RULES:
        text = rule(text)
    return text


def modernise_operation(op: Operation) -> None:
    """Mends the attributes of an operation that was parsed from generic syntax."""
    if not op.name.startswith("stencil."):
        return
    attributes, properties = op.attributes, op.properties
    given = {**attributes, **properties}
    sizes = given.get("operandSegmentSizes", given.get("operand_segment_sizes"))
    for name in ("operandSegmentSizes", "operand_segment_sizes"):
        attributes.pop(name, None)
        properties.pop(name, None)

    if isinstance(op, stencil.ApplyOp) and sizes is None:
        inputs = len(op.operands) if op.results else len(op.regions[0].block.args)
        sizes = DenseArrayBase.from_list(i32, [inputs, len(op.operands) - inputs])
    elif isinstance(op, stencil.CombineOp) and sizes is None:
        sizes = DenseArrayBase.from_list(i32, [len(op.results), len(op.results), 0, 0])
    if sizes is not None:
        (attributes if isinstance(op, stencil.CombineOp) else properties)["operandSegmentSizes"] = sizes

    if isinstance(op, stencil.AccessOp):
        attributes.update(properties)
        properties.clear()
    elif isinstance(op, stencil.IndexOp | stencil.CombineOp):
        for name in ("dim", "index"):
            if isinstance(number := properties.get(name), IntegerAttr):
                properties[name] = IntegerAttr.from_index_int_value(number.value.data)
    elif isinstance(op, stencil.StoreOp | stencil.CastOp) and "bounds" not in given:
        lb, ub = given.get("lb"), given.get("ub")
        if isinstance(lb, stencil.IndexAttr) and isinstance(ub, stencil.IndexAttr):
            properties.clear()
            bounds = stencil.StencilBoundsAttr(lb, ub)
            (properties if isinstance(op, stencil.StoreOp) else attributes)["bounds"] = bounds
