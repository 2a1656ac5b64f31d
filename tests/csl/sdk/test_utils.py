import re

import numpy as np
import pytest

from mpiwse import InputError
from mpiwse.csl.sdk import portmaps, rpc, utils


def test_memcpy_view_writes_through_to_the_low_parts():
    container = np.full((2, 2), 0xAAAA0000, np.uint32)
    utils.memcpy_view(container, np.float16)[1] = 1
    utils.memcpy_view(container[:, 0], np.dtype(np.int8))[0] = -1
    assert container.tolist() == [[0xAAAA00FF, 0xAAAA0000], [0xAAAA3C00, 0xAAAA3C00]]
    assert utils.memcpy_view(container, np.int32).shape == (2, 2)


def test_input_array_to_u32_extends_with_zeros_or_an_index():
    values = np.array([[-1, 2], [3, 4]], np.int16)
    assert utils.input_array_to_u32(values.T, None, 2).tolist() == [0xFFFF, 3, 2, 4]
    assert utils.input_array_to_u32(values, 0, 2).tolist() == [0xFFFF, 0x10002, 3, 0x10004]
    assert utils.input_array_to_u32(np.ones(1, np.float32), 1, 1).tolist() == [0x3F800000]


def test_values_keep_their_meaning_in_the_other_order_of_bytes():
    def swapped(values, kind):
        return np.array(values, np.dtype(kind).newbyteorder())

    assert utils.input_array_to_u32(swapped([1, 2], "i2"), None, 1).tolist() == [1, 2]
    assert utils.input_array_to_u32(swapped([1], "f4"), None, 1).tolist() == [0x3F800000]
    assert utils.cast_uint32(swapped([1], "i2")).tolist() == [1]
    assert utils.calculate_cycles(swapped([1, 6 << 16, 0], "u4")) == 5
    *_, data = portmaps.convert_input_tensor("{ A[i=0:1] -> [PE[0, 0] -> index[i]] }", swapped([1, 2], "f4"))
    assert data.tolist() == [1, 2]
    with pytest.raises(InputError, match="byte order"):
        utils.memcpy_view(swapped([1], "u4"), np.uint16)


def test_cast_uint32_keeps_bits():
    values = [-1, 1.0, True, np.int16(-1), np.float16(1), np.float32(-2)]
    assert [utils.cast_uint32(value) for value in values] == [2**32 - 1, 0x3F800000, 1, 0xFFFF, 0x3C00, 0xC0000000]
    assert type(utils.cast_uint32(np.int16(1))) is np.uint32


def test_cycles_survive_words_that_look_like_nans():
    start, end = 0x0001_7FA0_0001, 0x0203_0405_0607
    packed = np.frombuffer(start.to_bytes(6, "little") + end.to_bytes(6, "little"), np.float32)
    assert utils.calculate_cycles(packed) == end - start
    assert utils.float_to_hex(packed[0]) == "0x7fa00001"


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: utils.memcpy_view(np.zeros(2), np.float16), "is float64"),
        (lambda: utils.memcpy_view(np.zeros(2, np.uint32), float), "8, 16 or 32 bits"),
        (lambda: utils.input_array_to_u32(np.zeros(2), None, 1), "astype"),
        (lambda: utils.input_array_to_u32(np.zeros(2, np.int16), 1, 0), "fast_dim_sz"),
        (lambda: utils.cast_uint32(2**32), "does not fit"),
        (lambda: utils.calculate_cycles(np.zeros(6, np.uint32)), "three 32-bit items"),
        (lambda: rpc.get_api_info_dict("absent"), "Compile the program first"),
    ],
)
def test_refusals(call, phrase):
    with pytest.raises(InputError, match=re.escape(phrase)):
        call()


def test_a_programs_functions_can_be_looked_up(compiled):
    functions = rpc.get_api_info_dict(compiled)
    assert functions["keep"] == (["small", "large", "single", "half", "flag"], ["i16", "u32", "f32", "f16", "bool"])
    assert "words" not in functions
    assert rpc.check_rpc_api("count_to", [3], functions)
    with pytest.raises(InputError, match="pass an integer"):
        rpc.check_rpc_api("count_to", [-3], functions)
    assert [rpc.is_valid_primitive_type(name) for name in ("u16", "[*]f32")] == [True, False]


@pytest.mark.parametrize(("words", "name"), [(["-o", "a"], "a"), (["-o=a", "-ob"], "b"), (["--memcpy"], "out")])
def test_the_output_name_is_found_among_the_options(words, name):
    assert rpc.getOutputNameFromCompileOptions(words) == name
