"""<tile_config>, judged by what the router and the scheduler then do."""

import pytest

from tests.csl.library.programs import compile_code, imports, on_both_machines, run_alone, run_program

# Colour 3 on queue 2, for a PE that talks to itself or to its neighbours.
LANE = """
  const config = @import_module("<tile_config>");
  const control = @import_module("<control>");
  const lane = @get_color(3);
  const input = @get_input_queue(2);
  const output = @get_output_queue(2);
  const sent = @get_dsd(fabout_dsd, .{ .fabric_color = lane, .output_queue = output, .extent = 1 });
  const commands = @get_dsd(fabout_dsd, .{ .fabric_color = lane, .output_queue = output, .extent = 1,
    .control = true });
  fn send(value: u32) void { @mov32(sent, value); }
  fn command(code: control.opcode) void { @mov32(commands, control.encode_single_payload(code, true, {}, 0)); }
  fn receive() u32 {
    var value: u32 = 0;
    @mov32(&value, @get_dsd(fabin_dsd, .{ .input_queue = input, .extent = 1 }));
    return value;
  }
  comptime {
    @initialize_queue(input, .{ .color = lane });
    if (@is_arch("wse3")) @initialize_queue(output, .{ .color = lane });
  }
"""
LOOP = ".routes = .{ .rx = .{ RAMP }, .tx = .{ RAMP } }"


def run_row(arch, middle, ends):
    """Three PEs whose colour starts in teardown. Each end listens to the middle, and gives all that it hears."""
    code = f"""{LANE}
      const colors = config.color_config;
      const switches = config.switch_config;
      const io = colors.fabric_io;
      const op = control.opcode;
      param x: u16;
      var heard: u16 = 0;
      task hear(value: u32) void {{ out[heard] = value; heard += 1; }}
      fn run() void {{
        if (x == 1) {{ {middle} }} else {{
          if (x == 0) colors.reset_routes(lane, .{{ .rx = EAST, .tx = .{{ RAMP }} }})
          else colors.reset_routes(colors.get_color_config_addr(lane), .{{ .rx = [1]direction{{ WEST }}, .tx = RAMP }});
          {ends}
          config.teardown.exit(lane);
        }}
        sys.unblock_cmd_stream();
      }}
      comptime {{
        @set_local_color_config(lane, .{{ {LOOP}, .teardown = true }});
        @bind_data_task(hear, @get_data_task_id(if (@is_arch("wse2")) lane else input));
      }}"""
    arrays = {"out": ("u32", 6)}
    out = run_program(compile_code(code, arrays, width=3, params=".x = x", arch=arch), arrays, {})["out"]
    return [[value for value in heard if value] for heard in out[0].tolist()]


@on_both_machines
def test_routes_are_rewritten(arch):
    middle = """
      colors.reset_routes(lane, .{ .rx = RAMP, .tx = [2]direction{ WEST, NORTH } });
      colors.clear_io_direction(lane, io.TX_NORTH);
      colors.set_io_direction(lane, io.TX_EAST);
      colors.toggle_io_direction(lane, io.TX_WEST);
      colors.toggle_io_direction(lane, io.TX_RAMP);
      config.teardown.exit(lane);
      send(7);"""
    assert run_row(arch, middle, "") == [[], [7], [7]]


@on_both_machines
def test_switches_are_rewritten(arch):
    middle = """
      colors.reset_routes(lane, .{ .rx = RAMP, .tx = WEST });
      switches.set_tx_switch_pos3(lane, NORTH);
      switches.set_invalid_for_all_switch_positions(lane);
      switches.set_tx_switch_pos1(lane, EAST);
      switches.set_switch_pos(switches.switch_pos.POS2, lane, RAMP, switches.switch_select.OUTPUT);
      switches.set_ring_mode(switches.get_switch_config_addr(lane, switches.ring_mode), switches.ring_mode.RING_MODE);
      switches.set_current_switch_position(lane, 1);
      config.teardown.exit(lane);
      for (@range(u32, 1, 5, 1)) |value| { send(value); command(op.SWITCH_ADV); }"""
    assert run_row(arch, middle, "") == [[3], [2], [1, 4]]


