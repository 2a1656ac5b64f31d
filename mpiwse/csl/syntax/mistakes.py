"""Says in a programmer's words why the parser could not go on."""

from collections.abc import Set

from mpiwse.csl.errors import CompileError
from mpiwse.csl.syntax.lexer import END, Token

CLOSERS = {"(": ")", "[": "]", "{": "}"}

_PUNCTUATION = (";", ",", ")", "]", "}", "=>", "->", ":", "=", "(", "{", "|", "else")
_ENDINGS = _PUNCTUATION[:6]
_LONGEST_QUOTE = 40

_LOOPS = "loop with 'for (@range(i16, n)) |i|' or 'while (i < n) : (i += 1)'"
_FOREIGN_WORDS = {
    **dict.fromkeys(("case", "default"), "the branches of a switch are written '1, 2 => ...,' and 'else => ...,'"),
    **dict.fromkeys(("elif", "elseif"), "write 'else if'"),
    **dict.fromkeys(("def", "func", "function"), "a function starts with 'fn'"),
    "do": _LOOPS,
    "let": "a declaration starts with 'const' or 'var'",
    "not": "write '!'",
    "pub": "every declaration of a module is public",
}
_C_TYPES = frozenset(("void", "bool", "char", "int", "long", "short", "unsigned", "float", "double", "f16", "f32")) | {
    f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)
}


def explain(tokens: list[Token], following: Token | None, accepted: Set[str]) -> CompileError:
    """The last of `tokens` was refused. `accepted` has the spellings, or else the types, that could have come."""
    found = tokens[-1]
    opened = _open_brackets(tokens[:-1])
    if found.type == END and opened:
        return CompileError(f"this '{tokens[opened[-1]].text}' is never closed", tokens[opened[-1]].span)
    if found.text in CLOSERS.values() and not opened:
        return CompileError(f"this '{found.text}' has nothing to close", found.span)
    if known := _known_mistake(tokens, following, accepted, opened):
        return known
    if "layout" in accepted and "LITERAL" not in accepted and "fn" in accepted and "var" in accepted:
        return CompileError(
            f"expected a declaration (const, var, param, fn, task, comptime or layout), found {_quote(found)}",
            found.span,
        )
    if "LITERAL" in accepted and "var" in accepted:
        return CompileError(f"expected a statement, found {_quote(found)}", found.span)

    previous = tokens[-2]
    wanted = _wanted(accepted)
    message = f"expected {wanted} after {_quote(previous)}, found {_quote(found)}"
    if wanted == "a name" and found.text.isalpha():
        return CompileError(f"{message}, which is a keyword", found.span)
    if opened and found.text in (*CLOSERS.values(), ";"):
        bracket = tokens[opened[-1]]
        closer = CLOSERS[bracket.text]
        if closer in accepted and closer != found.text:
            message += f"; the '{bracket.text}' at line {bracket.line}, column {bracket.column} is still open"
    # What is missing at the end of a line belongs there, and not before whatever comes next.
    return CompileError(message, previous.end if found.line > previous.line else found.span)


def _open_brackets(tokens: list[Token]) -> list[int]:
    opened = []
    for position, token in enumerate(tokens):
        if token.text in CLOSERS:
            opened.append(position)
        elif token.text in (")", "]", "}"):
            opened.pop()
    return opened


def _known_mistake(
    tokens: list[Token], following: Token | None, accepted: Set[str], opened: list[int]
) -> CompileError | None:
    """Habits from other languages, and slips whose cause is not where the parser stops."""
    found = tokens[-1]
    previous = tokens[-2] if len(tokens) > 1 else found
    before = tokens[-3].text if len(tokens) > 2 else ";"
    bracket = tokens[opened[-1]] if opened else None
    owner = tokens[opened[-1] - 1].text if opened else ""

    if bracket and previous.text in ("fn", "task") and found.type == "NAME" and before in (";", "{", "}"):
        return CompileError(
            f"a function cannot be declared inside a block; is a '}}' missing for the '{{' at line {bracket.line}?",
            previous.span,
        )
    for word in (previous, found):
        if word.text in _FOREIGN_WORDS and (word is previous or not bracket):
            return CompileError(f"CSL has no '{word.text}'; {_FOREIGN_WORDS[word.text]}", word.span)
    for kind, name, start in ((previous, found, before), (found, following, previous.text)):
        starts_clause = start in (";", "{", "}", "(", ",", "const", "var", "param") or kind is tokens[0]
        if kind.text in _C_TYPES and name and name.type == "NAME" and name.line == kind.line and starts_clause:
            if owner == "for":
                break
            return CompileError(
                "in CSL the type comes after the name, as in 'var count: i16' or 'fn f(count: i16) void'", kind.span
            )
    if owner == "for" and (found.text in (";", "=", "var") or previous.text in _C_TYPES):
        return CompileError(f"CSL has no 'for (;;)'; {_LOOPS}", found.span)
    if owner in ("if", "while") and found.text == "=":
        return CompileError("a condition cannot assign; to compare, write '=='", found.span)
    if found.text == "->" and "LITERAL" in accepted and previous.text == ")":
        return CompileError("a function's result type follows its ')' with no '->'", found.span)
    if found.text == "->" and ".*" in accepted:
        return CompileError("to reach a field through a pointer, write 'pointer.*.field'", found.span)
    if found.text == "]" and previous.text == "[" and "*" in accepted:
        return CompileError("expected a size or an index after '['; a pointer to many elements is '[*]T'", found.span)
    if found.text == "=" and owner != "" and bracket and bracket.text == "{" and "," in accepted and before in "{,":
        return CompileError(f"a field's name starts with a dot, as in '.{previous.text} = ...'", previous.span)
    if previous.text == "." and found.type == "NAME":
        return CompileError(
            f"'.{found.text}' needs a value or an enum before the dot, or else an initializer in which every item "
            "has a name",
            previous.span,
        )
    return None


def _wanted(accepted: Set[str]) -> str:
    if "LITERAL" in accepted:
        return "an expression" if "-" in accepted else "a type"
    if "NAME" in accepted:
        return "a name"
    # Any operand can be followed by a call or an initializer, but those are seldom what is missing.
    likely = _ENDINGS if "OPERATOR" in accepted else _PUNCTUATION
    choices = [text for text in likely if text in accepted and not (text == "(" and ".*" in accepted)]
    quoted = [f"'{text}'" for text in choices or sorted(text for text in accepted if not text.isupper())]
    return " or ".join(filter(None, (", ".join(quoted[:-1]), quoted[-1])))


def _quote(token: Token) -> str:
    if token.type == END:
        return "the end of the file"
    if token.text[0] in "\"'":
        return "a string" if token.text[0] == '"' else "a character"
    return f"'{token.text[:_LONGEST_QUOTE]}{'...' if len(token.text) > _LONGEST_QUOTE else ''}'"
