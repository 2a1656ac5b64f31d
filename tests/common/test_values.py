import pytest

from mpiwse.common.errors import InputError
from mpiwse.common.values import parse_duration, parse_scalar, parse_shape, whole_number


@pytest.mark.parametrize(
    "text", ["100x100x64", "100X100X64", "100,100,64", " (100, 100, 64) ", "100 x 100 x 64", "100\u00d7100\u00d764"]
)
def test_shapes_as_people_type_them(text):
    assert parse_shape(text, "--grid") == (100, 100, 64)


@pytest.mark.parametrize("text", ["", "10x", "10xx10", "10x-1", "0x5", "1x2x3x4", "2.5x4", "ten", "1e30", "1,000x5x5"])
def test_bad_shapes(text):
    with pytest.raises(InputError, match="--grid must be"):
        parse_shape(text, "--grid")


def test_numbers_as_people_type_them():
    assert {whole_number(text, "--steps") for text in ("100000", "100_000", "100,000", "1e5")} == {100_000}
    assert [parse_scalar(*pair, "--set") for pair in [("1e-3", 0.1), ("4", 2), ("0.5", 1), ("No", True)]] == [
        1e-3,
        4,
        0.5,
        False,
    ]


@pytest.mark.parametrize("text", ["0,1", "nan", "", "fast"])
def test_bad_scalars(text):
    with pytest.raises(InputError, match="--set dt must be a finite number"):
        parse_scalar(text, 0.1, "--set dt")


@pytest.mark.parametrize(
    "text", ["1h30m", "1H 30min", "1.5h", "90m", "5400s", "5400", "1:30:00", "90:00", "0-01:30:00"]
)
def test_durations_as_people_and_batch_systems_write_them(text):
    assert parse_duration(text, "--max-time") == 5400


@pytest.mark.parametrize("text", ["", "1h30", "-5s", "30m1h", "1:75", "500ms"])
def test_bad_durations(text):
    with pytest.raises(InputError, match="--max-time must be"):
        parse_duration(text, "--max-time")
