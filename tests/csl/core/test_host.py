"""When the host's commands are served, by a program that has not come to rest."""

import numpy as np
import pytest

from mpiwse.csl.device.device import Device, Region
from mpiwse.csl.errors import Stall
from tests.csl.core.bench import build, eastward, local_tasks, main, on_both_machines
from tests.csl.programs import compile_files

pytestmark = on_both_machines

EXPORT = 'var pointer: [*]u32 = &notes; comptime { @export_symbol(pointer, "notes"); }'
NAME = '@export_name("notes", [*]u32, true);'


def launched(program, queues="real"):
    device = Device(program, queues, max_cycles=5_000_000)
    device.start()
    device.launch("main", [])
    return device


def first_note(device, x=0):
    out = np.zeros((1, 1, 1), np.uint32)
    device.read("notes", Region(x, 0, 1, 1), out, 32)
    return out.item()


def test_a_copy_waits_for_the_fabric_to_settle(arch):
    sender = "fn main() void { done(); dawdle(); send(2, 7); }"
    receiver = main("@mov32(part(&notes, 0, 1), input(2, 1), .{ .async = true });")
    device = launched(build(sender + EXPORT, receiver + EXPORT, layout=eastward(2) + NAME, arch=arch))
    assert (first_note(device, 1), device.stop()) == (7, [])


def test_a_copy_from_a_program_that_never_settles_goes_ahead_with_a_warning(arch):
    code = "task count() void { dawdle(); notes[0] += 1; @activate(count_id); }" + local_tasks("count")
    device = launched(build(code + main("@activate(count_id);") + EXPORT, layout=NAME, arch=arch))
    assert 0 < first_note(device) < first_note(device)
    assert "raced" in device.stop()[0]


def test_a_copy_cannot_interrupt_a_task_that_waits(arch):
    device = launched(build("fn main() void { done(); note(receive(2)); }" + EXPORT, layout=NAME, arch=arch))
    with pytest.raises(Stall, match="inside a task, while the host waits to copy from 'notes'"):
        first_note(device)


def test_a_stream_waits_for_unblock_cmd_stream(arch):
    layout = """const memcpy = @import_module("<memcpy/get_params>", .{ .width = 1, .height = 1, .MEMCPYH2D_1 = 2 });
        layout {
          @set_rectangle(1, 1); @export_name("main", fn() void);
          @set_tile_code(0, 0, "pe.csl", .{ .memcpy_params = memcpy.get_params(0) });
        }"""
    pe = """param memcpy_params; const sys = @import_module("<memcpy/memcpy>", memcpy_params);
        fn main() void {} comptime { @export_symbol(main); }"""
    device = launched(compile_files({"layout.csl": layout, "pe.csl": pe}, arch))
    with pytest.raises(Stall, match=r"(?s)to stream on colour 2.*unblock_cmd_stream"):
        device.stream_in(2, Region(0, 0, 1, 1), np.ones((1, 1, 1), np.uint32))


def test_a_task_that_polls_sees_what_the_host_writes(arch):
    code = "task poll() void { if (notes[0] == 0) @activate(poll_id) else notes[0] += 1; }" + local_tasks("poll")
    device = launched(build(code + main("@activate(poll_id);") + EXPORT, layout=NAME, arch=arch))
    device.write("notes", Region(0, 0, 1, 1), np.full((1, 1, 1), 7, np.uint32), 32)
    assert first_note(device) == 8


def test_a_copy_does_not_change_what_was_sent_before_it(arch):
    sender = main("if (note_count == 0) @mov32(output(2, 40), part(&notes, 0, 40)); note_count = 1;")
    receiver = main("if (note_count == 1) @mov32(part(&notes, 0, 40), input(2, 40)); note_count = 1;")
    device = launched(build(sender + EXPORT, receiver + EXPORT, layout=eastward(2) + NAME, arch=arch), "elastic")
    device.write("notes", Region(0, 0, 2, 1), np.full((1, 2, 1), 7, np.uint32), 32)
    device.launch("main", [])
    assert (first_note(device, 0), first_note(device, 1)) == (7, 0)
