"""Spellings, encodings and the choice of a function."""

import codecs

import numpy as np
import pytest

KERNEL = """!f = !stencil.field<[-1,6]xf32>
!t = !stencil.temp<?xf32>
func.func @shift(%a: !f, %b: !f) {
  %x = stencil.load %a : !f -> !t
  %y = stencil.apply(%u = %x : !t) -> (!t) {
    %i = stencil.index 0 <[0]>
    %v = stencil.access %u[-1] : !t
    stencil.return %v unroll <[1]> : f32
  }
  %z = stencil.buffer %y : !t -> !t
  stencil.store %z to %b(<[0], [6]>) : !t to !f
  func.return
}
"""
ACCESS, STORE = "stencil.access %u[-1] : !t", "stencil.store %z to %b(<[0], [6]>) : !t to !f"
APPLY = "stencil.apply(%u = %x : !t) -> (!t) {"


def check_shift(mlir, text, **options):
    fields = mlir.arrays("a b", 7)
    mlir.check(text, fields, {"b": np.r_[fields["b"][:1], fields["a"][:6]]}, **options)


def test_generic_syntax_with_sized_types(mlir):
    a, b = (fields := mlir.arrays("0 1", (7, 7), np.float64)).values()
    expected = b.copy()
    expected[1:6, 2:6] = np.maximum(a[0:5, 2:6], a[2:7, 0:4]) + np.arange(3, 7)
    text = mlir.sample("generic")
    mlir.check(text, fields, {"1": expected})
    text = text.replace("field<7x7xf64>", "field<[7 : i64, 7 : i64], f64>")
    mlir.check(text.replace("<?x?xf64>", "<[-1 : i32, -1 : i32], f64>"), fields, {"1": expected})


@pytest.mark.parametrize(
    ("current", "other"),
    [
        ("(<[0], [6]>)", " ([0] : [6])"),
        ("(<[0], [6]>)", " ([0] // from\n : [6])"),
        ("index 0 <[0]>", "index 0 [0]"),
        ("unroll <[1]>", "unroll [1]"),
        ("%y : !t -> !t", "%y : !t"),
        ("%y : !t -> !t", "%y : !stencil.temp<?xf32>"),
        ("-> (!t) {", "-> !t {"),
        ("func.return", "return loc(#loc7)"),
        (ACCESS, '"stencil.access"(%u) {offset = #stencil.index<-1>} : (!t) -> f32'),
        (ACCESS, '"stencil.access"(%u) {offset = #stencil.index[-1]} : (!t) -> f32'),
        (ACCESS, '"stencil.access"(%u) <{offset = #stencil.index<[-1 : i64]>}> : (!t) -> f32'),
        (STORE, '"stencil.store"(%z, %b) {bounds = #stencil.bounds[0] : [6]} : (!t, !f) -> ()'),
        (STORE, '"stencil.store"(%z, %b) {lb = #stencil.index<0>, ub = #stencil.index<6>} : (!t, !f) -> ()'),
    ],
)
def test_older_spellings(mlir, current, other):
    assert current in KERNEL
    check_shift(mlir, KERNEL.replace(current, other))


@pytest.mark.parametrize("sizes", ["", "{operand_segment_sizes = array<i32: 1, 0>}"])
def test_operand_segment_sizes(mlir, sizes):
    text = KERNEL.replace(APPLY, '"stencil.apply"(%x) ({ ^0(%u: !t):')
    check_shift(mlir, text.replace("  }\n", f"  }}) {sizes} : (!t) -> !t\n"))


def test_lines_survive_older_spellings(mlir):
    text = KERNEL.replace("index 0 <[0]>", "index 0\n[0\n]").replace("%y : !t -> !t", "%y :\n!t")
    mlir.refuses(text.replace("func.return", "func.retrun // here"), "Did you mean 'func.return'?")


def test_strings_and_comments_are_left_alone(mlir):
    name = "^0 // ([0] : [1]) #x_dim {"
    text = KERNEL.replace("@shift", f'@"{name}"').replace("  %x =", '  // "} #x_dim stencil.dyn_access\n  %x =')
    assert mlir.load(text, entry=name).name == name


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").replace("  ", "\t").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252", errors="replace"),
    ],
)
def test_encodings(mlir, encode):
    text = "// ∂u/∂t = κ∇²u, à la Fourier\u2028\x0c\n" + KERNEL
    check_shift(mlir, encode(text))
    assert mlir.refusal(encode(text.replace("%u[-1]", "%u[-2]")))[0] == 8


BROKEN = """func.func @broken(%a: f32) {
  %b = nowhere.special %a with {anything} : f32
  stencil.apply
}
"""


def test_only_the_chosen_function_has_to_be_valid(mlir):
    text = f"{KERNEL}{BROKEN}// -----\nnot.even mlir\n"
    check_shift(mlir, text, entry="@shift")
    assert "Choose one with --entry: shift, broken." in mlir.refusal(text)[1]
    assert "Did you mean 'shift'?" in mlir.refusal(text, entry="shfit")[1]
    assert mlir.refusal(text, entry="broken")[0] == 15


def test_functions_without_a_stencil_are_no_candidates(mlir):
    text = KERNEL + "func.func @main() { func.return }\nfunc.func private @other(f32)"
    check_shift(mlir, text)
    assert "@main has no stencil.apply" in mlir.refusal(text, entry="main")[1]


def test_a_name_in_two_parts_needs_its_line(mlir):
    text = KERNEL.replace("[-1] :", "[0] :") + "// -----\n" + KERNEL
    assert "shift:3, shift:17." in mlir.refusal(text)[1]
    assert "shift:3, shift:17." in mlir.refusal(text, entry="shift")[1]
    assert "no @shift starts on line 5" in mlir.refusal(text, entry="shift:5")[1]
    check_shift(mlir, text, entry="shift:17")


def test_a_malformed_part_is_not_passed_over_if_it_may_be_the_one(mlir):
    text = KERNEL + "// -----\n" + KERNEL.replace("%b: !f) {", "%b !f) { // here")
    mlir.refuses(text, "Expected ':'")
    mlir.refuses(text, "Expected ':'", entry="shift")
    check_shift(mlir, text, entry="shift:3")


def test_a_rule_inside_a_function_separates_nothing(mlir):
    check_shift(mlir, KERNEL.replace("  %z =", "// -----\n  %z ="))
