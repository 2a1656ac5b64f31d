"""`cerebras.geometry`: points and rectangles of PEs."""

from dataclasses import dataclass
from typing import Any

from mpiwse.csl.sdk.messages import expect
from mpiwse.csl.sdk.transfers import integer

Point = tuple[int, int]


@dataclass(frozen=True)
class IntVector:
    x: int
    y: int

    def __post_init__(self) -> None:
        for name in ("x", "y"):
            object.__setattr__(self, name, integer("IntVector", name, getattr(self, name)))


@dataclass(frozen=True)
class IntRectangle:
    """`lr` lies just beyond the lower right corner. The SDK's manual calls it a size, but its examples do not."""

    ul: IntVector
    lr: IntVector

    def __post_init__(self) -> None:
        for corner in (self.ul, self.lr):
            expect("IntRectangle", "each corner", corner, IntVector)


def point_of(call: str, name: str, value: Any) -> Point:
    vector = expect(call, name, value, IntVector)
    return vector.x, vector.y
