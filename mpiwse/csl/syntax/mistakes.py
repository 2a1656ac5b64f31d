"""Says in a programmer's words why the parser could not go on."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

from mpiwse.csl.errors import CompileError
from mpiwse.csl.syntax.lexer import END, Token

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_PUNCTUATION = (";", ",", ")", "]", "}", "=>", "->", ":", "=", "(", "{", "|", "else")
_ENDINGS = _PUNCTUATION[:6]
_LONGEST_QUOTE = 40

_LOOPS = "loop with 'for (@range(i16, n)) |i|' or 'while (i < n) : (i += 1)'"
_FOREIGN_WORDS = {
    **dict.fromkeys(("case", "default"), "the branches of a switch are written '1, 2 => ...,' and 'else => ...,'"),
    **dict.fromkeys(("def", "func", "function"), "a function starts with 'fn'"),
    "let": "a declaration starts with 'const' or 'var'",
    "not": "write '!'",
    "pub": "every declaration of a module is public",
}
_C_TYPES = frozenset(("void", "bool", "char", "int", "long", "short", "unsigned", "float", "double", "f16", "f32")) | {
    f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)
}
_STATEMENT_STARTS = ("", ";", "{", "}")


@dataclass
class Stop:
    """Where the parser stopped: it refused the last of `tokens`."""

    tokens: list[Token]
    following: Token | None
    # What it would have taken: spellings, or for a token that has many, its type.
    accepted: Set[str]

    def text(self, back: int) -> str:
        """The token that came `back` places before the refused one, or nothing if the file starts later."""
        return self.tokens[-1 - back].text if back < len(self.tokens) else ""

    @cached_property
    def _opened(self) -> list[int]:
        opened = []
        for position, token in enumerate(self.tokens[:-1]):
            if token.text in _CLOSERS:
                opened.append(position)
            elif token.text in _CLOSERS.values():
                opened.pop()
        return opened

    @property
    def bracket(self) -> Token | None:
        """The innermost one that is open."""
        return self.tokens[self._opened[-1]] if self._opened else None

    @property
    def before_bracket(self) -> str:
        return self.tokens[self._opened[-1] - 1].text if self._opened else ""


def explain(stop: Stop) -> CompileError:
    return _unbalanced(stop) or _foreign_habit(stop) or _bad_initializer(stop) or _unexpected(stop)


def _unbalanced(stop: Stop) -> CompileError | None:
    found, bracket = stop.tokens[-1], stop.bracket
    if not bracket:
        if found.text in _CLOSERS.values():
            return CompileError(f"this '{found.text}' has nothing to close", found.span)
    elif found.type == END:
        return CompileError(f"this '{bracket.text}' is never closed", bracket.span)
    elif found.type == "NAME" and stop.text(1) in ("fn", "task") and stop.text(2) in _STATEMENT_STARTS:
        return CompileError(
            f"a function cannot be declared inside a block; is a '}}' missing for the '{{' at line {bracket.line}?",
            stop.tokens[-2].span,
        )
    return None


def _foreign_habit(stop: Stop) -> CompileError | None:
    found, accepted = stop.tokens[-1], stop.accepted
    if stop.before_bracket == "for" and (found.text in (";", "=", "var") or stop.text(1) in _C_TYPES):
        return CompileError(f"CSL has no 'for (;;)'; {_LOOPS}", found.span)
    if stop.before_bracket in ("if", "while") and found.text == "=":
        return CompileError("a condition cannot assign; to compare, write '=='", found.span)

    # Except at the start of a declaration, a foreign word passes for a name and the parser stops one token later.
    back = 0 if END in accepted else 1
    word, after = stop.tokens[-1 - back], found if back else stop.following
    if stop.text(back + 1) in (*_STATEMENT_STARTS, "(", ",", "const", "var", "param"):
        if word.text in _FOREIGN_WORDS and stop.text(back + 1) not in ("const", "var", "param"):
            return CompileError(f"CSL has no '{word.text}'; {_FOREIGN_WORDS[word.text]}", word.span)
        if word.text in _C_TYPES and after and after.type == "NAME" and after.line == word.line:
            return CompileError(
                "in CSL the type comes after the name, as in 'var count: i16' or 'fn f(count: i16) void'", word.span
            )

    if stop.text(1) == ":" and "while" in accepted and "LITERAL" not in accepted:
        return CompileError(
            f"a declaration starts with 'const' or 'var'; or, if '{stop.text(2)}' is a label, a block or a loop "
            "must follow it",
            stop.tokens[-3].span,
        )
    if found.text == "->" and stop.text(1) == ")" and "LITERAL" in accepted:
        return CompileError("a function's result type follows its ')' with no '->'", found.span)
    if found.text == "->" and ".*" in accepted:
        return CompileError("to reach a field through a pointer, write 'pointer.*.field'", found.span)
    if found.text == "]" and stop.text(1) == "[":
        return CompileError("expected a size or an index after '['; a pointer to many elements is '[*]T'", found.span)
    return _disguised_keyword(stop)


def _disguised_keyword(stop: Stop) -> CompileError | None:
    """`elif (a) {}` and `do {}` read as initializers, so the parser may stop well past them."""
    nesting = 0
    for token, before in zip(stop.tokens[-2:0:-1], stop.tokens[-3::-1], strict=False):
        nesting = max(nesting + (token.text in _CLOSERS.values()) - (token.text in _CLOSERS), 0)
        if token.text == ";" and not nesting:
            break
        if token.text in ("elif", "elseif") and before.text == "}":
            return CompileError(f"CSL has no '{token.text}'; write 'else if'", token.span)
        if token.text == "do" and before.text in _STATEMENT_STARTS:
            return CompileError(f"CSL has no 'do'; {_LOOPS}", token.span)
    return None


def _bad_initializer(stop: Stop) -> CompileError | None:
    found, accepted, bracket = stop.tokens[-1], stop.accepted, stop.bracket
    if accepted == {".", "}"}:
        return CompileError(
            f"expected '.name = value' as in the items before, or '}}', found {_quote(found)}", found.span
        )
    if found.type == "NAME" and stop.text(1) == ".":
        return CompileError(
            f"'.{found.text}' needs a value or an enum before the dot, or else an initializer in which every item "
            "has a name",
            stop.tokens[-2].span,
        )
    if not bracket or bracket.text != "{":
        return None
    if found.text == "," and stop.before_bracket == "=" and ";" in accepted:
        return CompileError("a list of values starts with '.{', or with its type as in '[2]i16{1, 2}'", bracket.span)
    if found.text == "=" and "," in accepted:
        if stop.text(2) in ("{", ","):
            return CompileError(f"a field's name starts with a dot, as in '.{stop.text(1)} = 1'", stop.tokens[-2].span)
        # Without the comma, the next field was read as a member of the value before it.
        if stop.text(2) == ".":
            last = stop.tokens[-4]
            return CompileError(f"expected ',' after {_quote(last)}, before the field '.{stop.text(1)}'", last.end)
    return None


def _unexpected(stop: Stop) -> CompileError:
    found, accepted, bracket = stop.tokens[-1], stop.accepted, stop.bracket
    if {"var", "layout"} <= accepted:
        what = (
            "a statement" if "LITERAL" in accepted else "a declaration (const, var, param, fn, task, comptime, layout)"
        )
        return CompileError(f"expected {what}, found {_quote(found)}", found.span)
    previous = stop.tokens[-2]
    wanted = _wanted(accepted)
    message = f"expected {wanted} after {_quote(previous)}, found {_quote(found)}"
    if wanted == "a name" and found.text.isalpha() and found.line == previous.line:
        message += ", which is a keyword"
    elif bracket and _CLOSERS[bracket.text] in accepted and found.text in (*_CLOSERS.values(), ";"):
        message += f"; the '{bracket.text}' at line {bracket.line}, column {bracket.column} is still open"
    # What is missing at the end of a line belongs there, and not before whatever comes next.
    return CompileError(message, previous.end if found.line > previous.line else found.span)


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
