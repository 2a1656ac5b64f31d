"""A program in which every PE sends two messages to every PE, itself too."""

import numpy as np

from tests.csl.core.bench import build, local_tasks

MESSAGES = 'const mp = @import_module("<message_passing>", .{ .input_queue_id = 6, .output_queue_id = 7 });\n'


def _message(sender, turn):
    return [10000 * sender + 40 * turn + place for place in range(1 + (7 * sender + 5 * turn) % 32)]


def everyone_to_everyone(width, height):
    pes = width * height
    code = f"""{MESSAGES}
      const place = @import_module("<layout>");
      export var inbox = @zeros([{2 * pes * 32}]u32);
      var letter = @zeros([32]u32);
      var sent: u16 = 0;
      var received: u16 = 0;
      task send_next() void {{
        if (sent == {2 * pes}) return;
        const me = place.get_y_coord() * {width} + place.get_x_coord();
        const to = (me + sent / 2) % {pes};
        for (@range(u16, 32)) |i| {{ letter[i] = 10000 * @as(u32, me) + 40 * @as(u32, sent) + @as(u32, i); }}
        const length = 1 + (7 * me + 5 * sent) % 32;
        mp.send_message(to % {width}, to / {width}, &letter, length, .{{ .activate = send_next_id }});
        sent += 1;
      }}
      task receive_next() void {{
        if (received == {2 * pes}) {{ done(); return; }}
        mp.recv_message(@ptrcast([*]u32, &inbox[32 * received]), .{{ .activate = receive_next_id }});
        received += 1;
      }}
      fn main() void {{ mp.init(); @activate(send_next_id); @activate(receive_next_id); }}
      {local_tasks("send_next", "receive_next")}"""
    return build(*[code] * pes, width=width)


def inboxes(finished):
    """Each PE's messages, by sender and otherwise as they came."""
    rows = finished.read_all("inbox", np.uint32).reshape(finished.program.width * finished.program.height, -1, 32)
    return [sorted(each.tolist(), key=lambda message: message[0] // 10000) for each in rows]


def expected_inboxes(width, height):
    pes = range(width * height)
    turns = [[(sender, 2 * ((pe - sender) % len(pes)) + copy) for sender in pes for copy in (0, 1)] for pe in pes]
    return [[(_message(*turn) + [0] * 32)[:32] for turn in each] for each in turns]
