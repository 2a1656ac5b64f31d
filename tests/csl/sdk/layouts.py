"""Builds small `SdkLayout` programs from `regions/stage.csl`."""

from pathlib import Path

import numpy as np

from mpiwse.csl.sdk.enums import RAMP
from mpiwse.csl.sdk.layout.routes import RoutingPosition
from mpiwse.csl.sdk.runtime import SdkRuntime

STAGE = Path(__file__).parent / "regions/stage.csl"


def position(rx=(), tx=()):
    return RoutingPosition().set_input(list(rx)).set_output(list(tx))


def stage(layout, name, at, count, rx=None, tx=None, size=(1, 1), offset=0, colors=None):
    """Gives the region, then its input port and its output port, which lie on the edges `rx` and `tx`."""
    region = layout.create_code_region(STAGE, name, *size)
    region.place(*at)
    region.set_param_all("count", count)
    region.set_param_all("offset", np.float32(offset).view(np.uint32))
    inward, outward = colors or (region.color("rx"), region.color("tx"))
    inlet = outlet = None
    if rx:
        region.set_param_all("rx", inward)
        inlet = region.create_input_port(inward, rx, [position(tx=[RAMP])], count)
    if tx:
        region.set_param_all("tx", outward)
        outlet = region.create_output_port(outward, tx, [position(rx=[RAMP])], count)
    return region, inlet, outlet


def started(layout, **options):
    runner = SdkRuntime(layout.compile("out", **options), memcpy_required=False)
    runner.load()
    runner.run()
    return runner


def memory(runner, region, name="data", dtype="float32"):
    """Indexed [y, x, element]."""
    rows, columns = range(region.y, region.y + region.height), range(region.x, region.x + region.width)
    return np.array([[runner.read_symbol(x, y, name, dtype) for x in columns] for y in rows])


def floats(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)
