"""Serves the `cerebras.*` and `komorebi.*` modules from ours. Any Python from 3.9 can import this."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from mpiwse.csl.sdk.environment import borrow_packages
from mpiwse.runtime.options import current_options

_MEMCPY_ENUMS = "MemcpyDataType MemcpyOrder MEMCPY_16BIT MEMCPY_32BIT ROW_MAJOR COL_MAJOR"
_LAYOUT_ENUMS = "FP16TYPE F16 BF16 CB16 Edge TOP BOTTOM LEFT RIGHT Route RAMP EAST WEST NORTH SOUTH"
_UTILS = {
    "utils": "MAX_MESSAGE_LENGTH calculate_cycles cast_uint32 float_to_hex input_array_to_u32 make_u48 memcpy_view "
    "sub_ts",
    "rpc": "check_rpc_api get_api_info_dict get_api_info_dict_from_json getOutputNameFromCompileOptions "
    "is_valid_primitive_type parse_host_callable_api",
}
# The vendor's module, then our modules with the names that each gives it. These are imported on first use.
_MODULES: dict[str, dict[str, str]] = {
    "cerebras": {},
    "cerebras.sdk": {},
    "cerebras.sdk.runtime": {},
    "cerebras.sdk.runtime.runtime_utils": {
        "portmaps": "convert_input_tensor format_output_tensor output_array_from_u32 prepare_output_tensor",
        "utils": "input_array_to_u32",
    },
    "cerebras.sdk.runtime.sdkruntimepybind": {
        "enums": f"{_MEMCPY_ENUMS} SdkTarget WSE2 WSE3 {_LAYOUT_ENUMS}",
        "platforms": "SdkCompileArtifacts SdkExecutionPlatform SimfabConfig get_platform get_simulator get_system",
        "runtime": "SdkRuntime Task",
        "layout.layout": "SdkLayout",
        "layout.regions": "CodeRegion PortHandle",
        "layout.routes": "Color EdgeRouteInfo RoutingPosition get_edge_routing",
    },
    "cerebras.elf": {},
    "cerebras.elf.cself": {"elf.memory": "ELFMemory"},
    "cerebras.elf.cs_elf_runner": {"elf.runner": "CSELFRunner"},
    "cerebras.elf.cs_elf_runner.lib": {},
    "cerebras.elf.cs_elf_runner.lib.csl_utils": {"elf.runner": "read_trace"},
    "cerebras.geometry": {},
    "cerebras.geometry.geometry": {"layout.geometry": "IntRectangle IntVector"},
    "cerebras.sdk.sdk_utils": _UTILS,
    "cerebras.sdk.debug": {},
    "cerebras.sdk.debug.debug_util": {"debug": "debug_util"},
    "cerebras.sdk.client": {
        "appliance.compiler": "SdkCompiler",
        "appliance.launcher": "SdkLauncher",
        "appliance.runtime": "SdkRuntime",
        "runtime": "Task",
    },
    "cerebras.sdk.client.sdk_utils": _UTILS,
    "cerebras.sdk.client.debug_util": {"debug": "debug_util"},
    "cerebras.appliance": {"appliance.cluster": "logger"},
    "cerebras.appliance.pb": {},
    "cerebras.appliance.pb.sdk": {},
    "cerebras.appliance.pb.sdk.sdk_common_pb2": {"enums": _MEMCPY_ENUMS},
}
# Earlier releases kept the appliance's modules in a package of their own.
_MODULES |= {
    name.replace(new, old): names
    for new, old in (("cerebras.sdk.client", "cerebras_appliance.sdk"), ("cerebras.appliance", "cerebras_appliance"))
    for name, names in _MODULES.items()
    if name.startswith(new)
}
_APPLIANCE_ONLY = ("cerebras.sdk.client", "cerebras.appliance", "cerebras_appliance")
# Those that need none of the emulator's packages, and so work in any Python.
_PORTABLE = {
    "enums",
    "platforms",
    "portmaps",
    "rpc",
    "utils",
    "appliance.cluster",
    "appliance.compiler",
    "appliance.launcher",
}


def _komorebi() -> ModuleType:
    """It has a table of its own. Only a script that imports it pays for loading command programs."""
    borrow_packages("komorebi")
    return import_module("mpiwse.commands.komorebi.modules")


class _Importer:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package == "komorebi":
            _komorebi().require(name)
        elif package not in ("cerebras", "cerebras_appliance"):
            return None
        elif name in _APPLIANCE_ONLY and not current_options().appliance:
            raise ModuleNotFoundError(f"No module named {name!r}: it needs mpiwse's flag --appliance", name=name)
        elif name not in _MODULES:
            raise ModuleNotFoundError(f"No module named {name!r}: mpiwse does not provide it", name=name)
        return ModuleSpec(name, self, origin="mpiwse", is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ not in _MODULES:
            _komorebi().fill(module)
            return
        homes = {name: home for home, names in _MODULES[module.__name__].items() for name in names.split()}

        def find(name: str) -> Any:
            if name not in homes:
                raise AttributeError(f"mpiwse's module {module.__name__!r} has no attribute {name!r}")
            if homes[name] not in _PORTABLE:
                borrow_packages(name)
            return getattr(import_module(f"mpiwse.csl.sdk.{homes[name]}"), name)

        vars(module).update(__all__=list(homes), __getattr__=find, __dir__=lambda: list(homes))


_IMPORTER = _Importer()


def install() -> None:
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)


def make_module(name: str) -> ModuleType:
    spec = _IMPORTER.find_spec(name, None)
    assert spec is not None
    module = module_from_spec(spec)
    _IMPORTER.exec_module(module)
    return module
