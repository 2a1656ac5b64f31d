"""Each name in the table of operations leads, in its front end, to that operation."""

import numpy as np
import pytest
from scipy import special
from xdsl.dialects.arith import Arith
from xdsl.dialects.math import Math

from mpiwse.stencil import expr
from mpiwse.stencil.frontends.fortran.arithmetic import ELEMENTAL
from mpiwse.stencil.frontends.mlir.floats import FLOAT_OPERATIONS
from mpiwse.stencil.frontends.mlir.integers import INTEGER_OPERATIONS
from mpiwse.stencil.frontends.python.operations import elementwise
from mpiwse.stencil.operations import OPERATIONS, named_in

BUILDERS = {
    "python": lambda name, *args: elementwise(name, expr.FLOAT32, *args),
    "fortran": lambda name, *args: ELEMENTAL[name](*args),
    "mlir": lambda name, *args: FLOAT_OPERATIONS[name](*args),
    "mlir_integer": lambda name, *args: INTEGER_OPERATIONS[name](*args),
}


@pytest.mark.parametrize("front_end", BUILDERS)
def test_no_name_is_shared_or_hidden_by_a_front_ends_own(front_end):
    for operation in OPERATIONS.values():
        if name := getattr(operation, front_end):
            dtype = expr.FLOAT32 if "f" in operation.kinds and front_end != "mlir_integer" else expr.INT64
            args = [expr.read(f"u{n}", expr.centre((0, 1, 2)), dtype) for n in range(operation.arity)]
            assert BUILDERS[front_end](name, *args) is expr.apply(operation.name, *args), name


def test_the_python_names_are_those_of_ufuncs_with_that_meaning():
    for name, operation in named_in("python").items():
        ufunc = getattr(np, name, None) or getattr(special, name)
        values = np.array([[0.25, 0.5, 1.5, -2.5], [0.5, 0.5, -3, 2]]) if "f" in operation.kinds else [[5, 6], [3, -4]]
        args = np.array(values)[: operation.arity]
        assert ufunc.__name__ == name
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(operation.numpy(*args), ufunc(*args), rtol=1e-14, err_msg=name)


def test_the_mlir_names_are_in_its_dialects():
    known = {operation.name for dialect in (Arith, Math) for operation in dialect.operations}
    # xDSL lacks this one, which our parser adds.
    assert {*named_in("mlir"), *named_in("mlir_integer")} <= {*known, "arith.remf"}
