"""Saves a session between commands, and restores it. Pages pass through rank 0 a chunk at a time."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, astuple
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from mpiwse.commands.allocator import Allocation
from mpiwse.commands.cpp_loader import UNSAVEABLE
from mpiwse.commands.device.cores import ARGS_TABLE
from mpiwse.commands.errors import KomorebiError
from mpiwse.commands.formats import Array, Paging
from mpiwse.commands.loader import Loaded
from mpiwse.commands.run_state import RunState
from mpiwse.commands.session_state import SessionState
from mpiwse.machine.card import saved_card
from mpiwse.runtime.context import context
from mpiwse.runtime.replay import Call
from mpiwse.store.sessions import Pages, SessionFile, open_session, write_session


class SavedRun(NamedTuple):
    # The program's name and buffers.
    program: list[Any]
    sequence: int
    handles: int
    tables: dict[str, Array]

    def is_of(self, loaded: Loaded) -> bool:
        return loaded.has_lanes and self.program == _identity(loaded)


def _identity(loaded: Loaded) -> list[Any]:
    return [loaded.name, *(list(astuple(buffer)) for _, buffer in sorted(loaded.buffers.items()))]


def save(session: SessionState, run: RunState | None, saved: SavedRun | None, path: Path) -> None:
    """`saved` is a run that was restored, and has not been loaded again."""

    def from_device(key: int | str, pages: int, page_bytes: int) -> Pages:
        return Pages(pages, page_bytes, lambda first, count: session.device.get(key, count, page_bytes, first))

    tables = {}
    if run:
        if not run.loaded.has_lanes:
            raise KomorebiError(f"a loaded run cannot be saved: {UNSAVEABLE}. Stop it first.")
        run.settle()
        saved = SavedRun(_identity(run.loaded), run.sequence, run.submissions.last_handle, {})
        for name, (pages, page_bytes) in session.device.run_tables().items():
            if name != ARGS_TABLE:
                tables[f"run/{name}"] = from_device(name, pages * run.loaded.cores, page_bytes)
    elif saved:
        for name, held in saved.tables.items():
            tables[f"run/{name}"] = Pages(len(held), held.shape[1], partial(_some, held))
    tensors = []
    for index, (name, addresses, paging) in enumerate(session.allocations.values()):
        tables[f"tensors/{index}"] = from_device(addresses.start, paging.pages, paging.page_bytes)
        tensors.append({"name": name, "address": addresses.start, "span": len(addresses)} | asdict(paging))
    description = {
        "machine": asdict(session.card),
        "cycles": session.now,
        "tensors": tensors,
        "run": saved and {"program": saved.program, "sequence": saved.sequence, "handles": saved.handles},
    }
    if first := session.runs.first_restored.get(path.resolve()):
        description["replaces"] = first
    replayer = context().replayer
    # A script that is stopped meanwhile must leave no partial file.
    with replayer.taking_turn() if replayer else nullcontext():
        write_session(path, description, tables)


def _some(pages: Array, first: int, count: int) -> Array:
    return pages[first : first + count]


def restore(path: Path) -> tuple[SessionState, SavedRun | None]:
    with open_session(path) as file:
        session = SessionState(saved_card(file.description["machine"]))
        try:
            return session, _restore(session, file, path)
        except BaseException:
            session.device.close()
            raise


def _restore(session: SessionState, file: SessionFile, path: Path) -> SavedRun | None:
    """A later leg takes all from the journal, since the script may have saved over the file by then."""
    of_run: dict[str, Array] = {}

    def read_session(call_device: Callable[..., Any]) -> Any:
        for index, entry in enumerate(file.description["tensors"]):
            call_device("make", entry["address"], entry["name"], Paging.from_json(entry))
            for first, pages in file.chunks(f"tensors/{index}"):
                call_device("put", entry["address"], first, len(pages), pages=pages)
        for name in file.names:
            if name.startswith("run/"):
                of_run[name.removeprefix("run/")] = np.concatenate([pages for _, pages in file.chunks(name)])
        return file.description, {name: table.shape for name, table in of_run.items()}

    description, shapes = session.device.as_one_call(Call("read_session"), read_session)
    tables = of_run or {name: np.empty(shape, np.uint8) for name, shape in shapes.items()}
    session.device.as_one_call(Call("read_run", received=list(tables.values())), lambda _: None)
    if replayer := context().replayer:
        digest = _digest(description)
        if digest not in (_digest(file.description), file.description.get("replaces")):
            replayer.refuse(f"{path} holds another session than the one that the script restored from it before.")
        session.runs.first_restored.setdefault(path.resolve(), digest)

    session.now = description["cycles"]
    for entry in description["tensors"]:
        addresses = range(entry["address"], entry["address"] + entry["span"])
        session.add(Allocation(entry["name"], addresses, Paging.from_json(entry)))
    run = description["run"]
    return SavedRun(run["program"], run["sequence"], run["handles"], tables) if run else None


def _digest(description: dict[str, Any]) -> str:
    """It has the checksum of each table."""
    return xxhash.xxh3_64_hexdigest(json.dumps(description).encode())
