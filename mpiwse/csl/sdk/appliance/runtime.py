"""The appliance's `SdkRuntime`, which starts and stops with its `with` block."""

from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from mpiwse.csl.folder import load_program
from mpiwse.csl.program import CompiledProgram
from mpiwse.csl.sdk import runtime
from mpiwse.csl.sdk.appliance.artifact import unpack
from mpiwse.csl.sdk.appliance.cluster import JOB_KEYWORDS, admit_emulation
from mpiwse.csl.sdk.loads import Load
from mpiwse.csl.sdk.messages import CallError


class SdkRuntime(runtime.SdkRuntime):
    def __init__(self, artifact_path: str | PathLike[str], simulator: bool = False, **keywords: Any) -> None:
        own = {name: keywords[name] for name in keywords.keys() - set(JOB_KEYWORDS)}
        own["suppress_simfab_trace"] = True
        super().__init__(artifact_path, **own)
        admit_emulation("SdkRuntime", simulator)

    def start(self) -> None:
        self.load()
        self.run()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        load = self._loaded("stop")
        if kind and issubclass(kind, Exception):
            # The block was cut short, so a stall now would only hide the reason.
            load.running = False
        elif load.running:
            self.stop()

    def _read_program(self, folder: Path) -> CompiledProgram:
        if folder.is_dir():
            return load_program(folder)
        with TemporaryDirectory(prefix="mpiwse-") as scratch:
            return load_program(unpack("SdkRuntime", folder, Path(scratch)))

    def _loaded(self, call: str) -> Load:
        if self._load is None:
            raise CallError(f"{call}: the program is not started. Use `with SdkRuntime(...) as runner:`.")
        return self._load
