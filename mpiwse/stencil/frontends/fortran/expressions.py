"""From the parser's expression nodes to ours."""

from typing import Any

from mpiwse.stencil.frontends.fortran.syntax import Apply, ImpliedDo, Literal, Name, Node, Operation, Span, Unsupported

_BINARY = {"Level_2_Expr", "Add_Operand", "Mult_Operand", "Level_4_Expr", "Or_Operand", "Equiv_Operand", "Level_5_Expr"}
_APPLICATIONS = {"Part_Ref", "Function_Reference", "Intrinsic_Function_Reference", "Structure_Constructor", "Call_Stmt"}
_SPELLINGS = {".eq.": "==", ".ne.": "/=", ".lt.": "<", ".le.": "<=", ".gt.": ">", ".ge.": ">="}


def class_of(node: Any) -> str:
    return type(node).__name__


def items_of(node: Any) -> Any:
    return getattr(node, "items", ())


def listed(node: Any) -> list[Any]:
    if node is None:
        return []
    return list(node.items) if class_of(node).endswith("_List") else [node]


def word(node: Any) -> str:
    return str(node).lower()


def optional(node: Any) -> Node | None:
    return None if node is None else expression(node)


def span(bounds: Any) -> Span:
    return Span(*map(optional, bounds))


def expression(node: Any) -> Node:
    kind = class_of(node)
    if kind in ("Name", "Type_Name"):
        return Name(word(node))
    items = items_of(node)
    if kind == "Char_Literal_Constant":
        return Literal("character", items[0][1:-1])
    base = {"Int": "integer", "Real": "real", "Logical": "logical"}.get(kind.removeprefix("Signed_").split("_")[0])
    if base and kind.endswith("_Literal_Constant"):
        suffix = items[1] and (Literal("integer", items[1]) if items[1].isdigit() else Name(word(items[1])))
        return Literal(base, word(items[0]).replace(" ", ""), suffix or None)
    if kind in _BINARY:
        operator = word(items[1]).replace(" ", "")
        return Operation(_SPELLINGS.get(operator, operator), (expression(items[0]), expression(items[2])))
    if kind in ("Level_2_Unary_Expr", "And_Operand"):
        return Operation(word(items[0]), (expression(items[1]),))
    if kind == "Parenthesis":
        return Operation("()", (expression(items[1]),))
    if kind in ("Subscript_Triplet", "Case_Value_Range"):
        return span(items)
    if kind in _APPLICATIONS:
        return application(items[0], listed(items[1]))
    if kind in ("Array_Section", "Substring") and class_of(items[0]) == "Name":
        return Apply(word(items[0]), (span(items[1].items),))
    if kind == "Array_Constructor" and class_of(items[1]) != "Ac_Spec":
        return Operation("[]", tuple(map(expression, listed(items[1]))))
    if kind == "Ac_Implied_Do":
        variable, bounds = items[1].items
        return ImpliedDo(tuple(map(expression, listed(items[0]))), word(variable), span(bounds))
    if kind == "Io_Implied_Do":
        variable, *bounds = items[1].items
        return ImpliedDo(tuple(map(expression, listed(items[0]))), word(variable), span(bounds))
    if kind == "Stop_Code":
        return Literal("integer", str(node))
    if kind == "Level_3_Expr":
        return Unsupported(str(node), (expression(items[0]), expression(items[2])), is_text=True)
    return Unsupported(str(node))


def application(name: Any, given: list[Any]) -> Apply:
    named = [each for each in given if class_of(each) in ("Actual_Arg_Spec", "Component_Spec")]
    plain = tuple(expression(each) for each in given if not any(each is other for other in named))
    return Apply(word(name), plain, tuple((word(each.items[0]), expression(each.items[1])) for each in named))
