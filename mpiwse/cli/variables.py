"""`mpiwse inspect`, of the checkpoint of a CSL program."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mpiwse.cli.summary import table
from mpiwse.common.units import counted, format_shape
from mpiwse.csl.device.calls import describe_call
from mpiwse.store import journal
from mpiwse.store.checkpoint import Checkpoint
from mpiwse.store.command import later_scripts
from mpiwse.store.pieces import Damaged
from mpiwse.tools.csl_variables import SavedLoad

_MOST_NAMES, _WIDEST_VALUE = 24, 80


def _journal_fault(checkpoint: Checkpoint) -> str | None:
    try:
        journal.require_whole(checkpoint.folder.resolve().parent, checkpoint.counters["journal"])
    except Damaged as error:
        return str(error)
    return None


def summary(checkpoint: Checkpoint, given: Path) -> tuple[dict[str, Any], str]:
    checkpoint.require_whole()
    load, call = SavedLoad(checkpoint), checkpoint.result["call"]
    described, names, in_flight = load.description, load.names, load.wavelets_in_flight()
    launches = {
        name: {key: each[key] for key in ("calls", "cycles")} for name, each in load.figures["launches"].items()
    }
    seed = f", --seed {described['seed']}" * (described["seed"] is not None)
    rows = [
        (
            "program",
            f"{format_shape(described['pes'])} PEs of {described['machine']}, {described['queues']} queues{seed}",
        ),
        (
            "saved in",
            f"call {call['number']:,}, {describe_call(call)}" + f", of load {load.number}" * (call["load"] > 1),
        ),
        ("modelled", f"cycle {load.cycle:,}, with {counted(in_flight, 'wavelet')} in flight"),
        *(
            ("launched", f"{name}: {counted(each['calls'], 'call')}, {counted(each['cycles'], 'cycle')}")
            for name, each in launches.items()
        ),
        ("variables", ", ".join(names[:_MOST_NAMES]) + ", ..." * (len(names) > _MOST_NAMES) or "none"),
        ("so far", counted(checkpoint.counters["legs"], "leg")),
        ("pieces", f"{len(checkpoint.pieces)}, whole"),
    ]
    fault, later = _journal_fault(checkpoint), [str(folder) for folder in later_scripts(given)]
    rows.append(("journal", f"{fault}, so this cannot be resumed" if fault else "whole"))
    rows += [("next script", folder) for folder in later]
    data = {"path": str(checkpoint.folder), "kind": "csl-checkpoint"}
    data |= {key: described[key] for key in ("pes", "machine", "queues", "seed")}
    found = {"call": describe_call(call), "cycle": load.cycle, "wavelets_in_flight": in_flight, "launches": launches}
    found |= {"journal_fault": fault, "later_scripts": later}
    text = f"{checkpoint.folder}: checkpoint of a CSL program\n{table(rows)}"
    return data | found | {"variables": names, "legs": checkpoint.counters["legs"]}, text


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return f"bytes {value.hex(' ')}"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name}: {_text(part)}' for name, part in value.items())}}}"
    return f"[{', '.join(map(_text, value))}]" if isinstance(value, list) else str(value).lower()


def _elements(value: Any, index: tuple[int, ...] = ()) -> Iterator[tuple[str, str]]:
    if not isinstance(value, list):
        yield str(list(index)) if index else "=", _text(value)
    for place, part in enumerate(value if isinstance(value, list) else ()):
        yield from _elements(part, (*index, place))


def variables(checkpoint: Checkpoint, pe: tuple[int, int], only: str | None) -> tuple[dict[str, Any], str]:
    load = SavedLoad(checkpoint)
    file, found = load.variables(*pe, only)
    head = f"PE {pe[0]},{pe[1]} ({file}) at cycle {load.cycle:,}"
    data = {
        name: {"type": kind, "address": address}
        | ({"bytes": list(value)} if isinstance(value, bytes) else {"value": value})
        for name, (kind, address, value) in found.items()
    }
    if only is not None:
        text = f"{head}: {only}: {found[only].type}\n{table(list(_elements(found[only].value)))}"
    else:
        lines = [f"{name}: {each.type} = {_cut(_text(each.value))}" for name, each in found.items()]
        text = "\n  ".join([head, *lines])
    return {"pe": pe, "file": file, "cycle": load.cycle, "variables": data}, text


def _cut(text: str) -> str:
    return text if len(text) <= _WIDEST_VALUE else f"{text[:_WIDEST_VALUE].rpartition(' ')[0]} ..."
