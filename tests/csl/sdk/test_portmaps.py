"""The port maps of `runtime_utils`. The sample is 3 PEs wide and 2 high."""

import re

import numpy as np
import pytest

from mpiwse import InputError
from mpiwse.csl.sdk.aliases import make_module
from mpiwse.csl.sdk.enums import MEMCPY_16BIT

utils = make_module("cerebras.sdk.runtime.runtime_utils")
pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(("index", "letter"), [("r % 2, c % 2", "C"), ("c % 2, r % 2", "F")])
def test_blocks_of_a_matrix_reach_their_pes_and_come_back(runner, index, letter):
    portmap = f"{{ grid[r=0:3][c = 0:3]\n -> [PE[1 + c // 2, r // 2] -> index[{index}]] }}"
    grid = np.arange(16, dtype=np.float32).reshape(4, 4)
    *box, data = utils.convert_input_tensor(portmap, grid)
    assert box == [1, 0, 2, 2, 4]
    runner.memcpy_h2d(runner.get_id("words"), data, *box)
    assert np.array_equal(runner.read_symbol(2, 0, "words", "float32"), grid[:2, 2:].ravel(letter))
    assert np.array_equal(runner.read_symbol(1, 1, "words", "float32"), grid[2:, :2].ravel(letter))

    *box, back = utils.prepare_output_tensor(portmap, np.float32)
    runner.memcpy_d2h(back, runner.get_id("words"), *box)
    assert np.array_equal(utils.format_output_tensor(portmap, np.float32, back), grid)


def test_a_16_bit_column_travels_in_low_halves(runner):
    portmap, column = "{v[n=0:2][m=0] -> [PE[0, 1] -> index[-n + 2]]}", np.array([[-1], [2], [3]], np.int16)
    *box, data = utils.convert_input_tensor(portmap, column)
    assert data.tolist() == [3, 2, 0xFFFF]
    runner.memcpy_h2d(runner.get_id("halves"), data, *box, data_type=MEMCPY_16BIT)
    assert runner.read_symbol(0, 1, "halves", "int16").tolist() == [3, 2, -1]
    assert np.array_equal(utils.format_output_tensor(portmap, np.int16, data), column)
    assert utils.output_array_from_u32(data, np.int16).tolist() == [3, 2, -1]


def test_places_that_no_element_has_are_zero():
    *box, data = utils.convert_input_tensor("{v[n=1:3] -> [PE[2 * (n // 2), 0] -> index[n % 2]]}", np.int32([7, 8, 9]))
    assert (box, data.tolist()) == ([0, 0, 3, 1, 2], [0, 7, 0, 0, 8, 9])


@pytest.mark.parametrize(
    ("ranges", "pe", "index", "phrase"),
    [
        ("[n=0:3]", "n", "0", "is not of the form"),
        ("[n<4]", "n, 0", "0", "is not of the form"),
        ("[n=3:0]", "n, 0", "0", "a rising range"),
        ("[n=0:3][n=0:3]", "n, 0", "0", "a different name"),
        ("[n=0:3]", "k, 0", "n", "has 'k', but may use only"),
        ("[n=0:3]", "n / 2, 0", "n", "has 'n/2'"),
        ("[n=0:3]", "n +, 0", "n", "has 'n+'"),
        ("[n=0:3]", "0, 0", "4 % n", "divides by zero"),
        ("[n=0:3]", "n - 1, 0", "0", "negative"),
        ("[n=0:3]", "n // 2, 0", "0", "two elements in one place"),
        ("[n=0:9999999999]", "0, 0", "n", "spans more than"),
        ("[n=0:3]", "n * 100000, n * 100000", "0", "spans more than"),
    ],
)
def test_a_bad_map_is_refused(ranges, pe, index, phrase):
    with pytest.raises(InputError, match=re.escape(phrase)):
        utils.prepare_output_tensor(f"{{ v{ranges} -> [PE[{pe}] -> index[{index}]] }}", np.float32)


def test_an_array_that_does_not_fit_the_map_is_refused():
    portmap = "{ v[r=0:1][c=0:2] -> [PE[c, r] -> index[0]] }"
    with pytest.raises(InputError, match=re.escape("shape (2, 3), but the tensor is float32 of shape (3, 2)")):
        utils.convert_input_tensor(portmap, np.zeros((3, 2), np.float32))
    with pytest.raises(InputError, match="not float64"):
        utils.convert_input_tensor(portmap, np.zeros((2, 3)))
    with pytest.raises(InputError, match="has 6 32-bit items"):
        utils.format_output_tensor(portmap, np.float32, np.zeros(5, np.float32))
