"""The profile of one loaded program, from the request to the files."""

from typing import Any

from mpiwse.csl.device.device import Device
from mpiwse.csl.device.recording import Interest
from mpiwse.csl.program import Program
from mpiwse.csl.sdk.environment import Settings


class Profiler:
    def __init__(self, program: Program, settings: Settings) -> None:
        self.interest = Interest()

    def write(self, device: Device, report: dict[str, Any], failure: str) -> None:
        device.recording()
