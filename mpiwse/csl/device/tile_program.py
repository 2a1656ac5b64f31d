"""What one rank has of a compiled program."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.csl.device.bounds import Bounds
from mpiwse.csl.program import CompileOptions, Image, Site
from mpiwse.csl.target import Target


@dataclass
class TileProgram:
    # The same for every tile, and as `CompiledProgram` has them.
    options: CompileOptions
    target: Target
    width: int
    height: int
    colors: list[int]
    sites: list[Site]
    texts: list[str]
    sources: dict[str, str]
    # A bit for each colour that some router swaps, and for its partner.
    swapped_colors: int
    # The marks and the words of bits that the checks keep for each PE.
    shadow_sizes: tuple[int, int]

    bounds: Bounds
    # Those of this tile's PEs, with their numbers in the whole program. Their own tables of lane values are empty.
    images: list[Image]
    image_numbers: NDArray[np.int32]
    # By image: [lane register, PE of this tile]. A loaded tile keeps neither this nor `setup_of`.
    lane_values: list[NDArray[np.int64]]
    # By lane: its place in `images`, and its place among all the program's PEs that have that image.
    image_of: NDArray[np.int32]
    place_in_image: NDArray[np.int32]
    # [colour's place, lane]: a row of `setups`.
    setup_of: NDArray[Any]
    setups: NDArray[Any]

    def holds(self, pes: Any) -> Any:
        (y, x), bounds = divmod(pes, self.width), self.bounds
        return (bounds.x <= x) & (x < bounds.x + bounds.width) & (bounds.y <= y) & (y < bounds.y + bounds.height)

    def lane_of(self, pe: int) -> int:
        """Of a PE of this tile, by its place in the whole rectangle."""
        return self.bounds.lane_of(pe % self.width, pe // self.width)

    def image_at(self, pe: int) -> Image:
        image: Image = self.images[self.image_of[self.lane_of(pe)]]
        return image
