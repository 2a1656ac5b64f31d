"""Counts the cells of boxes that overlap and that may skip cells."""

from collections.abc import Collection

import numpy as np

from mpiwse.common.box import Box, Triple


def cells_in_any(lattices: Collection[tuple[Box, Triple]]) -> int:
    """Each lattice is every nth cell of a box along each axis, from its first."""
    if not lattices:
        return 0
    # Positions on an axis that belong to the same lattices are one class, and are counted together.
    members, sizes = [], []
    for axis in range(3):
        belongs = np.zeros((len(lattices), max(box.hi[axis] for box, _ in lattices)), bool)
        for row, (box, every) in zip(belongs, lattices, strict=True):
            row[box.lo[axis] : box.hi[axis] : every[axis]] = True
        classes, counts = np.unique(belongs, axis=1, return_counts=True)
        members.append(classes)
        sizes.append(counts)
    total = 0
    for present, planes in zip(members[0].T, sizes[0], strict=True):
        covered = np.zeros((len(sizes[1]), len(sizes[2])), bool)
        for along_y, along_z in zip(members[1][present], members[2][present], strict=True):
            covered[along_y] |= along_z
        total += int(planes) * int(sizes[1] @ covered @ sizes[2])
    return total
