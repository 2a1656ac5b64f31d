"""Random multicast trees with switches and filters, and what each PE should then hear."""

import random
from dataclasses import dataclass, field

import numpy as np

from tests.csl.core.bench import ADVANCE, build, commands, route

COLORS = (2, 3, 4, 5)
LONGEST = 40
STEPS = {"WEST": (-1, 0), "EAST": (1, 0), "SOUTH": (0, 1), "NORTH": (0, -1)}
OPPOSITE = {"WEST": "EAST", "EAST": "WEST", "SOUTH": "NORTH", "NORTH": "SOUTH"}

# Every PE runs the same code, and finds its part in `plan`: for each colour, the wavelets to send before and after
# a switch command, and those that a microthread is to take. A data task takes the rest.
# `order` and `clock` depend on how the colours race.
_CODE = f"""
    export var plan = @zeros([6, 3]u16);
    export var words = @zeros([6, {2 * LONGEST}]u32);
    export var heard = @zeros([6, {2 * LONGEST}]u32);
    export var counts = @zeros([6]u16);
    export var order: u32 = 0;
    export var clock = @zeros([3]u16);
    const time = @import_module("<time>");
    fn happen(event: u32) void {{ order = order * 31 + event; time.get_timestamp(&clock); }}
    fn row(array: *[6, {2 * LONGEST}]u32, c: u16, first: u16, count: u16) mem1d_dsd {{
      return @get_dsd(mem1d_dsd, .{{ .base_address = &array.*[c, first], .extent = count }});
    }}"""
_FOR_EACH_COLOR = """
    task hear#(word: u32) void { heard[#, counts[#]] = word; counts[#] += 1; happen(#); }
    task switch#() void {
      @mov32(output_with(#, 1, .{ .control = true }), @as(u32, COMMAND), .{ .async = true, .activate = rest# });
    }
    task rest#() void {
      happen(10 + #);
      @mov32(output(#, plan[#, 1]), row(&words, #, plan[#, 0], plan[#, 1]), .{ .async = true });
    }
    fn start#() void {
      counts[#] = plan[#, 2];
      if (plan[#, 0] > 0) {
        @mov32(output(#, plan[#, 0]), row(&words, #, 0, plan[#, 0]), .{ .async = true, .activate = switch# });
      } else {
        @mov32(row(&heard, #, 0, plan[#, 2]), input(#, plan[#, 2]), .{ .async = true, .unblock = data_id(#) });
      }
    }
    comptime {
      @bind_data_task(hear#, data_id(#)); @block(data_id(#));
      @bind_local_task(switch#, @get_local_task_id(10 + #)); @bind_local_task(rest#, @get_local_task_id(20 + #));
    }""".replace("COMMAND", str(commands(ADVANCE)))
_CODE += "".join(_FOR_EACH_COLOR.replace("#", str(color)) for color in COLORS)
_CODE += "fn main() void { time.enable_tsc(); start2(); start3(); start4(); start5(); done(); }"
RESULTS = ("heard", "counts", "order", "clock")


@dataclass
class Node:
    """A router of a tree. `tx` has its sides before the switch command and after it."""

    rx: str
    tx: tuple[set, set] = field(default_factory=lambda: (set(), set()))
    # Its filter admits one wavelet in this many.
    period: int = 1


class Traffic:
    def __init__(self, seed, width, height):
        self.random, self.width, self.height, self.layout = random.Random(seed), width, height, ""
        self.plan = np.zeros((height, width, 6, 3), np.uint16)
        self.words = np.random.default_rng(seed).integers(1, 1 << 32, (height, width, 6, 2 * LONGEST), np.uint32)
        self.heard = np.zeros_like(self.words)
        for color in COLORS:
            root = self.random.randrange(width), self.random.randrange(height)
            tree = self._grow(root)
            self._route(color, tree)
            self._predict(color, tree, root)

    def _grow(self, root):
        tree = {root: Node("RAMP")}
        for _ in range(6 * self.width * self.height):
            (x, y), side = self.random.choice(list(tree)), self.random.choice(list(STEPS))
            child = x + STEPS[side][0], y + STEPS[side][1]
            if child not in tree and 0 <= child[0] < self.width and 0 <= child[1] < self.height:
                tree[child] = Node(OPPOSITE[side], period=self.random.choice((1, 1, 2, 3)))
                tree[x, y].tx[0].add(side)
                tree[x, y].tx[1].update([side] * (self.random.random() < 0.85))
                for sides in tree[child].tx:
                    sides.update(["RAMP"] * (self.random.random() < 0.7))
        return tree

    def _route(self, color, tree):
        for (x, y), node in tree.items():
            before, after = (", ".join(sorted(sides)) for sides in node.tx)
            more = f".switches = .{{ .pos1 = .{{ .tx = .{{ {after} }} }} }},"
            if node.period > 1:
                more += (
                    f".filter = .{{ .kind = .{{ .counter = true }}, .count_data = true, .limit1 = {node.period - 1} }}"
                )
            self.layout += route(x, color, node.rx, before, more, y=y)

    def _predict(self, color, tree, root):
        first, second = self.random.randint(1, LONGEST), self.random.randrange(LONGEST)
        self.plan[root[1], root[0], color, :2] = first, second
        pending = [(root, [(index, int(index >= first)) for index in range(first + second)])]
        while pending:
            (x, y), passing = pending.pop()
            node = tree[x, y]
            taken = [index for index, phase in passing[:: node.period] if "RAMP" in node.tx[phase]]
            self.heard[y, x, color, : len(taken)] = self.words[root[1], root[0], color, taken]
            self.plan[y, x, color, 2] = self.random.randint(0, len(taken))
            for side in sorted(node.tx[0] - {"RAMP"}):
                onward = [(index, phase) for index, phase in passing if side in node.tx[phase]]
                pending.append(((x + STEPS[side][0], y + STEPS[side][1]), onward))

    def compile(self, arch):
        return build(*[_CODE] * (self.width * self.height), width=self.width, layout=self.layout, arch=arch)

    @property
    def inputs(self):
        return {"plan": self.plan, "words": self.words}
