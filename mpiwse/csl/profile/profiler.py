"""The profile of one loaded program, from the request to the files."""

from typing import Any

from mpiwse.common.errors import InputError
from mpiwse.csl.device.device import Device
from mpiwse.csl.profile import folder
from mpiwse.csl.profile.lines import printable
from mpiwse.csl.profile.scope import Scope, area
from mpiwse.csl.program import CompiledProgram
from mpiwse.runtime.context import context
from mpiwse.runtime.messages import notice, warn
from mpiwse.runtime.options import Options


class Profiler:
    def __init__(self, program: CompiledProgram, options: Options) -> None:
        # Only on this path; and not at exit, when Python lets matplotlib start no thread to find its fonts.
        from mpiwse.csl.profile.page import write_profile

        assert options.profile
        self._program, self._folder, self._write_profile = program, options.profile, write_profile
        self._scope = Scope.choose(program, options.profile_pes, options.profile_colors, options.profile_cycles)
        size = f"{program.width}x{program.height} PEs"
        if not area(self._scope.pes):
            raise InputError(
                f"--profile-pes starts at PE ({self._scope.pes.x}, {self._scope.pes.y}), outside the program's {size}. "
                "Count from the corner of its rectangle, without --fabric-offsets."
            )
        self.interest = self._scope.interest
        try:
            self._number = folder.enrol(self._folder, printable(f"{program.layout} on {size}"))
        except OSError as error:
            raise InputError(self._refusal(error)) from None

    def write(self, device: Device, report: dict[str, Any], failure: str) -> None:
        recording = device.recording()
        assert recording
        try:
            with folder.home_of(self._folder, self._number) as home:
                self._write_profile(home, self._program, recording, self._scope, report, failure)
        except (OSError, InputError) as error:
            context().fail_option(error if isinstance(error, InputError) else InputError(self._refusal(error)))
            return
        for omission in self._scope.omissions(recording):
            warn(omission)
        notice(f"the profile is in {home / folder.PAGE}")

    def _refusal(self, error: OSError) -> str:
        return f"--profile {self._folder}: cannot be written: {error.strerror}."
