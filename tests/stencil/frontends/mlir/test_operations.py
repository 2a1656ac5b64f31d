"""The operations of the stencil dialect."""

import numpy as np
import pytest

LINE = "!f = !stencil.field<[-2,8]xf32>\n!t = !stencil.temp<?xf32>\n"


def shifted(result, temp, offset):
    return f"""{result} = stencil.apply(%cell = {temp} : !t) -> (!t) {{
      %v = stencil.access %cell[{offset}] : !t
      %w = arith.mulf %v, %v : f32
      stencil.return %w : f32
    }}\n"""


def load(result, field):
    return f"{result} = stencil.load {field} : !f -> !t\n"


def store(temp, field, lo=0, hi=6):
    return f"stencil.store {temp} to {field}(<[{lo}], [{hi}]>) : !t to !f\n"


def function(*body):
    return f"{LINE}func.func @f(%a: !f, %b: !f, %c: !f) {{\n{''.join(body)}func.return\n}}"


def updated(array, values):
    return np.concatenate([array[:2], values, array[8:]])


@pytest.mark.parametrize("engine", ["numpy", "fused"])
def test_combine_and_skipped_cells(mlir, engine):
    fields = mlir.arrays("in both low high", (10, 5))
    source, both, low, high = (array.copy() for array in fields.values())
    both[:4, :4], both[4:, :4] = source[3:7, :4], source[1:7, :4]
    low[:4, :4] = source[:4, 1:]
    high[4:, :4] = np.where(source[1:7, :4] > 1.5, -source[1:7, :4], high[4:, :4])
    mlir.check(mlir.sample("split"), fields, {"both": both, "low": low, "high": high}, engine=engine)
    assert mlir.scratch(mlir.sample("split")) == []


@pytest.mark.parametrize(("result", "words"), [("%c#1", "where it has no value"), ("%right#1", "without a value")])
def test_cells_without_a_value_cannot_be_read(mlir, result, words):
    reader = f"""%copy = stencil.apply(%a = {result} : !cells) -> (!cells) {{
      %v = stencil.access %a[0, 0] : !cells
      stencil.return %v : f32
    }}
    stencil.store %copy to %in(<[0, 2], [7, 6]>) : !cells to !grid
    func.return"""
    assert words in mlir.refusal(mlir.sample("split").replace("func.return", reader))[1]


def test_a_temp_keeps_its_values_when_its_field_is_overwritten(mlir):
    text = function(load("%x", "%a"), load("%y", "%b"), store("%x", "%b"), store("%y", "%a"))
    a, b, _ = (fields := mlir.arrays("a b c", 10)).values()
    mlir.check(text, fields, {"a": updated(a, b[2:8]), "b": updated(b, a[2:8])})
    assert len(mlir.scratch(text)) == 1


def test_stores_are_reordered_rather_than_buffered(mlir):
    text = function(
        *(load("%x", "%a"), load("%y", "%b"), shifted("%p", "%x", 1), shifted("%q", "%y", -1)),
        *(store("%q", "%a"), store("%p", "%c")),
    )
    a, b, c = (fields := mlir.arrays("a b c", 10)).values()
    mlir.check(text, fields, {"a": updated(a, b[1:7] ** 2), "c": updated(c, a[3:9] ** 2)})
    assert mlir.scratch(text) == []


def test_a_field_is_updated_from_its_own_neighbours(mlir):
    text = function(load("%x", "%a"), shifted("%p", "%x", -1), store("%p", "%a"))
    a = (fields := mlir.arrays("a b c", 10))["a"]
    mlir.check(text, fields, {"a": updated(a, a[1:7] ** 2)})
    assert mlir.scratch(text) == []


def test_faces_that_do_not_overlap_need_no_scratch(mlir):
    faces = (
        shifted("%p", "%x", 1),
        shifted("%q", "%x", -1),
        store("%p", "%a", -2, -1),
        store("%q", "%a", 7, 8),
    )
    assert mlir.scratch(function(load("%x", "%a"), *faces)) == []


