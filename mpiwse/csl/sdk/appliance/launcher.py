"""`SdkLauncher`: a temporary folder stands for the appliance's worker node."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mpiwse.common.errors import RunError
from mpiwse.csl.sdk.appliance.artifact import unpack
from mpiwse.csl.sdk.appliance.cluster import admit_emulation, ignore_job_keywords
from mpiwse.csl.sdk.messages import CallError
from mpiwse.csl.sdk.platforms import EMULATOR_ADDRESS


class CommandError(RunError, RuntimeError):
    """A command of `SdkLauncher.run` failed."""


class SdkLauncher:
    def __init__(self, artifact_path: str | os.PathLike[str], simulator: bool = False, **keywords: Any) -> None:
        ignore_job_keywords("SdkLauncher", keywords)
        admit_emulation("SdkLauncher", simulator)
        self._artifact = Path(artifact_path).absolute()
        self._scratch: TemporaryDirectory[str] | None = None

    def __enter__(self) -> SdkLauncher:
        self._scratch = TemporaryDirectory(prefix="mpiwse-")
        if self._artifact.is_dir():
            self.stage(self._artifact)
        else:
            unpack("SdkLauncher", self._artifact, Path(self._scratch.name))
        return self

    def __exit__(self, *_: object) -> None:
        if self._scratch:
            self._scratch.cleanup()
        self._scratch = None

    def stage(self, artifact_path: str | os.PathLike[str]) -> None:
        source = Path(os.path.abspath(artifact_path))
        target = self._folder("stage") / source.name
        try:
            if source.is_dir():
                shutil.copytree(source, target, dirs_exist_ok=True)
            else:
                shutil.copy(source, target)
        except OSError as error:
            raise CallError(f"stage: {artifact_path} cannot be copied: {error.strerror or error}.") from None

    def run(self, *commands: str) -> str:
        """Runs them in one shell, until one fails, and gives their standard output."""
        if not commands or not all(isinstance(command, str) for command in commands):
            raise CallError(f"SdkLauncher.run takes one or more strings, each a shell command, not {commands!r:.60}.")
        script = " && ".join(f"{{ {command}\n}}" for command in commands).replace("%CMADDR%", EMULATOR_ADDRESS)
        sys.stdout.flush()
        done = subprocess.run(
            ["bash", "-c", script], cwd=self._folder("run"), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
        output = done.stdout.decode(errors="replace")
        if done.returncode:
            printed = f" It printed:\n{output.rstrip()}" if output.strip() else ""
            raise CommandError(f"SdkLauncher.run: `{' && '.join(commands)}` gave status {done.returncode}.{printed}")
        return output

    def download_artifact(self, artifact_name: str, out_path: str | os.PathLike[str]) -> str:
        """Gives the name of the file that it wrote. A folder comes as a .tar.gz."""
        folder = self._folder("download_artifact")
        source, target = folder / artifact_name, Path(out_path)
        if not source.exists():
            present = ", ".join(sorted(name for name in os.listdir(folder) if name[0] != "."))
            raise CallError(f"download_artifact: there is no {artifact_name!r}. The working directory has {present}.")
        if target.is_dir():
            target /= source.name
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                return shutil.make_archive(str(target).removesuffix(".tar.gz"), "gztar", source.parent, source.name)
            return str(shutil.copy(source, target))
        except OSError as error:
            raise CallError(f"download_artifact: {target} cannot be written: {error.strerror}.") from None

    def _folder(self, call: str) -> Path:
        if self._scratch is None:
            raise CallError(f"SdkLauncher.{call} must be called inside `with SdkLauncher(...) as launcher:`.")
        return Path(self._scratch.name)
