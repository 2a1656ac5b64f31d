import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mpiwse.common.box import Box, without
from mpiwse.common.lattice import cells_in_any

corners = st.tuples(*[st.integers(0, 6)] * 3)
boxes = st.builds(Box, corners, corners)


def coverage(region):
    counts = np.zeros((6, 6, 6), int)
    for box in region:
        counts[box.slices()] += 1
    return counts


@given(boxes, st.lists(boxes, max_size=4))
def test_regions_match_a_mask(box, others):
    assert np.array_equal(coverage(without([box], others)), coverage([box]) & (coverage(others) == 0))


@given(st.lists(st.tuples(boxes, st.tuples(*[st.integers(1, 3)] * 3)), max_size=4))
def test_lattices_are_counted_as_a_mask_counts_them(lattices):
    mask = np.zeros((6, 6, 6), bool)
    for box, every in lattices:
        mask[tuple(map(slice, box.lo, box.hi, every))] = True
    assert cells_in_any(lattices) == mask.sum()


@given(boxes, st.integers(1, 50))
def test_blocks_cover_each_cell_once(box, cells):
    assert np.array_equal(coverage(box.blocks(cells)), coverage([box]))
    assert all(block.size <= max(cells, box.shape[2]) for block in box.blocks(cells))