def test_a_stored_result_is_read_from_its_field(mlir):
    text = function(
        *(load("%x", "%a"), shifted("%p", "%x", 1), shifted("%q", "%p", -1)),
        *(store("%q", "%c"), store("%p", "%b", -1, 6)),
    )
    a, b, c = (fields := mlir.arrays("a b c", 10)).values()
    mlir.check(text, fields, {"b": np.r_[b[:1], a[2:9] ** 2, b[8:]], "c": updated(c, a[2:8] ** 4)})
    assert mlir.scratch(text) == []


def test_scratch_may_lie_beyond_every_field(mlir):
    text = function(load("%x", "%a"), shifted("%p", "%x", 5), shifted("%q", "%p", -5), store("%q", "%b"))
    a, b, _ = (fields := mlir.arrays("a b c", 10)).values()
    mlir.check(text, fields, {"b": updated(b, a[2:8] ** 4)})
    assert mlir.scratch(text) == ["%p"]


def test_what_is_never_stored_costs_nothing(mlir):
    program = mlir.load(function(load("%x", "%a"), shifted("%dead", "%x", 50), store("%x", "%b")))
    assert (len(program.step), program.active.shape) == (1, (6, 1, 1))


def test_out_of_bounds_is_reported_in_the_coordinates_of_the_file(mlir):
    text = function(load("%x", "%a"), shifted("%p", "%x", -3), store("%p", "%b"))
    text = text.replace("[-3] : !t", "[-3] : !t // here")
    mlir.refuses(text, "reads %a over [-3,3], outside its bounds [-2,8]")
    text = function(load("%x", "%a"), store("%x", "%b", 0, 9).replace("\n", " // here\n"))
    mlir.refuses(text, "writes %b over [0,9], outside its bounds [-2,8]")


def test_the_bufferized_form(mlir):
    text = function(
        """%spare = stencil.alloc : !f
        stencil.apply(%u = %a : !f) outs (%spare : !f, %c : !f) {
          %v = stencil.access %u[1] : !f
          %w = arith.negf %v : f32
          stencil.return %v, %w : f32, f32
        } to <[0], [6]>
        stencil.apply(%u = %spare : !f) outs (%b : !f) {
          %v = stencil.access %u[0] : !f
          stencil.return %v : f32
        } to <[0], [6]>\n"""
    )
    a, b, c = (fields := mlir.arrays("a b c", 10)).values()
    mlir.check(text, fields, {"b": updated(b, a[3:9]), "c": updated(c, -a[3:9])})
    assert mlir.scratch(text) == ["spare"]
    assert "reads %spare over [6,7]" in mlir.refusal(text.replace("%u[0]", "%u[1]"))[1]


def test_a_buffer_is_a_copy(mlir):
    text = function(
        """%x = stencil.load %a : !f -> !stencil.temp<[0,7]xf32>
        %copy = stencil.buffer %x : !stencil.temp<[0,7]xf32> -> !stencil.field<[0,7]xf32>
        stencil.apply(%u = %copy : !stencil.field<[0,7]xf32>) outs (%a : !f) {
          %v = stencil.access %u[1] : !stencil.field<[0,7]xf32>
          stencil.return %v : f32
        } to <[0], [6]>\n"""
    )
    a = (fields := mlir.arrays("a b c", 10))["a"]
    mlir.check(text, fields, {"a": updated(a, a[3:9])})


def test_index_counts_in_the_coordinates_of_the_file(mlir):
    text = """!f = !stencil.field<[-3,2]x[4,8]xindex>
    func.func @f(%out: !f, %wider: !stencil.field<[-5,0]x[1,9]xi32>) {
      %t = stencil.apply() -> (!stencil.temp<?x?xindex>) {
        %i = stencil.index 0 <[2, 7]>
        %j = stencil.index 1 <[7, -1]>
        %hundred = arith.constant 100 : index
        %row = arith.muli %i, %hundred : index
        %v = arith.addi %row, %j : index
        stencil.return %v : index
      }
      stencil.store %t to %out(<[-3, 4], [2, 8]>) : !stencil.temp<?x?xindex> to !f
      return
    }"""
    fields = {"wider": np.ones((5, 8), np.int32)}
    mlir.check(text, fields, {"out": 100 * np.arange(-1, 4)[:, None] + np.arange(3, 7)})


