"""What the run layer knows of command programs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mpiwse.common.units import counted
from mpiwse.runtime.device import Device, Kind

# Of all that gives a saved session and its journal their meaning, or decides modelled times. Only a checkpoint of this
# version is resumed. A test fails if the meaning changes and this does not.
STATE_VERSION = 1

_PLAIN_CALLS = {
    "load": "the opening of a session",
    "busy": "inspect()",
    "summary": "the end of a run",
    "unload": "the end of a run",
    "run_tables": "session.save()",
    "read_session": "Session.restore()",
    "read_run": "Session.restore()",
}


def _describe_call(method: str, arguments: Sequence[Any]) -> str:
    match method, arguments:
        case "make", [_, name, shape, dtype, *_]:
            return f"the making of tensor {name!r}, {dtype}{shape}"
        case "free", [address]:
            return f"the freeing of the tensor at {address:#x}"
        case "put" | "get", [key, _, count]:
            table = f"the tensor at {key:#x}" if isinstance(key, int) else f"the run's table {key!r}"
            return f"a {'write' if method == 'put' else 'read'} of {counted(count, 'page')} of {table}"
        case "start", [name, digest, *_]:
            return f"the load of program {name!r} (whose settings, kernels and their values have the digest {digest})"
        case "advance", [count]:
            return f"a wait that sends {counted(count, 'command')}"
    return _PLAIN_CALLS[method]


class Runs(Device):
    kind = Kind(
        name="commands",
        title="A command program",
        section="command_runs",
        honours=("--machine", "--checkpoint", "--report"),
        state_version=STATE_VERSION,
        describe_call=_describe_call,
        labels={"grid": "the session's grid", "python": "the version of Python"},
        packs_calls=True,
    )

    def __init__(self) -> None:
        # The `stop` of each run that is loaded.
        self.stops: list[Callable[[], None]] = []
        self.results: list[dict[str, Any]] = []
        # With checkpoints: a digest of each session file as the script first restored it.
        self.first_restored: dict[Path, str] = {}

    def check(self) -> None:
        """A command that the script has left behind may fail."""
        for stop in list(self.stops):
            stop()

    def report(self) -> list[dict[str, Any]]:
        return self.results
