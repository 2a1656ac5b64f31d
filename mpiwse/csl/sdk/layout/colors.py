"""Gives each named colour a number."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from mpiwse.csl.architecture import COLORS
from mpiwse.csl.sdk.layout.regions import CodeRegion, ColorUse, PortHandle
from mpiwse.csl.sdk.messages import CallError
from mpiwse.machine import PE


class Nets:
    """A net is the colours that must have one number. It goes by one of them, which `of` gives."""

    def __init__(self, regions: Sequence[CodeRegion], connections: Sequence[tuple[PortHandle, PortHandle]]) -> None:
        self._regions = regions
        self._net = {use: use for region in regions for use in region.colors}
        self._members = {use: {use.region: use} for use in self._net}
        self._values = {use: value for region in regions for use, value in region.colors.items() if value is not None}
        self._rivals: defaultdict[ColorUse, set[ColorUse]] = defaultdict(set)
        for tx, rx in connections:
            if obstacle := self._join(tx.color, rx.color):
                raise CallError(
                    f"compile: the ports {tx.name!r} and {rx.name!r} are connected, so they need one colour, but "
                    f"{obstacle}. Use one Color for both ends, or put a region between them that changes it."
                )
        self._join_namesakes({port.color for pair in connections for port in pair})

    def of(self, use: ColorUse) -> ColorUse:
        return self._net[use]

    def value_of(self, net: ColorUse) -> int | None:
        return self._values.get(net)

    def keep_apart(self, net: ColorUse, others: Iterable[ColorUse]) -> None:
        for other in others:
            if other != net:
                self._rivals[net].add(other)
                self._rivals[other].add(net)

    def numbers(self, pe: PE, switched: Collection[ColorUse]) -> dict[ColorUse, int]:
        """By colour. The lowest that is free, since a WSE-2's higher ones are the usual IDs of local tasks."""
        for region in self._regions:
            nets = [self.of(use) for use in region.colors]
            for net in nets:
                self.keep_apart(net, nets)
        numbers, needs_switch = dict(self._values), set(map(self.of, switched))
        for net in sorted(self._members, key=lambda net: net not in needs_switch):
            if net not in numbers:
                usable = pe.switched_colors if net in needs_switch else range(COLORS)
                free = set(usable) - {numbers.get(rival) for rival in self._rivals[net]}
                if not free:
                    raise CallError(
                        f"compile: no number is left for the colour {net}: the {len(usable)} that it could have are "
                        "taken in its regions or on its paths. Use fewer colours there."
                    )
                # Wavelets that stray over a region's edge should not meet a route by chance.
                numbers[net] = min(free - {numbers.get(other) for other in self._beside(net)} or free)
        return {use: numbers[net] for use, net in self._net.items()}

    def _beside(self, net: ColorUse) -> list[ColorUse]:
        own = [region for region in self._regions if region.name in self._members[net]]
        near = [other for other in self._regions if any(_touch(region, other) for region in own)]
        return [self.of(use) for region in near for use in region.colors]

    def _join_namesakes(self, connected: set[ColorUse]) -> None:
        """A name means one number in all regions, unless values or connections rule that out, as in a chain."""
        first: dict[tuple[str | None, str], ColorUse] = {}
        for use in sorted(self._net, key=lambda use: use in connected):
            self._join(first.setdefault((use.scope, use.name), use), use)

    def _join(self, one: ColorUse, other: ColorUse) -> str | None:
        """Gives the reason if they cannot be one."""
        kept, gone = self.of(one), self.of(other)
        if kept == gone:
            return None
        values = {self._values[net] for net in (kept, gone) if net in self._values}
        if len(values) > 1:
            return f"the values {self._values[kept]} and {self._values[gone]} are both given"
        for region, use in self._members[gone].items():
            twin = self._members[kept].get(region)
            # Two names for one given value are meant to be the same.
            if twin and not (kept in self._values and gone in self._values):
                return f"that would make {twin.name!r} and {use} the same"
        self._net.update({use: kept for use, net in self._net.items() if net == gone})
        self._members[kept] |= self._members.pop(gone)
        self._values.pop(gone, None)
        if values:
            self._values[kept] = values.pop()
        return None


def _touch(one: CodeRegion, other: CodeRegion) -> bool:
    return all(a.start <= b.stop and b.start <= a.stop for a, b in zip(one.window, other.window, strict=True))
