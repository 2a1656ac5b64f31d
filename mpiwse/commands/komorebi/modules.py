"""The modules under the name `komorebi`, and where their names come from."""

from importlib import import_module
from types import ModuleType
from typing import Any

from mpiwse.commands.komorebi.errors import CHAINS, CLASSES, DEVICES, OVERLAYS, PROGRAMS, absent, refusing

# Of KohakuBlueleaf/Komorebi: the version, and the commit whose docs/reference/host.md is followed.
REVISION = "0.2.0", "0107e23a"

_ERRORS = {
    "errors": "CommandRejected CommandTimeout EngineError EngineRejected KernelFailed KomorebiError L1BudgetError "
    "MessagesGaveUp ProgramError StartError WaitTimeout",
    "komorebi.errors": "CardBusy ChannelError EngineTimeout GridTimeout KernelInstructionError KernelSizeError "
    "L1LayoutError OverlayError SlowCodeError ThreadFailed",
}
_PROGRAM = {"program": "Buffer Handler", "komorebi.program": "BufferPair KernelSizes Pattern Program"}
_DRAM = {"formats": "FACE TILE", "komorebi.formats": "untilize_bf16"}
_POWER = {"komorebi.session": "aiclk_mhz clocked"}
# Komorebi's module, then our modules under `mpiwse.commands` with the names that each gives it.
MODULES: dict[str, dict[str, str]] = {
    "komorebi": _ERRORS | _PROGRAM | {"komorebi.session": "Session"},
    "komorebi.abi": {"komorebi.abi": "HeaderError constants headers struct_fields"},
    "komorebi.bench": {},
    "komorebi.bench.power": _POWER,
    "komorebi.device": {},
    "komorebi.device.dram": _DRAM,
    "komorebi.dram": _DRAM,
    "komorebi.engines": {},
    "komorebi.engines.graph": {"errors": "NO_NODE", "komorebi.engines": "Graph"},
    "komorebi.engines.stream": {"komorebi.engines": "Stream"},
    "komorebi.errors": _ERRORS | {"komorebi.records": "describe_core"},
    "komorebi.formats": {
        "formats": "FACE TILE",
        "komorebi.formats": "bf16_bits bf16_values from_bytes half_bits itemsize padded_shape page_bytes "
        "tile_bytes tilize to_bytes transposed_tiles untilize",
    },
    "komorebi.layout": {
        "komorebi.layout": "BROADCAST_NONE Broadcast Counters Group Nocs blackhole_noc0_x broadcast_args "
        "broadcast_rect broadcasts core_order counter_tiles panels partition split_range"
    },
    "komorebi.overlay": {"komorebi.errors": "OverlayError"},
    "komorebi.power": _POWER,
    "komorebi.program": _PROGRAM | {"komorebi.program": f"{_PROGRAM['komorebi.program']} Dynamic"},
    "komorebi.session": {"komorebi.session": "Session", "komorebi.run": "Run"},
    "komorebi.session.state": {"komorebi.records": "Trace wrap"},
}
_REFUSED = {
    "komorebi.merge": PROGRAMS,
    "komorebi.chain": CHAINS,
    "komorebi.handler": CLASSES,
    "komorebi.overlay.constants": OVERLAYS,
    "komorebi.session.compute_config": DEVICES,
}


def require(name: str) -> None:
    if name not in MODULES:
        # With the module's full name, `from komorebi import x` would put Python's own words in place of these.
        raise ModuleNotFoundError(_why_absent(name), name="komorebi")


def fill(module: ModuleType) -> None:
    homes = {name: home for home, names in MODULES[module.__name__].items() for name in names.split()}

    def find(name: str) -> Any:
        whole = f"{module.__name__}.{name}"
        if name in homes:
            return getattr(import_module(f"mpiwse.commands.{homes[name]}"), name)
        if whole in MODULES:
            return import_module(whole)
        if whole in _REFUSED:
            return refusing(whole, _REFUSED[whole])
        raise AttributeError(absent(whole))

    exported = [*homes, "merge"] if module.__name__ == "komorebi" else list(homes)
    vars(module).update(__all__=exported, __getattr__=find, __dir__=lambda: exported, __version__=REVISION[0])


def _why_absent(name: str) -> str:
    return f"{name}: {_REFUSED[name]} are not emulated." if name in _REFUSED else absent(name)
