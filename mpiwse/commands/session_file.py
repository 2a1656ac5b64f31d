"""Saves a session between commands, and restores it. Pages pass through rank 0 a chunk at a time."""

from dataclasses import asdict, astuple
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mpiwse.commands.device.cores import ARGS_TABLE
from mpiwse.commands.formats import Array, Paging
from mpiwse.commands.loader import Loaded
from mpiwse.machine.card import Card
from mpiwse.store.sessions import Pages, open_session, write_session

if TYPE_CHECKING:
    from mpiwse.commands.session import Session


class SavedRun(NamedTuple):
    # The program's name and buffers.
    program: list[Any]
    sequence: int
    handles: int
    tables: dict[str, Array]

    def is_of(self, loaded: Loaded) -> bool:
        return self.program == _identity(loaded)


def _identity(loaded: Loaded) -> list[Any]:
    return [loaded.name, *(list(astuple(buffer)) for _, buffer in sorted(loaded.buffers.items()))]


def save(session: "Session", path: Path) -> None:
    def from_device(key: int | str, pages: int, page_bytes: int) -> Pages:
        def read(first: int, count: int) -> Array:
            return session._get(key, np.empty((count, page_bytes), np.uint8), first)

        return Pages(pages, page_bytes, read)

    run, saved, tables = session._run, session._resumable, {}
    if run:
        run._settle()
        saved = SavedRun(_identity(run._loaded), run._sequence, run._handles, {})
        for name, (pages, page_bytes) in session._call("run_tables").items():
            if name != ARGS_TABLE:
                tables[f"run/{name}"] = from_device(name, pages * run._loaded.cores, page_bytes)
    elif saved:
        for name, held in saved.tables.items():
            tables[f"run/{name}"] = Pages(len(held), held.shape[1], partial(_some, held))
    tensors = []
    for index, tensor in enumerate(session.tensors.values()):
        tables[f"tensors/{index}"] = from_device(tensor.address, tensor.pages, tensor.page_bytes)
        tensors.append(
            {"name": tensor.name, "address": tensor.address, "span": len(tensor._addresses)} | asdict(tensor._paging)
        )
    description = {
        "machine": asdict(session._card),
        "cycles": session._now,
        "tensors": tensors,
        "run": saved and {"program": saved.program, "sequence": saved.sequence, "handles": saved.handles},
    }
    write_session(path, description, tables)


def _some(pages: Array, first: int, count: int) -> Array:
    return pages[first : first + count]


def restore(session: "Session", path: Path) -> None:
    with open_session(path) as file:
        description = file.description
        session._open(Card(**description["machine"]))
        try:
            session._now = description["cycles"]
            for index, entry in enumerate(description["tensors"]):
                grid = entry["shard_grid"] and tuple(entry["shard_grid"])
                paging, address = Paging(tuple(entry["shape"]), entry["dtype"], entry["layout"], grid), entry["address"]
                session._make(paging, entry["name"], range(address, address + entry["span"]))
                for first, pages in file.chunks(f"tensors/{index}"):
                    session._put(address, pages, first)
            if run := description["run"]:
                names = [name for name in file.names if name.startswith("run/")]
                tables = {
                    name.removeprefix("run/"): np.concatenate([c for _, c in file.chunks(name)]) for name in names
                }
                session._resumable = SavedRun(run["program"], run["sequence"], run["handles"], tables)
        except BaseException:
            session.close()
            raise
