"""Settles a layout: the paths of its connections and streams, the number of each colour, and every router's setting."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpiwse.csl.architecture import SIDES
from mpiwse.csl.sdk.layout.colors import Nets
from mpiwse.csl.sdk.layout.geometry import Point
from mpiwse.csl.sdk.layout.paths import End, Hop, find_bundle
from mpiwse.csl.sdk.layout.regions import Canvas, CodeRegion, ColorUse, PortHandle
from mpiwse.csl.sdk.layout.routes import OPPOSITE, STEPS, Color, Position, Switch, changes_both_sides
from mpiwse.csl.sdk.layout.stored import Stream
from mpiwse.csl.sdk.messages import CallError
from mpiwse.csl.target import largest_rectangle
from mpiwse.machine import Machine

_NO_REGION = -1


class PortStream(NamedTuple):
    name: str
    port: PortHandle
    io_loc: Point | None
    buffer: int


class PlacedStream(NamedTuple):
    name: str
    pe: Point
    color: Color
    is_input: bool


class _HostEnd(NamedTuple):
    request: PortStream | PlacedStream
    color: ColorUse
    end: End


class Wiring:
    """Gives `numbers`, `streams`, the rectangle's `size`, and `routers`, which has a canvas of it for each colour."""

    def __init__(
        self,
        machine: Machine,
        regions: Sequence[CodeRegion],
        connections: Sequence[tuple[PortHandle, PortHandle]],
        streams: Sequence[PortStream | PlacedStream],
    ) -> None:
        self._machine, self._regions, self._fabric = machine, regions, largest_rectangle(machine, has_memcpy=False)
        self._owner = np.full(self._fabric[::-1], _NO_REGION, np.int32)
        for number, region in enumerate(regions):
            self._occupy(number, region)
        self._painted = {region.name: region.routes() for region in regions}
        self._nets = Nets(regions, connections)
        self._paths: list[tuple[ColorUse, list[Hop]]] = []
        self._passing: defaultdict[Point, list[ColorUse]] = defaultdict(list)
        self._reach = max(region.x + region.width for region in regions), max(r.y + r.height for r in regions)
        self._mouths = self._find_mouths()

        for tx, rx in connections:
            lanes = [(End(one, tx.side), End(other, rx.side)) for one, other in zip(tx.pes, rx.pes, strict=True)]
            self._lay(tx.color, self._bundle(tx.color, lanes, f"from port {tx.name!r} to port {rx.name!r}"))
        ends = [self._from_port(each) if isinstance(each, PortStream) else self._in_place(each) for each in streams]

        self.numbers = self._nets.numbers(machine.pe, self._switched())
        self.streams = [self._stream(*each) for each in ends]
        pes = [hop.pe for _, hops in self._paths for hop in hops]
        self.size = max([self._reach[0], *(x + 1 for x, _ in pes)]), max([self._reach[1], *(y + 1 for _, y in pes)])
        self.routers: defaultdict[int, Canvas[Switch]] = defaultdict(lambda: Canvas(*self.size))
        self._set_routers()

    def _occupy(self, number: int, region: CodeRegion) -> None:
        if region.x + region.width > self._fabric[0] or region.y + region.height > self._fabric[1]:
            raise CallError(
                f"compile: region {region.name!r}, of {region.width}x{region.height} PEs at ({region.x}, {region.y}), "
                f"reaches beyond the {self._fabric[0]}x{self._fabric[1]} PEs of {self._machine.name}."
            )
        if (other := int(self._owner[region.window].max())) != _NO_REGION:
            raise CallError(
                f"compile: the regions {self._regions[other].name!r} and {region.name!r} overlap. Move one with "
                "place(), hstack() or vstack(): a region starts at (0, 0)."
            )
        self._owner[region.window] = number

    def _is_on_fabric(self, pe: Point) -> bool:
        return 0 <= pe[0] < self._fabric[0] and 0 <= pe[1] < self._fabric[1]

    def _region_at(self, pe: Point) -> CodeRegion | None:
        number = int(self._owner[pe[1], pe[0]]) if self._is_on_fabric(pe) else _NO_REGION
        return None if number == _NO_REGION else self._regions[number]

    def _find_mouths(self) -> dict[Point, list[tuple[ColorUse, End]]]:
        """The PEs in front of ports. Another path of a port's colour would take its wavelets there, or its way out."""
        mouths = defaultdict(list)
        for port in (port for region in self._regions for port in region.ports.values()):
            for end in (End(pe, port.side) for pe in port.pes):
                mouths[end.outside].append((self._nets.of(port.color), end))
        return mouths

    def _bundle(self, color: ColorUse, lanes: list[tuple[End, End]], what: str) -> list[Hop]:
        """Over free PEs if it can be, and else through the routers of regions that do not have the colour."""
        net, ends = self._nets.of(color), {end for lane in lanes for end in lane}
        value = self._nets.value_of(net)
        # A way round needs no more room than a row or a column for each lane of each path.
        margin = len(lanes) + sum(bool(hops) for _, hops in self._paths) + 1
        right, bottom = (max(self._reach[axis], *(end.pe[axis] + 1 for end in ends)) + margin for axis in range(2))

        def clashes(other: ColorUse) -> bool:
            return other == net or (value is not None and self._nets.value_of(other) == value)

        def is_open(pe: Point, passable: set[str]) -> bool:
            if not (self._is_on_fabric(pe) and pe[0] < right and pe[1] < bottom):
                return False
            if (region := self._region_at(pe)) and region.name not in passable:
                return False
            if any(clashes(other) and end not in ends for other, end in self._mouths.get(pe, ())):
                return False
            return not any(map(clashes, self._passing.get(pe, ())))

        others = {region.name for region in self._regions if not any(map(clashes, map(self._nets.of, region.colors)))}
        found = find_bundle(lanes, lambda pe: is_open(pe, set()))
        if found is None and others:
            found = find_bundle(lanes, lambda pe: is_open(pe, others))
        if found is None:
            crossing = (
                f" Its {len(lanes)} lanes cannot cross, so a bend needs {len(lanes)} free rows and columns, and can "
                "only join RIGHT or TOP to LEFT or BOTTOM, or else BOTTOM or LEFT to TOP or RIGHT."
            )
            raise CallError(
                f"compile: there is no path {what}. Leave free PEs in front of each port, also at the fabric's edge."
                + (crossing if len(lanes) > 1 else "")
            )
        return found

    def _lay(self, color: ColorUse, hops: list[Hop]) -> None:
        net = self._nets.of(color)
        self._paths.append((color, hops))
        crossed = {region.name: region for hop in hops if (region := self._region_at(hop.pe))}
        self._nets.keep_apart(net, [self._nets.of(use) for region in crossed.values() for use in region.colors])
        for hop in hops:
            self._nets.keep_apart(net, self._passing[hop.pe])
            self._nets.keep_apart(net, [other for other, _ in self._mouths.get(hop.pe, ())])
            self._passing[hop.pe].append(net)

    def _from_port(self, request: PortStream) -> _HostEnd:
        port, place = request.port, request.io_loc
        end = End(port.pes[0], port.side)
        if place is None:
            return _HostEnd(request, port.color, end)
        if not self._is_on_fabric(place) or self._region_at(place):
            raise CallError(f"compile: io_loc {place} of the stream {request.name!r} must be a PE that no region has.")
        # The path is sought as if a port faced `place`. The host then takes the side that it leaves free.
        facing = End(End(place, port.side).outside, OPPOSITE[port.side])
        hops = self._bundle(port.color, [(end, facing)], f"from port {port.name!r} to io_loc {place}")
        hops[-1] = hops[-1]._replace(tx=OPPOSITE[hops[-1].rx])
        self._lay(port.color, [Hop(pe, tx, rx) for pe, rx, tx in hops] if port.is_input else hops)
        return _HostEnd(request, port.color, End(place, hops[-1].tx))

    def _in_place(self, request: PlacedStream) -> _HostEnd:
        """The host takes the side of the PE's route where no router of that colour is."""
        region, pe = self._region_at(request.pe), request.pe
        if not region:
            raise CallError(f"compile: the stream {request.name!r} is at {pe}, where no region is. Place one there.")
        use = region.use_of(request.color)
        sides = self._sides(pe, use, request.is_input)
        loose = [
            side
            for side in STEPS
            if sides >> side & 1
            and not self._sides(End(pe, side).outside, use, not request.is_input) >> OPPOSITE[side] & 1
        ]
        if len(loose) != 1:
            way = "input" if request.is_input else "output"
            raise CallError(
                f"compile: the stream {request.name!r} needs the colour {use} to have one {way} on PE {pe} that leads "
                f"to no other router, and it has {len(loose)}. Paint it so, or give it an {way} port."
            )
        return _HostEnd(request, use, End(pe, loose[0]))

    def _sides(self, pe: Point, color: ColorUse, inwards: bool) -> int:
        """All that the colour's net takes in at this router, or gives out, in any position."""
        if color not in self._painted[color.region]:
            return 0
        net, region, sides = self._nets.of(color), self._region_at(pe), 0
        if net in self._passing.get(pe, ()):
            hops = (hop for use, hops in self._paths if self._nets.of(use) == net for hop in hops if hop.pe == pe)
            return sum(1 << (hop.rx if inwards else hop.tx) for hop in hops)
        for use, canvas in self._painted[region.name].items() if region else ():
            if region and self._nets.of(use) == net:
                x, y = pe[0] - region.x, pe[1] - region.y
                for switch in canvas.values((slice(y, y + 1), slice(x, x + 1))).values():
                    for position in switch:
                        sides |= position.rx if inwards else position.tx
        return sides

    def _switched(self) -> list[ColorUse]:
        found = []
        for use, canvas in (pair for canvases in self._painted.values() for pair in canvases.items()):
            switches = canvas.values().values()
            if not self._machine.pe.switches_set_both_sides and any(map(changes_both_sides, switches)):
                raise CallError(
                    f"compile: a position of the colour {use} changes both input and output, "
                    f"which a {self._machine.pe.generation} cannot. Use two positions."
                )
            if any(len(switch) > 1 for switch in switches):
                found.append(use)
        return found

    def _stream(self, request: PortStream | PlacedStream, color: ColorUse, end: End) -> Stream:
        place = (*end.pe, self.numbers[color], SIDES[end.side])
        if isinstance(request, PortStream):
            return Stream(request.name, request.port.is_input, *place, request.buffer)
        return Stream(request.name, request.is_input, *place, 0)

    def _set_routers(self) -> None:
        for region in self._regions:
            for use, painted in self._painted[region.name].items():
                canvas, is_set = self.routers[self.numbers[use]], painted.grid > 0
                there = canvas.grid[region.window]
                if there[is_set].any():
                    raise CallError(
                        f"compile: the colour {use} has the value {self.numbers[use]}, as does another that is painted "
                        "on the same PE. Give them different values, or none."
                    )
                codes = [canvas.codes.setdefault(switch, len(canvas.codes) + 1) for switch in painted.codes]
                there += np.array([0, *codes], np.int32)[painted.grid]
        for use, hops in self._paths:
            for (x, y), rx, tx in hops:
                self.routers[self.numbers[use]].fill((slice(y, y + 1), slice(x, x + 1)), (Position(1 << rx, 1 << tx),))
