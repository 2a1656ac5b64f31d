from collections import Counter

import numpy as np
import pytest

import mpiwse as mw
from mpiwse.stencil import expr
from mpiwse.stencil.plan.lowering import lower
from mpiwse.stencil.plan.plan import Transfer
from mpiwse.stencil.run.workloads import Problem, load_program


def plan_of(workload):
    return lower(
        load_program(Problem(workload if isinstance(workload, str) else mw.stencil(workload), grid=(20, 20, 20)), print)
    )


def operations(function):
    (stage,) = plan_of(function).steady_step
    return Counter(node.op for node in expr.walk(stage.value) if node.args)


def test_common_coefficients_are_factored_whatever_their_sign():
    def weighted(u):
        u.next[1:-1] = 0.3 * u[2:] - u[1:-1] * 0.7 + 0.3 * u[:-2] + -0.3 * u.prev[1:-1]

    assert operations(weighted) == {"mul": 2, "add": 1, "sub": 2}


def test_a_sum_with_nothing_to_factor_keeps_its_order():
    @mw.stencil(grid=(3,), init={"u": np.array([2**24, 2**24 + 2, 2**24 + 6]), "v": 0.125})
    def careful(u, v):
        v[1:-1] = (u[2:] - u[1:-1]) + 3 * v[1:-1] + (u[:-2] - u[1:-1])

    assert mw.run(careful).fields["v"][1] == 2.375


@pytest.mark.parametrize(("name", "buffers"), [("jacobian", 2), ("acoustic", 2), ("uvkbe", 6)])
def test_the_oldest_level_is_overwritten_where_it_can_be_and_fixed_cells_cost_nothing(name, buffers):
    plan = plan_of(name)
    assert len(plan.fields) == buffers
    assert all(stage.box == plan.program.step[-1].box for stage in plan.steady_step)


def test_only_far_faces_are_transfers():
    def faces(u):
        u[0] = u[1]
        u[-1] = u[1]
        u[:, :, :3] = u[:, :, 6:3:-1]

    assert [isinstance(operation, Transfer) for operation in plan_of(faces).step] == [False, True, False]
