"""One phase of an operator, ready to run: its program, and what moves between the script's arrays and the PEs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpiwse.stencil.ir import StencilProgram


class Window(NamedTuple):
    """The part of a script's array that a field stands for."""

    cells: NDArray[Any]
    # For a function on a subsampled grid, which of the field's cells those are.
    picks: tuple[slice, ...] | None = None

    def spread_over(self, shape: tuple[int, ...]) -> NDArray[Any]:
        """As the field has it. Only for a subsampled function is that a copy."""
        if self.picks is None:
            return self.cells
        whole = np.zeros(shape, self.cells.dtype)
        whole[self.picks] = self.cells
        return whole


class Move(NamedTuple):
    # The number of steps that have been taken when it happens. Stores come before loads.
    step: int
    field: str
    window: Window


class Tap(NamedTuple):
    """A `Sample`, which of a receiver's points it has, and its factors by step and point, if they are not 1."""

    name: str
    points: NDArray[Any]
    amplitudes: NDArray[Any] | None


class Readout(NamedTuple):
    """Stores or adds the sum of the taps. `indices` are by active step and by point."""

    array: NDArray[Any]
    indices: tuple[NDArray[Any], ...]
    adds: bool
    active: NDArray[Any]
    points: int
    taps: Sequence[Tap]

    def write(self, samples: Mapping[str, NDArray[Any]]) -> None:
        total = np.zeros((len(self.active), self.points), self.array.dtype)
        for name, points, amplitudes in self.taps:
            values = samples[name] if amplitudes is None else samples[name] * amplitudes
            total[:, slice(None) if len(points) == self.points else points] += values
        total = total if self.active.all() else total[self.active]
        indices = tuple(np.broadcast_to(index, total.shape) for index in self.indices)
        if self.adds:
            np.add.at(self.array, indices, total)
        else:
            self.array[indices] = total


@dataclass(frozen=True)
class Job:
    program: StencilProgram
    has_time_loop: bool
    loads: Sequence[Move]
    stores: Sequence[Move]
    # Fields that change only in a step just before which they are loaded.
    snapshots: frozenset[str]
    readouts: Sequence[Readout]
    # Whether some function has a level for each time, as with `save=`.
    has_history: bool
    # A field is named after its offset from `time`. This has, for each, the name by the index of its first buffer.
    buffer_names: Mapping[str, str]
    # What `errctl` checks after the last step.
    watched: NDArray[Any] | None = None

    @property
    def is_streamed(self) -> bool:
        """Whether the host has a part to play between the steps."""
        return any(0 < move.step < self.program.steps for move in (*self.loads, *self.stores))
