"""The vendor's enumerations. As there, each member is a name of the module too."""

from enum import Enum


class Numbered(Enum):
    def __int__(self) -> int:
        return int(self.value)


class MemcpyDataType(Numbered):
    MEMCPY_32BIT = 0
    MEMCPY_16BIT = 1


class MemcpyOrder(Numbered):
    ROW_MAJOR = 0
    COL_MAJOR = 1


class SdkTarget(Numbered):
    WSE2 = 0
    WSE3 = 1


class FP16TYPE(Numbered):
    F16 = 0
    BF16 = 1
    CB16 = 2


class Edge(Numbered):
    TOP = 0
    BOTTOM = 1
    LEFT = 2
    RIGHT = 3


class Route(Numbered):
    RAMP = 0
    EAST = 1
    WEST = 2
    NORTH = 3
    SOUTH = 4


MEMCPY_32BIT, MEMCPY_16BIT = MemcpyDataType
ROW_MAJOR, COL_MAJOR = MemcpyOrder
WSE2, WSE3 = SdkTarget
F16, BF16, CB16 = FP16TYPE
TOP, BOTTOM, LEFT, RIGHT = Edge
RAMP, EAST, WEST, NORTH, SOUTH = Route