@pytest.mark.parametrize(("mode", "heard"), [("ALWAYS_POP", []), ("NO_POP", [2])])
def test_the_pop_mode_decides_whether_the_next_router_obeys(mode, heard):
    middle = f"""
      colors.reset_routes(lane, .{{ .rx = RAMP, .tx = EAST }});
      switches.set_pop_mode(lane, switches.pop_mode.{mode});
      config.teardown.exit(lane);
      send(1); command(op.SWITCH_ADV); send(2); command(op.SWITCH_RST); send(3);"""
    ends = "colors.clear_io_direction(lane, io.TX_RAMP); switches.set_rxtx_switch_pos1(lane, WEST, RAMP);"
    assert run_row("wse3", middle, ends)[2] == heard


def test_a_filter_is_retuned():
    declarations = f"""{LANE}
      comptime {{ @set_local_color_config(lane, .{{ {LOOP}, .filter = .{{ .kind = .{{ .counter = true }},
        .count_data = true }} }}); }}"""
    body = """
      const id = @get_filter_id(lane);
      config.filters.set_active_limit(id, 3);
      config.filters.set_max_counter(id, 1);
      config.filters.set_counter(id, 2);
      for (@range(u32, 8)) |value| { send(value); }
      for (@range(u16, 4)) |i| { out[i] = receive(); }"""
    assert run_alone(declarations, body, {"out": ("u32", 4)})["out"].tolist() == [2, 3, 6, 7]


def test_a_filter_is_retuned_in_half_wavelets():
    declarations = f"""{LANE}
      const filters = config.filters;
      comptime {{ @set_local_color_config(lane, .{{ {LOOP}, .filter = .{{ .kind = .{{ .counter = true }},
        .count_data = true, .limit1 = 9, .max_counter = 3, .init_counter = 5 }} }}); }}
      fn describe(at: u16) void {{
        out[at] = filters.get_pass_count(0);
        out[at + 1] = filters.get_drop_count(0);
        out[at + 2] = filters.get_counter_value(0);
        out[at + 3] = @as(u32, @get_int(filters.get_state(0)));
      }}"""
    body = """
      describe(0);
      filters.set_pass_count(0, 4);
      filters.set_drop_count(0, 6);
      for (@range(u32, 9)) |value| { send(value); }
      for (@range(u16, 4, 8, 1)) |i| { out[i] = receive(); }
      describe(8);
      filters.set_counter_value(0, 2);
      filters.set_state(0, filters.counter_filter_state.PASS);
      for (@range(u32, 10, 15, 1)) |value| { send(value); }
      for (@range(u16, 12, 14, 1)) |i| { out[i] = receive(); }"""
    out = run_alone(declarations, body, {"out": ("u32", 14)}, arch="wse3")["out"].tolist()
    assert out == [8, 12, 2, 1, 2, 3, 7, 8, 4, 6, 0, 1, 10, 14]


@pytest.mark.parametrize("urgent", [10, 11, 12])
def test_the_task_of_high_priority_runs_first(urgent):
    tasks = "".join(
        f"""task task{id}() void {{ if (out[0] == 0) out[0] = {id}; }}
            comptime {{ @bind_local_task(task{id}, @get_local_task_id({id}));
              task_priority.set_task_priority(@get_local_task_id({id})); }}"""
        for id in (10, 11, 12)
    )
    body = "".join(
        f"task_priority.clear_task_priority(@get_local_task_id({id}));" for id in (10, 11, 12) if id != urgent
    )
    body += "".join(f"@activate(@get_local_task_id({id}));" for id in (10, 11, 12))
    assert run_alone(imports("tile_config/task_priority") + tasks, body, {"out": ("u16", 1)})["out"][0] == urgent


