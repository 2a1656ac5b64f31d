"""The machine that a command program sees: a card, or a wafer that is given the card's dispatcher and DRAM."""

from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

from mpiwse.common.errors import unknown
from mpiwse.common.tomlfile import TomlFile
from mpiwse.machine.machine_file import CARDS, base_of, derive, names_in
from mpiwse.machine.profile import Machine, load_machine, machine_names

DEFAULT_CARD = "blackhole"
_WAVELET_BYTES = 4


@dataclass(frozen=True)
class Card:
    """The keys of a profile are these names; `docs/machines.md` describes them."""

    name: str
    description: str
    width: int
    height: int
    panel_width: int
    clock_hz: float
    memory_bytes: int
    reserved_bytes: int
    hop_cycles: float
    ramp_cycles: float
    dram_banks: int
    dram_bytes: int
    # Bytes a cycle.
    rates: dict[str, float]
    # Bytes a second, for all cores together.
    dram: dict[str, float]
    microseconds: dict[str, float]
    cycles: dict[str, float]
    # Cycles that only C++ kernels pay.
    kernels: dict[str, float]
    sources: dict[str, str]
    # Not a key.
    is_wafer: bool = False


_TYPES = {field.name: field.type for field in fields(Card) if field.name != "is_wafer"}


def card_names() -> list[str]:
    return names_in(CARDS)


def load_card(name_or_file: str | PathLike[str], option: str = "") -> Card:
    """A built-in card or wafer by name, or a TOML file that derives from one."""
    name, path = str(name_or_file).lower(), Path(name_or_file)
    if name in card_names():
        return Card(**TomlFile.read(CARDS / f"{name}.toml").values)
    if name not in machine_names():
        if path.suffix.lower() != ".toml" and not path.is_file():
            raise unknown("machine", str(name_or_file), card_names() + machine_names(), option)
        file = TomlFile.read(path)
        if (base := base_of(file)) in card_names():
            return Card(**derive(file, TomlFile.read(CARDS / f"{base}.toml").values, _TYPES))
    return _on_wafer(load_machine(name_or_file))


def saved_card(values: dict[str, Any]) -> Card:
    """A session that 0.1.0 saved has no costs for C++ kernels."""
    later: dict[str, Any] = {"kernels": load_card(DEFAULT_CARD).kernels}
    return Card(**later | values)


def _on_wafer(wafer: Machine) -> Card:
    card = load_card(DEFAULT_CARD)
    shared = ("name", "description", "width", "height", "clock_hz", "memory_bytes", "reserved_bytes")
    own = {key: getattr(wafer, key) for key in (*shared, "hop_cycles", "ramp_cycles")}
    link = _WAVELET_BYTES / wafer.wavelet_cycles
    rates = {key: link if key == "link" else min(rate, link) for key, rate in card.rates.items()}
    sources = {key: wafer.sources.get(key, f"Assumed: as on {card.name}") for key in card.sources}
    sources |= {f"rates.{key}": wafer.sources["wavelet_cycles"] for key in rates}
    sources["panel_width"] = "A wafer has no panels"
    return replace(card, **own, panel_width=wafer.width, rates=rates, sources=sources, is_wafer=True)
