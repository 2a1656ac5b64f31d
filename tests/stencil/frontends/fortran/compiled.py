"""Kernels with one list of arguments, run both by gfortran and by us."""

import ctypes
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import mpiwse as mw

BOUNDS = "0:8, 7, -1:4"
HEAD = f"""\
subroutine kernel(a, b, c, p, q, x, z, m, s, t, nt)
  implicit none
  integer, parameter :: nx = 8, ny = 7, nz = 4
  real(8), target :: a({BOUNDS}), b({BOUNDS}), c({BOUNDS})
  real(8) :: p(0:8, 7), q(0:8, 7), x(0:8), z(-1:4), s, t, u, v
  integer :: m({BOUNDS}), nt, i, j, k, l, n, it
"""
SHAPES = dict.fromkeys("abc", (9, 7, 6)) | {"p": (9, 7), "q": (9, 7), "x": (9,), "z": (6,), "m": (9, 7, 6)}


def kernel(body):
    return f"{HEAD}{body}\nend subroutine\n"


def starting_values():
    random = np.random.default_rng(5)
    values = {name: random.uniform(-1, 1, shape) for name, shape in (SHAPES | {"s": (), "t": ()}).items()}
    return values | {"m": random.integers(-9, 10, SHAPES["m"], dtype=np.int32)}


def gfortran(*arguments, cwd):
    if not shutil.which("gfortran"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs gfortran")
    command = ["gfortran", "-O0", "-w", "-ffp-contract=off", "-ffree-line-length-none", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def _renamed(sources):
    return "\n".join(re.sub(r"(?i)\b(kernel|my_\w+)", rf"\g<1>{n}", text) for n, text in enumerate(sources.values()))


class Library:
    """Many sources in one call of gfortran. Their global names must be `kernel`, or start with `my_`."""

    def __init__(self, folder, sources, suffix=".f90"):
        self._numbers = {name: number for number, name in enumerate(sources)}
        (folder / f"all{suffix}").write_text(_renamed(sources))
        gfortran("-shared", "-fPIC", f"all{suffix}", "-o", "all.so", cwd=folder)
        self._library = ctypes.CDLL(str(folder / "all.so"))

    def call(self, name, nt):
        values = {key: np.array(value, order="F") for key, value in starting_values().items()}
        pointers = [ctypes.c_void_p(value.ctypes.data) for value in values.values()]
        self._library[f"kernel{self._numbers[name]}_"](*pointers, ctypes.byref(ctypes.c_int(nt)))
        return values


class Executable:
    """As `Library`, for kernels that may end the process. It writes their arguments as it exits."""

    def __init__(self, folder, sources):
        self._folder, self._numbers = folder, {name: number for number, name in enumerate(sources)}
        names = "a, b, c, p, q, x, z, m, s, t"
        calls = "".join(f"if (which == {n}) call kernel{n}({names}, nt)\n" for n in self._numbers.values())
        (folder / "kernels.f90").write_text(_renamed(sources))
        (folder / "main.f90").write_text(f"""
module state
  real(8) :: a(9, 7, 6), b(9, 7, 6), c(9, 7, 6), p(9, 7), q(9, 7), x(9), z(6), s, t
  integer :: m(9, 7, 6)
contains
  subroutine dump() bind(c)
    open (8, file='end.bin', access='stream')
    write (8) {names}
    close (8)
  end subroutine
end module
program main
  use state
  use iso_c_binding
  interface
    integer(c_int) function atexit(handler) bind(c)
      import
      type(c_funptr), value :: handler
    end function
  end interface
  integer :: which, nt
  read *, which, nt
  open (7, file='start.bin', access='stream')
  read (7) {names}
  if (atexit(c_funloc(dump)) /= 0) error stop
  {calls}
end program
""")
        gfortran("-fno-backtrace", "kernels.f90", "main.f90", "-o", "all", cwd=folder)
        (folder / "start.bin").write_bytes(b"".join(each.tobytes("F") for each in starting_values().values()))

    def call(self, name, nt):
        """The arguments at the end, and the exit status."""
        given = f"{self._numbers[name]} {nt}"
        done = subprocess.run(["./all"], input=given, cwd=self._folder, capture_output=True, text=True, timeout=60)
        with (self._folder / "end.bin").open("rb") as file:
            values = {
                key: np.fromfile(file, like.dtype, like.size).reshape(like.shape, order="F")
                for key, like in starting_values().items()
            }
        (self._folder / "end.bin").unlink()
        return values, done.returncode


def outcome(path, nt=None, **options):
    """The result, also of a run that fails."""
    try:
        return run(path, nt, **options)
    except mw.RunError as error:
        return error.result


def run(path, nt=None, engine="numpy", **options):
    parameters = {} if nt is None else {"nt": nt}
    return mw.run(path, entry="kernel", fields=starting_values(), parameters=parameters, engine=engine, **options)


def assert_agrees(found, expected, tolerance=1e-11):
    for name, wanted in expected.items():
        assert found[name].shape == wanted.shape, name
        scale = max(float(np.abs(wanted).max()), 1e-3)
        np.testing.assert_allclose(found[name], wanted, rtol=0, atol=tolerance * scale, err_msg=name)
