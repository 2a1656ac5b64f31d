"""Random loads, applies, combines and stores, against a cell-by-cell evaluation with value semantics."""

import random
from functools import cache

import numpy as np
import pytest

NAMES = "abcd"
X, Y = (-5, 9), (-4, 8)
# Cells within this many steps of a store are inside the fields.
REACH = 4


class RandomProgram:
    """Writes the text, and beside each operation a Python function that does it to a table of values."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.reach = [], {}
        outer = [f"%{name}" for name in NAMES]
        self.setup, temps = self.block(outer, [])
        self.carried = self.random.sample(outer, self.random.randint(0, 4))
        self.inner = [f"%in{place}" for place in range(len(self.carried))]
        self.yielded = self.random.sample(self.inner, len(self.inner))
        self.results = [f"%end{place}" for place in range(len(self.carried))]
        head, types = "scf.for %i = %c0 to %c1 step %c1", ", ".join(["!f"] * len(self.carried))
        pairs = ", ".join(map("{} = {}".format, self.inner, self.carried))
        self.lines.append(
            f"{', '.join(self.results)} = {head} iter_args({pairs}) -> ({types}) {{" if pairs else head + " {"
        )
        self.step, _ = self.block(self.inner + [name for name in outer if name not in self.carried], temps)
        self.lines.append(f"scf.yield {', '.join(self.yielded)} : {types} }}" if pairs else "}")
        self.finish, _ = self.block(outer + self.results, temps)

    @property
    def text(self):
        return "\n".join([
            f"!f = !stencil.field<{list(X)}x{list(Y)}xf64>",
            "!t = !stencil.temp<?x?xf64>",
            f"func.func @f({', '.join(f'%{name}: !f' for name in NAMES)}) {{",
            "%c0 = arith.constant 0 : index",
            "%c1 = arith.constant 1 : index",
            *self.lines,
            "return }",
        ])  # fmt: skip

    def evaluate(self, fields, steps):
        final = {name: array.copy() for name, array in fields.items()}
        values = {f"%{name}": array for name, array in final.items()}
        for action in self.setup:
            action(values)
        held = [values[name] for name in self.carried]
        for _ in range(steps):
            values.update(zip(self.inner, held, strict=True))
            for action in self.step:
                action(values)
            held = [values[name] for name in self.yielded]
        values.update(zip(self.results, held, strict=True))
        for action in self.finish:
            action(values)
        return final

    def block(self, fields, temps):
        temps, actions = list(temps), []
        kinds = self.random.choices([self.load, self.apply, self.combine, self.store], [2, 3, 1, 4], k=10)
        for kind in [self.load, *kinds, self.store]:
            actions.append(kind(f"%t{len(self.lines)}", fields, temps))
        return actions, temps

    def define(self, name, temps, reach, make):
        temps.append(name)
        self.reach[name] = reach
        return lambda values: values.update({name: cache(make(dict(values)))})

    def load(self, name, fields, temps):
        field = self.random.choice(fields)
        self.lines.append(f"{name} = stencil.load {field} : !f -> !t")

        def make(values):
            copy = values[field].copy()
            return lambda x, y: copy[x - X[0], y - Y[0]]

        return self.define(name, temps, 0, make)

    def apply(self, name, fields, temps):
        p, q = self.random.choices([temp for temp in temps if self.reach[temp] < REACH], k=2)
        i, j, k, m = self.random.choices([-1, 0, 0, 1], k=4)
        self.lines.append(f"""{name} = stencil.apply(%p = {p} : !t, %q = {q} : !t) -> (!t) {{
          %u = stencil.access %p[{i}, {j}] : !t
          %v = stencil.access %q[{k}, {m}] : !t
          %w = arith.constant 0.25 : f64
          %x = arith.mulf %v, %w : f64
          %y = arith.subf %u, %x : f64
          stencil.return %y : f64 }}""")

        def make(values):
            return lambda x, y: values[p](x + i, y + j) - values[q](x + k, y + m) / 4

        return self.define(name, temps, max(self.reach[p], self.reach[q]) + 1, make)

    def combine(self, name, fields, temps):
        (p, q), dim, index = (
            self.random.choices(temps, k=2),
            self.random.randrange(2),
            self.random.randrange(5),
        )
        self.lines.append(f"{name} = stencil.combine {dim} at {index} lower = ({p} : !t) upper = ({q} : !t) : !t")

        def make(values):
            return lambda *cell: values[p if cell[dim] < index else q](*cell)

        return self.define(name, temps, max(self.reach[p], self.reach[q]), make)

    def store(self, name, fields, temps):
        temp, field = self.random.choice(temps), self.random.choice(fields)
        (x0, x1), (y0, y1) = (
            (lo + REACH, hi - REACH) if self.random.random() < 0.6 else sorted(self.random.sample(range(5), 2))
            for lo, hi in (X, Y)
        )
        self.lines.append(f"stencil.store {temp} to {field}(<[{x0}, {y0}], [{x1}, {y1}]>) : !t to !f")

        def action(values):
            for x in range(x0, x1):
                for y in range(y0, y1):
                    values[field][x - X[0], y - Y[0]] = values[temp](x, y)

        return action


@pytest.mark.long(quick=7)
@pytest.mark.parametrize(("seed", "engine"), [*((seed, "numpy") for seed in range(60)), (63, "fused")])
def test_random_program(mlir, seed, engine):
    program, steps = RandomProgram(seed), seed % 5
    fields = mlir.arrays(" ".join(NAMES), (X[1] - X[0], Y[1] - Y[0]), np.float64)
    mlir.check(program.text, fields, program.evaluate(fields, steps), steps=steps, engine=engine)
