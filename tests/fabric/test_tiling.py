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
    assert edges == min((a - 1) * height + (b - 1) * width for a, b in options if a * b == tiling.count)
    assert 16 * tiling.count >= 15 * max(a * b for a, b in options)
    for axis, size in enumerate((width, height)):
        places = [tiling.place_of(rank)[axis] for rank in owner.take(0, 1 - axis)]
        assert [list(tiling.places(axis, at, at + 1)) for at in range(-1, size + 1)] == [[], *([p] for p in places), []]
        # The busiest tile has two neighbours if any has, and is as wide as any such beyond the middle.
        inner = np.bincount(places)[tiling.tiles[axis] // 2 : -1]
        assert not len(inner) or 0 < tiling.busiest[axis] < tiling.tiles[axis] - 1
        assert places.count(tiling.busiest[axis]) >= max(inner, default=1)


@pytest.mark.parametrize(
    ("ranks", "tiles"), [(2, (1, 2)), (7, (1, 7)), (12, (3, 4)), (1024, (32, 32)), (4099, (64, 64))]
)
def test_a_full_wafer(ranks, tiles):
    assert Tiling.choose((750, 994), ranks).tiles == tiles


@pytest.mark.parametrize("tiles", [(16, 16), (29, 37), (50, 20), (64, 64), (3, 100)])
def test_the_ranks_of_a_node_hold_a_compact_block(tiles):
    tiling = Tiling((750, 994), tiles)
    ranks = np.reshape([tiling.rank_at(place) for place in np.ndindex(tiles)], tiles)
    assert [tiling.place_of(rank) for rank in ranks.flat] == list(np.ndindex(tiles))
    assert sorted(ranks.flat) == list(range(tiling.count))
    for per_node in (16, 48, 64, 128, 256):
        nodes = ranks // per_node
        sides = (nodes[1:], nodes[:-1]), (nodes[:, 1:], nodes[:, :-1])
        edges = np.concatenate([each[one != other] for one, other in sides for each in (one, other)])
        assert np.bincount(edges, minlength=1).max() <= 1.5 * 4 * per_node**0.5


def test_no_count_of_ranks_cuts_a_wafer_into_slivers_or_leaves_many_idle():
    for ranks in [*range(1, 200), *range(200, 17_000, 61)]:
        tiling = Tiling.choose((750, 994), ranks)
        sides = sorted(map(tiling.widest, (0, 1)))
        assert ranks < 64 or sides[1] < 16 * sides[0], ranks
        assert tiling.count >= (ranks if ranks < 16 else 15 / 16 * ranks)
