"""Writes a random CSL function together with the same function in Python.

An expression is its text and a function of the variables; a statement's function changes them.
"""

import math
import operator
import random

import numpy as np

from tests.csl.compiler.number_types import F32, INTEGERS, Float, Integer

ARGUMENTS = 3
_U64, _INDEX = Integer(64, False), Integer(2, False)


def _quotient(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def _float_quotient(a, b):
    with np.errstate(all="ignore"):
        return float(np.float64(a) / np.float64(b))


_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_ON_INTEGERS = _ARITHMETIC | {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_DIVISIONS = {"/": _quotient, "%": lambda a, b: a - b * _quotient(a, b)}
_ON_FLOATS = _ARITHMETIC | {"/": _float_quotient}
_SHIFTS = {"<<": operator.lshift, ">>": operator.rshift}
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

HELPERS = """
fn second(a: anytype, b: anytype) @type_of(b) { return b; }
inline fn pick(test: bool, a: anytype, b: @type_of(a)) @type_of(a) { if (test) { return a; } return b; }
fn put(comptime T: type, place: *T, value: T) void { place.* = value; }
fn whole(x: anytype) i16 { return if (x > -30000.0 and x < 30000.0) @as(i16, x) else 0; }
fn float_word(comptime T: type, x: anytype) u64 { return if (x != x) 1 else @bitcast(T, x); }
"""


class _Break(Exception):
    pass


class _Continue(Exception):
    pass


class Writer:
    def __init__(self, seed, half):
        self.random = random.Random(seed)
        self.kinds = [*self.random.sample(INTEGERS, 4), F32, half]
        self.readable = {f"a{i}": _U64 for i in range(ARGUMENTS)}
        self.writable, self.names = {}, 0
        self.array_kind = self.random.choice(self.kinds)

    def _option(self, options):
        return self.random.choice(list(options.items()))

    def number(self, kind):
        if isinstance(kind, Float):
            return kind.of(self.random.uniform(-1, 1) * 10 ** self.random.randint(-5, 4) if self._odds(0.9) else 0.0)
        edges = [0, 1, -1, 2, 7, 2 ** (kind.bits - 1), 2 ** (kind.bits - 1) - 1]
        return kind.of(self.random.choice(edges) if self._odds(0.4) else self.random.getrandbits(64))

    def _odds(self, chance):
        return self.random.random() < chance

    def _leaf(self, kind):
        names = [name for name, each in self.readable.items() if each == kind]
        if names and self._odds(0.8):
            name = self.random.choice(names)
            return name, lambda v: v[name]
        if self._odds(0.5):
            name = self.random.choice(list(self.readable))
            return self._cast(kind, self.readable[name], (name, lambda v: v[name]))
        number = self.number(kind)
        return f"@as({kind}, {number!r})", lambda v: number

    def _cast(self, kind, source, operand):
        text, value = operand
        if isinstance(source, Float) and isinstance(kind, Integer):
            whole = abs(source.of(30000.0))
            return f"@as({kind}, whole({text}))", lambda v: kind.of(value(v) if abs(value(v)) < whole else 0)
        return f"@as({kind}, {text})", lambda v: kind.of(value(v))

    def expression(self, kind, depth):
        if depth <= 0:
            return self._leaf(kind)
        a, first = self.expression(kind, depth - 1)
        form = self.random.randrange(12)
        if form == 0:
            return f"(-{a})", lambda v: kind.of(-first(v))
        if form == 1:
            source = self.random.choice(self.kinds)
            return self._cast(kind, source, self.expression(source, depth - 1))
        if form == 2 and kind == self.array_kind and "table" in self.writable:
            i, index = self.expression(_INDEX, 1)
            return f"table[{i}]", lambda v: v["table"][index(v)]
        b, second = self.expression(kind, depth - self.random.randint(1, 2))
        if form in (3, 4):
            t, test = self.test(depth - 1)
            text = self.random.choice(
                [
                    f"(if ({t}) {a} else {b})",
                    f"pick({t}, {a}, {b})",
                    f"(switch (@as(u8, {t})) {{ 1, 5 => {a}, else => {b} }})",
                    f"(b{self._fresh()}: {{ if ({t}) break :b{self.names} {a}; break :b{self.names} {b}; }})",
                ]
            )
            return text, lambda v: first(v) if test(v) else second(v)
        if form == 5:
            return f"second({a}, .{{ .x = {a}, .y = {b} }}).y", second
        if isinstance(kind, Float):
            symbol, apply = self._option(_ON_FLOATS)
            # Double has more than twice the digits of these types, so rounding through it changes nothing.
            return f"({a} {symbol} {b})", lambda v: kind.of(apply(first(v), second(v)))
        return self._on_integers(kind, form, (a, first), (b, second))

    def _on_integers(self, kind, form, left, right):
        (a, first), (b, second) = left, right
        if form == 6:
            symbol, apply = self._option(_DIVISIONS)
            return f"({a} {symbol} ({b} | 1))", lambda v: kind.of(apply(first(v), second(v) | 1))
        if form == 7:
            symbol, apply = self._option(_SHIFTS)
            count = kind.bits + 2
            text = f"({a} {symbol} (@as(u16, {b}) % {count}))"
            return text, lambda v: kind.of(apply(first(v), second(v) % 2**16 % count))
        if form == 8:
            other = Integer(kind.bits, not kind.signed)
            text = f"@bitcast({kind}, ~@bitcast({other}, {a}) >> 1)"
            return text, lambda v: kind.of(other.of(~first(v)) >> 1)
        symbol, apply = self._option(_ON_INTEGERS)
        narrower = [k for k in INTEGERS if k.bits < kind.bits and (kind.signed or not k.signed)]
        if form == 9 and narrower:
            b, second = self.expression(self.random.choice(narrower), 1)
        return f"({b} {symbol} {a})", lambda v: kind.of(apply(second(v), first(v)))

    def test(self, depth):
        if depth > 0 and self._odds(0.4):
            (a, first), (b, second) = self.test(depth - 1), self.test(depth - 1)
            if self._odds(0.5):
                return f"({a} and !{b})", lambda v: first(v) and not second(v)
            return f"({a} or {b})", lambda v: first(v) or second(v)
        kind, (symbol, compare) = self.random.choice(self.kinds), self._option(_COMPARISONS)
        (a, first), (b, second) = self.expression(kind, depth - 1), self.expression(kind, depth - 1)
        return f"({a} {symbol} {b})", lambda v: compare(first(v), second(v))

    def _fresh(self):
        self.names += 1
        return self.names

    def _assignment(self):
        name, kind = self._option(self.writable)
        b, value = self.expression(kind, 3)
        if name == "table":
            i, index = self.expression(_INDEX, 1)
            return f"table[{i}] = {b};", lambda v: v["table"].__setitem__(index(v), value(v))
        if self._odds(0.2) and not name.startswith("packed"):
            return f"put({kind}, &{name}, {b});", lambda v: v.update({name: value(v)})
        symbol, apply = self._option(_ARITHMETIC | {"": lambda old, new: new})
        return f"{name} {symbol}= {b};", lambda v: v.update({name: kind.of(apply(v[name], value(v)))})

    def _loop(self, depth):
        name, (n, count) = f"i{self._fresh()}_", self.expression(_INDEX, 1)
        self.readable[name] = Integer(16, True)
        body, run = self.block(depth - 1, in_loop=True)
        del self.readable[name]

        def repeat(v):
            for turn in range(count(v)):
                v[name] = turn
                try:
                    run(v)
                except _Continue:
                    continue
                except _Break:
                    break

        if self._odds(0.5):
            return f"for (@range(i16, {n})) |{name}| {body}", repeat
        start = f"var {name}: i16 = 0; const stop{name}: i16 = {n};"
        return f"{{ {start} while ({name} < stop{name}) : ({name} += 1) {body} }}", repeat

    def statement(self, depth, in_loop):
        form = self.random.randrange(8) if depth else 0
        if form < 4:
            return self._assignment()
        if form == 4:
            return self._loop(depth)
        t, test = self.test(1)
        if form == 5 and in_loop:
            word, jump = self._option({"break": _Break, "continue": _Continue})

            def leave(v):
                if test(v):
                    raise jump

            return f"if ({t}) {word};", leave
        (a, then), (b, otherwise) = self.block(depth - 1, in_loop), self.block(depth - 1, in_loop)
        return f"if ({t}) {a} else {b}", lambda v: (then if test(v) else otherwise)(v)

    def block(self, depth, in_loop=False, length=2):
        name, kind = f"c{self._fresh()}", self.random.choice(self.kinds)
        text, value = self.expression(kind, 2)
        self.readable[name] = kind
        statements = [self.statement(depth, in_loop) for _ in range(length)]
        del self.readable[name]

        def run(v):
            v[name] = value(v)
            for _, each in statements:
                each(v)

        return f"{{\nconst {name} = {text};\n" + "\n".join(text for text, _ in statements) + "\n}", run

    def function(self):
        """The text after the function's name, and Python's version. Both give the bits of every variable."""
        small = [Integer(3, True), Integer(13, False), Integer(8, True)]
        variables = {f"v{i}": kind for i, kind in enumerate(self.kinds)}
        fields = {f"record.f{i}": kind for i, kind in enumerate(self.kinds[::2])}
        bit_fields = {f"packed_.f{i}": kind for i, kind in enumerate(small)}
        scalars = variables | fields | bit_fields
        first = {name: self.expression(kind, 1) for name, kind in scalars.items()}
        lines = [f"var {name}: {kind};" for name, kind in variables.items()]
        for name, layout, members in (("record", "", fields), ("packed_", "packed", bit_fields)):
            declared = ", ".join(f"{member[-2:]}: {kind}" for member, kind in members.items())
            lines.append(f"var {name}: {layout} struct {{ {declared} }};")
        lines += [f"var table: [4]{self.array_kind};", *(f"{name} = {text};" for name, (text, _) in first.items())]
        self.readable |= scalars
        self.writable = scalars | {"table": self.array_kind}
        body, run = self.block(2, length=6)
        results = scalars | {f"table[{i}]": self.array_kind for i in range(4)}

        def evaluate(arguments):
            v = {f"a{i}": argument for i, argument in enumerate(arguments)}
            v |= {name: value(v) for name, (_, value) in first.items()} | {"table": [self.array_kind.of(0)] * 4}
            run(v)
            v |= {f"table[{i}]": item for i, item in enumerate(v["table"])}
            return [1 if math.isnan(v[name]) else kind.word(v[name]) for name, kind in results.items()]

        words = ", ".join(
            f"{'float_word' if isinstance(kind, Float) else '@bitcast'}(u{kind.bits}, {name})"
            for name, kind in results.items()
        )
        parameters, result = ", ".join(f"a{i}: u64" for i in range(ARGUMENTS)), f"[{len(results)}]u64"
        return f"({parameters}) {result} {{\n" + "\n".join(
            [*lines, body, f"return {result}{{ {words} }}; }}"]
        ), evaluate
