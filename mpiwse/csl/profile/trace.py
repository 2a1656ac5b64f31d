"""The trace, in Chrome's JSON format, which Perfetto opens. A cycle is a microsecond.

All PEs are threads of one process, because the viewer would sort processes by how busy they are.
"""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpiwse.common.version import __version__
from mpiwse.csl import isa
from mpiwse.csl.architecture import MICROTHREADS
from mpiwse.csl.core.profile_events import Span
from mpiwse.csl.core.state import NEVER, NOBODY
from mpiwse.csl.device.recorder import Recording
from mpiwse.csl.profile.lines import printable
from mpiwse.csl.profile.scope import Scope
from mpiwse.csl.program import CompiledProgram, Image

TIME_AXIS = "Modelled cycles: 1 us is 1 cycle"
# A PE's tracks: its tasks, its microthreads, and last a note of any spans that were lost.
_TRACKS_PER_PE, _LOSSES = 20, 19
# Eighths of a cycle are exact both in binary and in the viewer's nanoseconds, so spans that meet do not overlap.
_TICKS_PER_CYCLE = 8
_ROWS_AT_ONCE = 4096
_OVERHANG = 0.05

Entry = dict[str, Any]


def write_trace(path: Path, program: CompiledProgram, recording: Recording, scope: Scope) -> None:
    about = {"time": TIME_AXIS, "scope": scope.describe(), "omissions": scope.omissions(recording)}
    with path.open("w", encoding="ascii") as file:
        file.write(f'{{"otherData":{json.dumps(about | {"version": __version__})},"traceEvents":[')
        encode = json.JSONEncoder(separators=(",", ":")).encode
        for number, entry in enumerate(_Trace(program, recording, scope).entries()):
            file.write(f"{',' if number else ''}\n{encode(entry)}")
        file.write("\n]}\n")


def _tick(time: float) -> float:
    return round(time * _TICKS_PER_CYCLE) / _TICKS_PER_CYCLE


def _first_track(pe: Any) -> Any:
    """Those before the first PE's are for notes."""
    return (pe + 1) * _TRACKS_PER_PE


def _span(track: int, name: str, category: str, start: float, end: float, args: Entry) -> Entry:
    place = {"pid": 1, "tid": track}
    return {"ph": "X", "name": name, "cat": category, "ts": start, "dur": max(end - start, 0), **place, "args": args}


def _named(track: int, name: str, what: str = "thread") -> Entry:
    return {"ph": "M", "pid": 1, "tid": track, "name": f"{what}_name", "args": {"name": name}}


def _first_site(image: Image, entry: int) -> int:
    """Of the function that an entry calls, since the entry itself lies where the task is bound."""
    code = image.code[image.functions[entry] :]
    first = code[np.isin(code["op"], (isa.Op.CALL, isa.Op.HALT)).argmax()]
    if first["op"] == isa.Op.CALL and first["b"] < 0:
        code = image.code[image.functions[image.constants[~first["b"]]] :]
    return int(code["site"][0])


class _Trace:
    def __init__(self, program: CompiledProgram, recording: Recording, scope: Scope) -> None:
        self._program, self._recording, self._scope = program, recording, scope
        times = np.concatenate([recording.events["start"], recording.events["end"], [recording.end]])
        last = times[times < NEVER].max()
        # The wait that completes a stall begins last of all, and must be long enough to see.
        self._end = _tick(last + max(_OVERHANG * (last - scope.cycles[0]), 1) * (times == NEVER).any())
        self._task, self._place = cache(self._describe_task), cache(self._describe_site)

    def entries(self) -> Iterator[Entry]:
        events, lost_from = self._recording.events, self._recording.lost_from
        is_micro = np.isin(events["kind"], (Span.MICROTHREAD, Span.MICROTHREAD_WAITS))
        tracks = _first_track(events["pe"].astype(np.int64)) + is_micro * (events["number"] + 1)
        losses = {_first_track(pe) + _LOSSES: _tick(time) for pe, time in sorted(lost_from.items())}
        start, end = self._scope.cycles
        yield _named(1, TIME_AXIS, "process")
        for track, text in enumerate([TIME_AXIS, *self._scope.omissions(self._recording)], 1):
            yield _named(track, "Left out" if track > 1 else "Time")
            yield _span(track, text, "note", min(start, self._end), min(end, self._end), {})
        for track in sorted([*np.unique(tracks).tolist(), *losses]):
            yield _named(track, self._track_name(track))
        for track, time in losses.items():
            yield _span(track, "Spans that end here were lost: the trace is full", "note", time, self._end, {})
        yield from self._spans(tracks)

    def _rows(self, tracks: NDArray[Any]) -> Iterator[tuple[int, Any]]:
        events = self._recording.events[["start", "end", "pe", "site", "count", "number", "kind", "color"]]
        for first in range(0, len(events), _ROWS_AT_ONCE):
            some = slice(first, first + _ROWS_AT_ONCE)
            yield from zip(tracks[some].tolist(), events[some].tolist(), strict=True)

    def _spans(self, tracks: NDArray[Any]) -> Iterator[Entry]:
        # By track: the start and the end of its latest task or operation.
        latest: dict[int, tuple[float, float]] = {}
        for track, (start, end, pe, site, count, number, kind, color) in self._rows(tracks):
            if kind == Span.TASK:
                name, args = self._task(int(self._program.image_of.flat[pe]), number, count)
            else:
                name, args = self._use(kind, site, color, count)
            name += " (unfinished)" if end == NEVER else ""
            is_wait = kind in (Span.TASK_WAITS, Span.MICROTHREAD_WAITS)
            began, ended = latest.get(track, (0.0, 0.0))
            # An operation may be issued while the last one on its microthread ends. It shows from then on.
            start, end = max(_tick(start), began if is_wait else ended), _tick(min(end, self._end))
            if not is_wait:
                latest[track] = start, end
            category = "wait" if is_wait else "task" if kind == Span.TASK else "microthread"
            yield _span(track, name, category, start, end, args)

    def _track_name(self, track: int) -> str:
        pe, own = divmod(track - _first_track(0), _TRACKS_PER_PE)
        y, x = divmod(pe, self._program.width)
        number = own - 1 if own <= MICROTHREADS else "with no ID"
        return f"PE ({x}, {y}) " + {0: "tasks", _LOSSES: "left out"}.get(own, f"microthread {number}")

    def _describe_site(self, number: int) -> Entry:
        site = self._program.sites[number]
        return {"line": printable(str(site)), "source": printable(site.text)}

    def _describe_task(self, image_number: int, task: int, launched: int) -> tuple[str, Entry]:
        image = self._program.images[image_number]
        if task == isa.LAUNCHED:
            name = next(name for name, entry in image.launches.items() if entry == launched)
            return f"launch {name}", self._place(_first_site(image, launched))
        name = image.task_names.get(task, "start-up" if task == isa.BOOTING else f"task {task}").strip("'")
        if task < 0:
            return name, {}
        table, number = ("tasks", task) if task < isa.CONTROL_TASK else ("control_tasks", task - isa.CONTROL_TASK)
        return name, self._place(_first_site(image, int(image.bindings[table][number]))) | {"task_id": number}

    def _use(self, kind: int, site: int, color: int, count: int) -> tuple[str, Entry]:
        args: Entry = self._place(site) | ({} if color == NOBODY else {"color": color})
        on_color = "" if color == NOBODY else f" on colour {color}"
        if kind == Span.MICROTHREAD:
            return f"{args['line'].rpartition('/')[2]}{on_color}", args | {"elements": count}
        return f"wait{on_color}", args | {"elements_left": count}