PROFILES = """!f = !stencil.field<[0,4]x[-1,4]x[0,3]xf32>
!t = !stencil.temp<?x?x?xf32>
!line = !stencil.temp<?xf32>
!plane = !stencil.temp<?x?xf32>
func.func @f(%y: !stencil.field<[-2,5]xf32>, %xz: !stencil.field<[0,4]x[0,4]xf32>, %out: !f) {
  %ys = stencil.load %y : !stencil.field<[-2,5]xf32> -> !line
  %xzs = stencil.load %xz : !stencil.field<[0,4]x[0,4]xf32> -> !plane
  %slope = stencil.apply(%p = %ys : !line) -> (!line) {
    %next = stencil.access %p[1] : !line
    %j = stencil.index 0 <[0]>
    %whole = arith.index_cast %j : index to i64
    %real = arith.sitofp %whole : i64 to f32
    %v = arith.addf %next, %real : f32
    stencil.return %v : f32
  }
  %r = stencil.apply(%p = %slope : !line, %q = %xzs : !plane, %raw = %ys : !line) -> (!t) {
    %dead = stencil.access %raw[0, _, _] : !line
    %u = stencil.access %p[_, -1, _] : !line
    %v = stencil.access %q[0, _, 1] : !plane
    %w = arith.mulf %u, %v : f32
    stencil.return %w : f32
  }
  stencil.store %r to %out(<[0, -1, 0], [4, 4, 3]>) : !t to !f
  return
}"""


@pytest.mark.parametrize("engine", ["numpy", "fused"])
def test_fields_that_lack_axes(mlir, engine):
    fields = mlir.arrays("y", 7) | mlir.arrays("xz", (4, 4))
    slope = fields["y"][1:6] + np.arange(-2, 3)
    mlir.check(PROFILES, fields, {"out": slope[None, :, None] * fields["xz"][:, None, 1:]}, engine=engine)


@pytest.mark.parametrize("engine", ["numpy", "fused"])
def test_a_field_that_lacks_axes_can_be_written(mlir, engine):
    update = "stencil.store %slope to %y(<[-2], [4]>) : !line to !stencil.field<[-2,5]xf32>\n  return"
    fields = mlir.arrays("y", 7) | mlir.arrays("xz", (4, 4))
    y = fields["y"].copy()
    for _ in range(3):
        y[:6] = y[1:] + np.arange(-2, 4)
    expected = {"y": y, "out": y[None, :5, None] * fields["xz"][:, None, 1:]}
    mlir.check(PROFILES.replace("\n  return", "\n" + update), fields, expected, steps=3, engine=engine)


def test_a_field_cannot_lie_along_two_axes(mlir):
    assert "one direction" in mlir.refusal(PROFILES.replace("mulf %u, %v", "mulf %u, %dead"))[1]


UNROLLED = """!f = !stencil.field<[0,6]x[0,8]xf32>
!in = !stencil.temp<?x?xf32>
!out = !stencil.temp<[1,5]x[1,7]xf32>
func.func @f(%a: !f, %b: !f) {{
  %x = stencil.load %a : !f -> !in
  %r = stencil.apply(%u = %x : !in) -> (!out) {{
    {body}
    stencil.return %0, %1, %2, %3, %4, %5 unroll <[2, 3]> : f32, f32, f32, f32, f32, f32
  }}
  stencil.store %r to %b(<[1, 1], [5, 7]>) : !out to !f
  return
}}"""


def test_an_unrolled_stencil_is_rolled_up_again(mlir):
    body = "\n".join(f"%{k} = stencil.access %u[{k // 3 + 1}, {k % 3 - 1}] : !in" for k in range(6))
    a, b = (fields := mlir.arrays("a b", (6, 8))).values()
    expected = b.copy()
    expected[1:5, 1:7] = a[2:6, 0:6]
    mlir.check(UNROLLED.format(body=body), fields, {"b": expected})
    assert mlir.load(UNROLLED.format(body=body)).step[0].value.op == "read"


def test_the_cells_of_an_unrolled_block_may_differ(mlir):
    body = "\n".join(f"%{k} = arith.constant {k}.0 : f32" for k in range(6))
    fields = mlir.arrays("a b", (6, 8))
    expected = fields["b"].copy()
    expected[1:5, 1:7] = np.tile([[0, 1, 2], [3, 4, 5]], (2, 2))
    mlir.check(UNROLLED.format(body=body), fields, {"b": expected})