@on_both_machines
def test_queue_status_shows_a_blocked_colour_filling_its_queue(arch):
    declarations = f"""{LANE}
      const outputs = config.output_queue_status;
      const inputs = config.input_queue_status;
      comptime {{ @set_local_color_config(lane, .{{ {LOOP}, .teardown = true }}); }}"""
    body = """
      out[0] = @as(u32, outputs.all_empty(outputs.get()) and outputs.none_full(outputs.get()));
      while (!outputs.is_full(outputs.get(), output)) : (out[1] += 1) { send(5); }
      out[2] = @as(u32, outputs.is_empty(outputs.get(), output));
      out[3] = @as(u32, inputs.is_empty(inputs.get(), input));
      config.teardown.exit(lane);
      for (@range(u32, out[1])) |i| { out[4] += receive(); }"""
    was_empty, sent, is_empty, input_empty, total = run_alone(declarations, body, {"out": ("u32", 5)}, arch=arch)["out"]
    assert (was_empty, is_empty, input_empty, total) == (1, 0, 1, 5 * sent)
    # The router holds two more.
    assert sent == {"wse2": 6, "wse3": 8}[arch] + 2


def test_a_teardown_task_finds_its_colour():
    declarations = f"""{LANE}
      task torn_down() void {{
        const pending = config.teardown.get_pending();
        out = [3]u32{{ pending, @as(u32, config.teardown.is_pending(pending, lane)),
          @as(u32, config.teardown.is_pending(pending, @get_color(19))) }};
      }}
      comptime {{
        @set_local_color_config(lane, .{{ {LOOP} }});
        @bind_local_task(torn_down, config.teardown.get_task_id());
      }}"""
    assert run_alone(declarations, "command(control.opcode.TEARDOWN);", {"out": ("u32", 3)})["out"].tolist() == [
        8,
        1,
        0,
    ]


def test_flushed_queues_move_to_another_colour():
    declarations = f"""{LANE}
      const second = @get_color(4);
      const flush = config.queue_flush;
      fn drained() void {{
        out[1] = @as(u32, flush.is_flushed(flush.oq_status(), output));
        flush.exit(output);
        out[2] = @as(u32, flush.oq_status() | flush.iq_status());
        config.output_queue_config.encode_output_queue(2, @get_int(second));
        config.input_queue_config.encode_input_queue(2, @get_int(second), false);
        config.color_config.clear_io_direction(lane, config.color_config.fabric_io.RX_RAMP);
        @mov32(@get_dsd(fabout_dsd, .{{ .output_queue = output, .extent = 1 }}), @as(u32, 9));
        out[3] = receive();
      }}
      comptime {{
        @set_local_color_config(lane, .{{ {LOOP} }});
        @set_local_color_config(second, .{{ {LOOP} }});
        @set_empty_queue_handler(drained, output);
      }}"""
    body = "send(8); out[0] = receive(); @queue_flush(output);"
    assert run_alone(declarations, body, {"out": ("u32", 4)}, arch="wse3")["out"].tolist() == [8, 1, 0, 9]


@on_both_machines
def test_older_programs_reach_registers_through_pointers(arch):
    declarations = f"{LANE} comptime {{ @set_local_color_config(lane, .{{ {LOOP} }}); }}"
    body = """
      out[0] = @bitcast(*u16, @as(u16, config.target.addresses.COLOR_CONFIG) + 3 * config.target.word_size).*;
      @bitcast(*u16, @as(u16, config.addresses.PERF_COUNTER_CONTROL)).* = 7;
      for (@range(u16, 50)) |i| { out[1] += i; }
      out[1] = @bitcast(*u16, @as(u16, config.addresses.TIMESTAMP_COUNTER)).*;"""
    route, cycles = run_alone(declarations, body, {"out": ("u16", 2)}, arch=arch)["out"]
    assert route == 0x200 | 0x10
    assert 50 <= cycles < 1000
