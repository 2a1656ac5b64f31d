import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpiwse.fabric.tiling import Tiling


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 60))
def test_every_pe_is_on_one_tile_and_no_tiling_has_shorter_edges(width, height, ranks):
    tiling = Tiling.choose((width, height), ranks)
    owner = np.full((width, height), -1)
    for rank in range(tiling.count):
        cells = tuple(slice(*tiling.span(axis, place)) for axis, place in enumerate(tiling.place_of(rank)))
        assert owner[cells].size
        assert (owner[cells] == -1).all()
        owner[cells] = rank
    assert (owner >= 0).all()

    edges = np.count_nonzero(np.diff(owner, axis=0)) + np.count_nonzero(np.diff(owner, axis=1))
    options = [(a, b) for a in range(1, width + 1) for b in range(1, height + 1) if a * b <= ranks]
    assert (-tiling.count, edges) == min((-a * b, (a - 1) * height + (b - 1) * width) for a, b in options)


@pytest.mark.parametrize(("ranks", "tiles"), [(2, (1, 2)), (7, (1, 7)), (12, (3, 4)), (1024, (32, 32))])
def test_a_full_wafer(ranks, tiles):
    assert Tiling.choose((750, 994), ranks).tiles == tiles