def test_unrolled_results_come_one_after_the_other(mlir):
    def unrolled(order):
        apply = f"""%r:2 = stencil.apply(%u = %x : !t) -> (!t, !t) {{
          %p0 = stencil.access %u[-1] : !t
          %p1 = stencil.access %u[0] : !t
          %q0 = stencil.access %u[1] : !t
          %q1 = stencil.access %u[2] : !t
          stencil.return {order} unroll <[2]> : f32, f32, f32, f32 // here
        }}\n"""
        return function(load("%x", "%a"), apply, store("%r#0", "%b"), store("%r#1", "%c"))

    a, b, c = (fields := mlir.arrays("a b c", 10)).values()
    mlir.check(unrolled("%p0, %p1, %q0, %q1"), fields, {"b": updated(b, a[1:7]), "c": updated(c, a[3:9])})
    mlir.refuses(unrolled("%p0, %q0, %p1, %q1"), "listed cell by cell")


def test_memrefs_get_their_bounds_from_their_fields(mlir):
    text = f"""{LINE}
    func.func @f(%a: memref<?xf32>, %b: memref<10xf32>, %c: memref<?xf32>, %idle: memref<4xf16>) {{
      %open = stencil.external_load %a : memref<?xf32> -> !stencil.field<?xf32>
      %from = stencil.cast %open : !stencil.field<?xf32> -> !f
      %to = builtin.unrealized_conversion_cast %b : memref<10xf32> to !f
      {load("%x", "%from")} {shifted("%p", "%x", 2)} {store("%p", "%to")}
      stencil.external_store %to to %b : !f to memref<10xf32>
      stencil.external_store %to to %c : !f to memref<?xf32>
      return
    }}"""
    a, b, _ = (fields := mlir.arrays("a b c", 10)).values()
    result = mlir.check(text, fields, dict.fromkeys("bc", updated(b, a[4:] ** 2)))
    assert any("%idle" in notice and "left out" in notice for notice in result.notices)
    assert "another shape" in mlir.refusal(text.replace("<10x", "<11x"))[1]


def test_copies_to_and_from_a_device(mlir):
    text = f"""{LINE}!m = memref<10xf32>
    func.func @f(%a: !m, %b: !m) {{
      %device = "gpu.alloc"() <{{operandSegmentSizes = array<i32: 0, 0, 0>}}> : () -> !m
      "gpu.memcpy"(%device, %a) {{operandSegmentSizes = array<i32: 0, 1, 1>}} : (!m, !m) -> ()
      %field = builtin.unrealized_conversion_cast %device : !m to !f
      {load("%x", "%field")} {shifted("%p", "%x", 2)} {store("%p", "%field")}
      "memref.copy"(%device, %b) : (!m, !m) -> ()
      "gpu.dealloc"(%device) : (!m) -> ()
      return
    }}"""
    a, _ = (fields := mlir.arrays("a b", 10)).values()
    mlir.check(text, fields, {"b": updated(a, a[4:] ** 2)})


def test_a_buffer_has_one_set_of_bounds(mlir):
    text = f"""{LINE}func.func @f(%a: !stencil.field<?xf32>) {{
      %one = stencil.cast %a : !stencil.field<?xf32> -> !f
      %other = stencil.cast %a : !stencil.field<?xf32> -> !stencil.field<[0,10]xf32> // here
      {load("%x", "%one")} {store("%x", "%one")}
      return
    }}"""
    mlir.refuses(text, "gets the bounds [0,10] here, but has [-2,8]")


def test_fields_are_named_as_written(mlir):
    names = ["0", "arg0", "u_vec_1", "u_vec", "a.b-c$"]
    arguments = ", ".join(f"%{name}: !f" for name in names)
    text = f"{LINE}func.func @f({arguments}) {{ {load('%x', '%0')} {store('%x', '%a.b-c$')} return }}"
    fields = mlir.arrays(" ".join(names), 10)
    result = mlir.check(text, fields, {"a.b-c$": updated(fields["a.b-c$"], fields["0"][2:8])}, engine="fused")
    assert sorted(result.fields) == sorted(names)
