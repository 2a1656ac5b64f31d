"""Notes a host script's calls in the journal, and on resuming answers them from it. This runs on rank 0."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, NoReturn

import numpy as np

from mpiwse.common.errors import Error
from mpiwse.csl.device.calls import Call, describe_call
from mpiwse.csl.device.ledger import error_of, error_words
from mpiwse.csl.device.part import LoadSettings
from mpiwse.csl.program import CompiledProgram
from mpiwse.fabric.hostlink import HostLink
from mpiwse.runtime.checkpoints import Halt, Keeper, Saved, Schedule
from mpiwse.store.hdf5 import reason
from mpiwse.store.journal import digest_of

_SAME_CALLS = "A script that is resumed must make the same calls, with the same data, as it did before"
_LABELS = {
    "program": "the compiled program (its sources, or the options of cslc)",
    "machine": "the machine",
    "machine_values": "the machine's values",
    "queues": "--queues",
    "seed": "--seed",
    "ports": "the streams",
    "profile": "--profile or its filters",
}
_SHOWN = ("machine", "queues", "seed")


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=int))


def _program_digest(program: CompiledProgram) -> str:
    from numpy.lib.recfunctions import repack_fields

    parts = [part for record in (program, *program.images) for part in dict(sorted(vars(record).items())).values()]
    arrays = [repack_fields(np.atleast_1d(part), recurse=True) for part in parts if isinstance(part, np.ndarray)]
    rest = [program.options.channels, program.options.fp16, program.colors, program.texts]
    rest += [[image.symbols, image.launches, image.variables, image.memory_bytes] for image in program.images]
    return digest_of(*arrays, np.frombuffer(json.dumps(rest, sort_keys=True, default=int).encode(), np.uint8))


def _describe_load(program: CompiledProgram, settings: LoadSettings) -> dict[str, Any]:
    machine = asdict(settings.machine)
    return {
        "program": _program_digest(program),
        "pes": [program.width, program.height],
        "colors": program.colors,
        "machine": settings.machine.name,
        "machine_values": {key: machine[key] for key in machine if key not in ("name", "description", "sources")},
        "queues": "elastic" if settings.is_elastic else "real",
        "seed": settings.seed,
        "ports": [settings.inputs, settings.outputs],
        "profile": settings.interest and asdict(settings.interest),
    }


def _differences(theirs: dict[str, Any], ours: dict[str, Any]) -> Iterator[str]:
    changed = [key for key in _LABELS if theirs[key] != ours[key]]
    # A machine's name does not matter, but says more than its values do.
    for key in changed:
        if (key == "machine" and "machine_values" not in changed) or (key == "machine_values" and "machine" in changed):
            continue
        there, here = ("not given" if each[key] is None else each[key] for each in (theirs, ours))
        yield f"{_LABELS[key]} is {there} there and {here} here" if key in _SHOWN else f"{_LABELS[key]} changed"


class Replayer:
    """`end` is given every `Halt`, and must not return. `say` tells the user."""

    def __init__(
        self, link: HostLink, schedule: Schedule, end: Callable[[Halt], NoReturn], say: Callable[[str], None]
    ) -> None:
        self._link, self._folder, self._end, self._say = link, schedule.folder, end, say
        self._handle = link.open(Keeper, schedule)
        assert Keeper.current
        assert Keeper.current.journal
        self._keeper, self._journal = Keeper.current, Keeper.current.journal
        self._calls, self.legs = 0, self._keeper.legs
        self._turn = threading.RLock()
        for text in self._keeper.notices:
            say(text)
        if saved := self._keeper.pending:
            call = saved.result["call"]
            say(f"resuming from {saved.folder}, which was saved in call {call['number']:,}: {describe_call(call)}.")

    @property
    def is_open(self) -> bool:
        return Keeper.current is self._keeper

    @contextmanager
    def _taking_turn(self) -> Iterator[None]:
        try:
            with self._turn:
                yield
        except Halt as halt:
            self._end(halt)

    @contextmanager
    def _using_journal(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Halt(
                f"--checkpoint {self._folder}: the journal of the script's calls cannot be kept, and the earlier "
                f"checkpoints stand: {reason(error)}."
            ) from None

    def load(self, program: CompiledProgram, settings: LoadSettings, make: Callable[[int], int]) -> tuple[int, int]:
        """`make` takes the device's number, and gives its handle. Both are given back."""
        with self._taking_turn():
            number, described = len(self._keeper.loads) + 1, _plain(_describe_load(program, settings))
            saved = self._keeper.pending
            theirs = saved.problem["loads"].get(str(number)) if saved else None
            if saved and theirs and (differences := list(_differences(theirs, described))):
                raise Halt(
                    f"{saved.folder}: is a checkpoint of another run: {'; '.join(differences)}. "
                    "Repeat the command that wrote it, or choose another --checkpoint folder."
                )
            handle = make(number)
            self._keeper.loads[str(number)] = described
            self.call(number, Call("load", (), None, False), lambda _: None, print)
            return number, handle

    def call(
        self, number: int, call: Call, perform: Callable[[Callable[[str], None]], Any], log: Callable[[str], None]
    ) -> Any:
        """`perform` makes the call in earnest, and gives each line that the PEs print to its argument."""
        with self._taking_turn():
            self._calls += 1
            sent = None if call.data is None or call.is_read else digest_of(call.data)
            asked = {"number": self._calls, "load": number, "method": call.method, "arguments": call.arguments}
            asked = self._keeper.call = _plain(asked | {"sent": sent})
            if saved := self._keeper.pending:
                if self._keeper.is_signalled():
                    raise Saved(f"stopped by a signal before it had come back to {saved.folder}, which stands.")
                with self._using_journal():
                    entry = self._journal.next_entry()
                self._require_same(entry or saved.result["call"], asked)
                if entry:
                    return self._answer(entry, call, log)
            elif number not in self._keeper.parts:
                raise Halt(f"{self._folder}: has no state of the script's load {number}, which had been freed by then.")
            return self._note(asked, call, perform, log)

    def _require_same(self, theirs: dict[str, Any], ours: dict[str, Any]) -> None:
        lead = f"--resume: call {ours['number']:,} of the script"
        if any(theirs[key] != ours[key] for key in ("load", "method", "arguments")):
            there, here = (
                describe_call(call) + f" in load {call['load']}" * (theirs["load"] != ours["load"])
                for call in (theirs, ours)
            )
            raise Halt(
                f"{lead} is {here}, but in {self._folder} it was {there}. {_SAME_CALLS}. Have the script or its "
                "arguments changed, or does it depend on the clock or on an unseeded random generator?"
            )
        if theirs["sent"] != ours["sent"]:
            raise Halt(
                f"{lead}, {describe_call(ours)}, sends other data than it did in {self._folder}. {_SAME_CALLS}. The "
                "likely cause is an unseeded random generator (seed it, as in np.random.seed(0)), or a changed input."
            )

    def _answer(self, entry: dict[str, Any], call: Call, log: Callable[[str], None]) -> Any:
        for line in entry["printed"]:
            log(line)
        if entry["error"]:
            raise error_of(entry["error"])
        if entry["shape"] is None:
            return entry["result"]
        out = np.empty(entry["shape"], entry["dtype"]) if call.data is None else call.data
        with self._using_journal():
            self._journal.read_into(out)
        return out if call.data is None else entry["result"]

    def _note(
        self,
        asked: dict[str, Any],
        call: Call,
        perform: Callable[[Callable[[str], None]], Any],
        log: Callable[[str], None],
    ) -> Any:
        printed: list[str] = []
        entry = asked | {"printed": printed, "error": None, "result": None, "shape": None, "dtype": None}

        def note_line(line: str) -> None:
            printed.append(line)
            log(line)

        try:
            result = perform(note_line)
        except Halt:
            raise
        except Error as error:
            with self._using_journal():
                self._journal.append(entry | {"error": error_words(error)}, None)
            raise
        except BaseException as error:
            # Such as Ctrl-C. Nobody knows how far the call got, so no later checkpoint could be resumed.
            self._say(f"{type(error).__name__} broke into a call, so no more checkpoints are saved.")
            self.close()
            raise
        array = result if isinstance(result, np.ndarray) else call.data if call.is_read else None
        if array is not None:
            entry |= {"shape": array.shape, "dtype": array.dtype.name}
        with self._using_journal():
            self._journal.append(entry | {"result": None if result is array else result}, array)
        return result

    def saved_figures(self, number: int) -> dict[str, Any] | None:
        """Those of a device that has not run in this leg."""
        keeper = self._keeper
        has_run = not keeper.pending and (number in keeper.parts or not self.is_open)
        return None if has_run else keeper.figures.get(str(number))

    def drop(self, number: int) -> None:
        self._link.call(self._handle, "drop", number)

    def require_caught_up(self) -> None:
        """When the script has ended well."""
        with self._taking_turn():
            if saved := self._keeper.pending:
                call = saved.result["call"]
                raise Halt(
                    f"--resume: the script ended after {self._calls:,} calls, but {saved.folder} was saved in call "
                    f"{call['number']:,}, {describe_call(call)}. {_SAME_CALLS}."
                )

    def close(self) -> None:
        if self.is_open:
            self._link.call(self._handle, "close")
            self._link.close(self._handle)
