import pytest

from mpiwse.fabric.world import World
from tests.stencil.beyond_stencils import assert_close, assert_same_bits, run_program, with_a_reduction, with_points


@pytest.mark.long(quick=4)
@pytest.mark.parametrize("make", [with_a_reduction, with_points])
@pytest.mark.parametrize("seed", range(10))
def test_both_engines_give_what_numpy_gives(make, seed):
    program, start, expected = make(seed)
    results = run_program(World(), program, start, "fused", seed)
    assert_close(results, expected)
    assert_same_bits(results, run_program(World(), program, start, "numpy"))


@pytest.mark.parametrize("seed", range(10))
def test_the_plain_evaluation_reduces(seed):
    program, start, expected = with_a_reduction(seed)
    assert_close(run_program(World(), program, start, "plain"), expected)


@pytest.mark.parametrize("make", [with_a_reduction, with_points])
@pytest.mark.parametrize("order", [(2, 0, 1), (0, 2, 1)])
def test_other_axes(make, order):
    program, start, expected = make(4)
    assert_close(run_program(World(), program.on_axes(order), start, "fused"), expected)
