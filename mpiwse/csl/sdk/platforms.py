"""Where a program is to run. Here that is always the emulator."""

from __future__ import annotations

from dataclasses import dataclass, field
from os import PathLike

from mpiwse.csl.sdk.enums import SdkTarget
from mpiwse.csl.sdk.messages import CallError

# What SdkLauncher puts for %CMADDR%. It is the only address that is accepted, and nothing connects to it.
EMULATOR_ADDRESS = "mpiwse:0"


@dataclass(frozen=True)
class SimfabConfig:
    """Only `suppress_trace` has an effect: ranks stand for threads, and memory stays readable."""

    num_threads: int = 16
    suppress_trace: bool = False
    dump_core: bool = False
    core_path: str | PathLike[str] | None = None


@dataclass(frozen=True)
class SdkExecutionPlatform:
    target: SdkTarget
    suppress_trace: bool = False

    def is_simulation(self) -> bool:
        return True

    def is_system(self) -> bool:
        return False


@dataclass
class SdkCompileArtifacts:
    artifacts_path: str | PathLike[str]
    port_maps: list[str | PathLike[str]] = field(default_factory=list, init=False)

    def add_port_mapping(self, path: str | PathLike[str]) -> SdkCompileArtifacts:
        """A runtime that is given port maps has only the streams that they name."""
        if not isinstance(path, (str, PathLike)):
            raise CallError(f"add_port_mapping takes the path of a port map, not {path!r:.60}.")
        self.port_maps.append(path)
        return self


def get_simulator(config: SimfabConfig | None = None, target: SdkTarget = SdkTarget.WSE3) -> SdkExecutionPlatform:
    if config is not None and not isinstance(config, SimfabConfig):
        raise CallError(f"A platform's config must be a SimfabConfig, not {config!r}.")
    if not isinstance(target, SdkTarget):
        raise CallError(f"A platform's target must be SdkTarget.WSE2 or SdkTarget.WSE3, not {target!r}.")
    return SdkExecutionPlatform(target, bool(config and config.suppress_trace))


def get_platform(
    addr: str | None = None,
    config: SimfabConfig | None = None,
    target: SdkTarget = SdkTarget.WSE3,
    *,
    cmaddr: str | None = None,
) -> SdkExecutionPlatform:
    """The bindings call the address `addr`, and their manual `cmaddr`."""
    refuse_real_system(addr or cmaddr)
    return get_simulator(config, target)


def get_system(cmaddr: str) -> SdkExecutionPlatform:
    return get_platform(cmaddr)


def refuse_real_system(address: str | None) -> None:
    """Running on regardless would pass modelled times off as measured on a wafer."""
    if address and address != EMULATOR_ADDRESS:
        raise CallError(
            f"cmaddr {address!r} asks for a real system, and mpiwse only emulates one. Leave the address out."
        )
