"""Each feature in a kernel of its own, against gfortran. The arguments and locals are those of `compiled.HEAD`."""

import pytest

from tests.stencil.frontends.fortran.compiled import BOUNDS, Library, assert_agrees, kernel, run

INNER = "(1:7, 2:6, 0:3)"
SMOOTH = "0.3d0 * (a(0:6, 2:6, 0:3) + a(1:7, 3:7, 0:3) + a(1:7, 2:6, 1:4))"
POINTERS = "real(8), pointer :: now(:, :, :), next(:, :, :), spare(:, :, :)"


def nest(body, order="kji"):
    spans = {"i": "1, nx - 1", "j": "2, ny - 1", "k": "0, nz - 1"}
    return "".join(f"do {axis} = {spans[axis]}\n" for axis in order) + body + "\nend do" * len(order)


def timed(*lines):
    return "\n".join(["do it = 1, nt", *lines, "end do"])


STAR = "b(i, j, k) = a(i - 1, j, k) + 2 * a(i, j + 1, k) - 3 * a(i, j, k - 1) * x(i) / (2 + z(k))"
BODIES = {
    **{f"loops in the order {order}": nest(STAR, order) for order in ("kji", "ijk", "jki")},
    "loops down and in strides": "do j = 7, 1, -2\ndo i = 1, 8, 3\np(i, j) = q(i - 1, j) + i * j\nend do\nend do",
    "a loop with no iterations": "do i = 5, 4\nx(i + 20) = 0\nend do\nx(1) = i",
    "a counter after its loop": "do i = 0, 7, 3\nx(i) = 1\nend do\ns = i",
    "tiles": "do l = 1, 8, 3\ndo j = 1, 7\ndo i = l, min(l + 2, 8)\np(i, j) = q(i - 1, j)\nend do\nend do\nend do",
    "red and black": "do l = 0, 1\ndo i = 1 + l, 7, 2\nx(i) = x(i - 1) + x(i + 1)\nend do\nend do",
    "a triangle": "do j = 1, 7\ndo i = 0, j\np(i, j) = q(i, j)\nend do\nend do",
    "a short sweep is run in order": "do l = 1, 3\np(:, 1) = p(:, 1) * 0.5d0 + q(:, l)\nend do\n" + timed("x = x / 2"),
    "do concurrent": "i = 3\ndo concurrent (i = 1:8, j = 1:7, q(i, j) > 0)\np(i, j) = q(i - 1, j)\nend do\ns = i",
    "forall": "forall (i = 1:8, j = 1:6)\np(i, j) = q(i - 1, j)\nq(i, j) = p(i, j + 1)\nend forall",
    "overlapping sections": "x(1:8) = x(0:7)\np(:, 7:1:-1) = p\na(::2, :, 0) = a(::2, :, 0) + b(::2, :, 4)",
    "whole arrays": "a = b * c - m\nm = m / 2 + a",
    "shifts": "a = cshift(b, 2) - cshift(b, shift=-1, dim=3) + eoshift(c, 1, 0.5d0, 2)",
    "spread": "a = spread(p, 3, 6) * spread(spread(x, 2, 7), dim=3, ncopies=6)",
    "where": "where (a > 0)\na = -a\nb = a\nelsewhere (b > 0)\nwhere (c < 0) b = c\nelsewhere\na = 7\nend where",
    "a logical array": f"logical :: wet({BOUNDS})\nwet = a > 0 .neqv. m < 2\nwhere (wet) b = 0\ns = count(wet)",
    "temporaries": nest("u = a(i + 1, j, k)\nv = u * u\nu = v - b(i, j, k)\nb(i, j, k) = u\nc(i, j, k) = u + v"),
    "a temporary outlives its cell": nest("u = a(i, j, k)\na(i, j, k) = b(i, j, k)\nb(i, j, k) = u"),
    "a work array": "real(8) :: w(0:8, 7)\ndo k = -1, 4\nw = a(:, :, k)\nb(1:, :, k) = w(1:, :) - w(:7, :)\nend do",
    "a small work array": "real(8) :: f(2)\n"
    + nest("f(1) = a(i - 1, j, k)\nf(2) = a(i + 1, j, k)\nb(i, j, k) = f(1) * f(2) + sum(f)"),
    "if": nest("if (a(i, j, k) > 0.5) then\nu = 1\nelse if (i == j) then\nu = 2\nelse\ncycle\nend if\nb(i, j, k) = u"),
    "select case": nest(
        "select case (m(i, j, k))\ncase (:-3, 7)\nu = 1\ncase default\nu = 2\ncase (0:4)\nu = 3\n"
        "end select\nb(i, j, k) = u"
    ),
    "an early return": "x = 1\nif (s > 0) return\nx = 2\nif (s < 0) return\nx = 3",
    "maths": "p = sqrt(abs(q)) + exp(q) * log(2 + q) - atan2(q, p) + tanh(q) + cos(p) ** 3 + 2 ** q + hypot(p, q)",
    "signs and remainders": "a = sign(b, c) + mod(5 * b, c) + modulo(5 * b, c) + dim(b, c) + merge(b, c, m > 0)",
    "whole numbers": "a = m / 4 + 10 * mod(m, 4) + 100 * modulo(m, -4) + 1000 * sign(3, m) + 2 ** m + (-1) ** m",
    "rounding": "a = nint(m / 2d0) + 10 * int(3 * b) + 100 * floor(3 * b) + 1000 * ceiling(3 * b) + aint(3 * c)",
    "single precision is kept": "a = 0.1 * real(b) + 1 / 3 + 1. / 3 + real(c, 8) * 0.1_8 + sngl(c) ** 2",
    "precedence": "p = -q ** 2 + 2 ** 3 ** 2 - q / 2 * q - (q - 1 - p) - 1d-1 + q ** (-2) * 1e-3",
    "inquiries": "x(0:4) = [size(a), size(a, 2), lbound(a, 3), ubound(a(1:3, :, :), 1), kind(s)]\ns = epsilon(1.0)",
    "parameters": "integer, parameter :: wp = selected_real_kind(12), r = nx / 4\n"
    "real(wp), parameter :: w(-1:1) = [0.25_wp, 0.5_wp, 0.125_wp], pi = 4 * atan(1d0)\n"
    "do j = 1, 7\np(r:6, j) = pi * (w(-1) * q(1:5, j) + w(1) * q(3:7, j))\nend do",
    "a table in a short loop": "real(8) :: w(-1:1, -1:1)\nw = reshape([(0.1d0 * l, l = 1, 9)], [3, 3])\n"
    + nest("u = 0\ndo l = -1, 1\ndo n = -1, 1\nu = u + w(l, n) * a(i + l, j + n, k)\nend do\nend do\nb(i, j, k) = u"),
    "weights that are an argument": nest("do l = -1, 1\nb(i, j, k) = b(i, j, k) + z(l) * a(i + l, j, k)\nend do"),
    "writes at an offset": nest("b(i + 1, j - 1, k + 1) = a(i, j, k)\nc(8 - i, j, k) = a(i - 1, j, k) + i"),
    "boundary loops": "do k = -1, 4\ndo j = 1, 7\na(0, j, k) = a(7, j, k)\na(8, j, k) = -a(1, j, k)\nend do\nend do\n"
    "do i = 0, 8\na(i, 1, :) = a(i, 2, :)\nend do\na(:, :, 4) = p",
    "periodic and clamped subscripts": "do j = 1, 7\nn = j + 1\nif (n > 7) n = 1\ndo i = 0, 8\n"
    "p(i, j) = q(mod(i + 8, 9), n) + q(min(i + 1, 8), max(j - 1, 1))\nend do\nend do",
    "sum and max in loops": "t = 0\n" + nest("u = a(i, j, k) - a(i - 1, j, k)\ns = s + u * u\nt = max(t, abs(u))"),
    "a maximum by if": nest("if (a(i, j, k) > s) s = a(i, j, k)\nif (m(i, j, k) > 0) t = t - b(i, j, k)"),
    "a count of cells": "n = 0\n" + nest("s = s + a(i, j, k)\nn = n + 1") + "\ns = s / n",
    "a sum over a loop in no subscript": nest("s = s + p(i, j)"),
    "reducing intrinsics": "s = sum(a, mask=b > 0) + maxval(p) - minval(m) + norm2(q) + dot_product(x, x)\n"
    "if (any(a > 0.99) .and. .not. all(m > 0)) t = 5",
    "sums along an axis": "p = sum(a, dim=3)\ndo k = -1, 4\nz(k) = maxval(b(:, :, k))\nend do\n"
    + nest("u = 0\ndo k = -1, 4\nu = u + c(i, j, k)\nend do\nq(i, j) = u", "ji"),
    "a sum that is used at once": timed("s = sum(a) / size(a)", "a = (a - s) / maxval(abs(a)) + b"),
    "a copy back": timed(f"b{INNER} = {SMOOTH}", f"a{INNER} = b{INNER}"),
    "a copy back in loops": timed(nest(STAR), nest("a(i, j, k) = b(i, j, k)")),
    "a copy first": timed("a = b", f"b{INNER} = {SMOOTH}"),
    "three levels": timed(f"b{INNER} = {SMOOTH} - c{INNER}", "c = a", "a = b"),
    "a swap by copies": timed(f"b{INNER} = {SMOOTH}", "c = a", "a = b", "b = c"),
    "a swap of pointers": f"{POINTERS}\nnow => a\nnext => b\n"
    + timed(f"next{INNER} = {SMOOTH.replace('a(', 'now(')}", "spare => now", "now => next", "next => spare")
    + "\nc = now",
    "a swap by move_alloc": "real(8), allocatable, dimension(:) :: e, f, g\ne = x\nallocate(f, source=x)\n"
    + timed("f(1:8) = e(0:7) / 2", "call move_alloc(e, g)", "call move_alloc(f, e)", "call move_alloc(g, f)")
    + "\nx = e + 3 * f",
    "a swap of indices": "real(8) :: w(0:8, 2)\nw(:, 1) = x\nw(:, 2) = 0\nl = 1\nn = 2\n"
    + timed("w(1:8, n) = w(0:7, l) / 2", "l = 3 - l", "n = 3 - n")
    + "\nx = w(:, l)",
    "the step number and a clock": timed("t = t + 0.1d0", "a(4, 4, 1) = sin(t) + it", "if (mod(it, 2) == 0) a = a / 2"),
    "an exit on convergence": timed("a = a / 2", "s = maxval(abs(a))", "if (s < 0.2) exit", "b = b + a"),
    "stages in a step": timed("b = a", "do l = 3, 1, -1", f"a{INNER} = b{INNER} + {SMOOTH} / l", "end do"),
    "two time loops": timed("x = x / 2 + 1") + "\n" + timed("p = p / 2 + q"),
    "a block": "u = 2\nblock\nreal(8) :: u\nu = 3\nx = u\nend block\nz = u",
    "internal procedures": nest("b(i, j, k) = mean(a(i - 1, j, k), a(i, j, k))\ncall twice(c(i, j, k))")
    + "\np = mean(p, q)\ncontains\nelemental real(8) function mean(e, f)\nreal(8), intent(in) :: e, f\n"
    "mean = (e + f) / nx\nend function\nsubroutine twice(e)\nreal(8) :: e\ne = 2 * e\nend subroutine",
    "directives": "!$omp parallel do\n!$acc kernels\n!dir$ ivdep\ndo i = 1, 8\nx(i) = i\n!$ x(i) = 0\nend do",
    "timers and prints": "call cpu_time(u)\nx = x + 1\ncall system_clock(n)\nprint *, u, n\nwrite (*, '(a)') 'done!'",
}
SOURCES = {name: kernel(body) for name, body in BODIES.items()}
SOURCES["any letter case"] = kernel(nest(STAR.replace("a(i,", "A(I,").title())).replace("real", "REAL")
SOURCES["calls with other bounds"] = (
    kernel(timed("call my_step(a, b, 9)", "call my_step(b, a, 9)", "call my_step(c(:, :, 0:3), b(:, :, 1:4), 9)"))
    + """
subroutine my_step(from, to, n)
  double precision from(n, 0:6, 4), to(n, 7, 4)
  to(2:n, 1:6, :) = (from(1:n - 1, 0:5, :) + from(2:n, 1:6, :)) / 2
end
"""
)
SOURCES["a module"] = """
module my_tools
  real(8), parameter, private :: half = 0.5d0
  interface scale
    module procedure by_real, by_integer
  end interface
contains
  function slope(e, by) result(f)
    real(8), intent(in) :: e(0:, :)
    real(8), optional :: by
    real(8) :: f(size(e, 1), size(e, 2))
    f = 0
    f(2:, :) = half * (e(1:, :) - e(:ubound(e, 1) - 1, :))
    if (present(by)) f = f * by
  end function
  subroutine by_real(e, f)
    real(8) :: e(:), f
    e = e * f
  end subroutine
  subroutine by_integer(e, f)
    real(8) :: e(:)
    integer, value :: f
    f = f + 1
    e = e + f
  end subroutine
end module
""" + kernel("p = grad(p) + grad(q, by=s)\nn = 2\ncall scale(x, t)\ncall scale(z, n)\ns = n").replace(
    "  implicit none", "  use my_tools, only: grad => slope, scale\n  implicit none"
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Library(tmp_path_factory.mktemp("kernels"), SOURCES)


@pytest.mark.long(quick=3)
@pytest.mark.parametrize("name", SOURCES)
def test_a_kernel_agrees_with_gfortran(library, tmp_path, name):
    (path := tmp_path / "k.f90").write_text(SOURCES[name])
    # An odd and an even count leave swapped arrays in different places.
    for nt in (4, 5) if "1, nt" in SOURCES[name] else (1,):
        assert_agrees(run(path, nt).fields, library.call(name, nt))


@pytest.mark.parametrize(
    "name", ["a copy back", "a copy first", "three levels", "a swap by copies", "a swap of pointers"]
)
@pytest.mark.parametrize("steps", [0, 1, 41])
def test_steps_overrides_the_time_loop(library, tmp_path, name, steps):
    (path := tmp_path / "k.f90").write_text(SOURCES[name])
    result = run(path, 7, steps=steps)
    assert result.steps == steps
    assert_agrees(result.fields, library.call(name, steps))


def test_the_fused_engine_agrees_with_gfortran(library, tmp_path):
    (path := tmp_path / "k.f90").write_text(SOURCES["three levels"])
    assert_agrees(run(path, 30, engine="fused", verify=True).fields, library.call("three levels", 30))
