"""The trace, in Chrome's JSON format, which Perfetto opens. A PE is a process, and a cycle is a microsecond."""

import json
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from mpiwse.common.version import __version__
from mpiwse.csl import isa
from mpiwse.csl.architecture import MICROTHREADS
from mpiwse.csl.core.state import NEVER, NOBODY
from mpiwse.csl.core.watching import Span
from mpiwse.csl.device.recording import Recording
from mpiwse.csl.profile.lines import printable
from mpiwse.csl.profile.scope import Scope
from mpiwse.csl.program import Image, Program

TIME_AXIS = "Modelled cycles: 1 us on this axis is 1 cycle"
_TRACKS_PER_PE = 32
# Eighths of a cycle are exact both in binary and in the viewer's nanoseconds, so spans that meet do not overlap.
_TICKS_PER_CYCLE = 8
_ROWS_AT_ONCE = 4096

Entry = dict[str, Any]


def write_trace(path: Path, program: Program, recording: Recording, scope: Scope) -> None:
    about = {"time": TIME_AXIS, "scope": scope.describe(), "omissions": scope.omissions(recording)}
    with path.open("w", encoding="ascii") as file:
        file.write(f'{{"otherData":{json.dumps(about | {"version": __version__})},"traceEvents":[')
        encode = json.JSONEncoder(separators=(",", ":")).encode
        for number, entry in enumerate(_Trace(program, recording, scope).entries()):
            file.write(f"{',' * bool(number)}\n{encode(entry)}")
        file.write("\n]}\n")


def _tick(time: float) -> float:
    return round(time * _TICKS_PER_CYCLE) / _TICKS_PER_CYCLE


def _span(pid: int, track: int, name: str, category: str, start: float, end: float, args: Entry) -> Entry:
    place = {"pid": pid, "tid": pid + track}
    return {"ph": "X", "name": name, "cat": category, "ts": start, "dur": max(end - start, 0), **place, "args": args}


def _named(what: str, pid: int, track: int, name: str) -> Iterator[Entry]:
    place = {"ph": "M", "pid": pid, "tid": pid + track}
    yield place | {"name": f"{what}_name", "args": {"name": name}}
    yield place | {"name": f"{what}_sort_index", "args": {"sort_index": pid + track}}


def _first_site(image: Image, entry: int) -> int:
    """Of the function that an entry calls, since the entry itself lies where the task is bound."""
    code = image.code[image.functions[entry] :]
    first = code[np.isin(code["op"], (isa.Op.CALL, isa.Op.HALT)).argmax()]
    if first["op"] == isa.Op.CALL and first["b"] < 0:
        code = image.code[image.functions[image.constants[~first["b"]]] :]
    return int(code["site"][0])


class _Trace:
    def __init__(self, program: Program, recording: Recording, scope: Scope) -> None:
        self._program, self._recording, self._scope = program, recording, scope
        times = np.concatenate([recording.events["start"], recording.events["end"], [recording.end]])
        self._end = _tick(times[times < NEVER].max())
        self._task, self._place = cache(self._describe_task), cache(self._describe_site)

    def entries(self) -> Iterator[Entry]:
        start, end = self._scope.cycles
        yield from _named("process", 1, 0, "Modelled: 1 us is 1 cycle")
        for track, text in enumerate([TIME_AXIS, *self._scope.omissions(self._recording)]):
            yield from _named("thread", 1, track, "left out" if track else "time")
            yield _span(1, track, text, "note", min(start, self._end), min(end, self._end), {})
        for pe, rows in groupby(self._rows(), key=lambda row: row[2]):
            yield from self._of_pe(pe, rows)

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        events = self._recording.events[["start", "end", "pe", "site", "count", "number", "kind", "color"]]
        for first in range(0, len(events), _ROWS_AT_ONCE):
            yield from events[first : first + _ROWS_AT_ONCE].tolist()

    def _of_pe(self, pe: int, rows: Iterator[tuple[Any, ...]]) -> Iterator[Entry]:
        y, x = divmod(pe, self._program.width)
        pid, image = (pe + 1) * _TRACKS_PER_PE, int(self._program.image_of[y, x])
        yield from _named("process", pid, 0, f"PE ({x}, {y})")
        # By track: the start and end of its latest task or operation.
        latest: dict[int, tuple[float, float]] = {}
        for start, end, _, site, count, number, kind, color in rows:
            track = number + 1 if kind in (Span.MICROTHREAD, Span.MICROTHREAD_WAITS) else 0
            if track not in latest:
                latest[track] = 0.0, 0.0
                yield from _named("thread", pid, track, _track_name(track))
            name, args = self._task(image, number, count) if kind == Span.TASK else self._use(kind, site, color, count)
            name += " (unfinished)" * (end == NEVER)
            # An operation may be issued while the last one on its microthread ends. It shows from then on.
            is_wait = kind in (Span.TASK_WAITS, Span.MICROTHREAD_WAITS)
            start, end = max(_tick(start), latest[track][not is_wait]), _tick(min(end, self._end))
            if not is_wait:
                latest[track] = start, end
            category = "wait" if is_wait else "task" if kind == Span.TASK else "microthread"
            yield _span(pid, track, name, category, start, end, args)
        if pe in self._recording.lost_from:
            track, start = _TRACKS_PER_PE - 1, _tick(self._recording.lost_from[pe])
            yield from _named("thread", pid, track, "left out")
            yield _span(pid, track, "Spans that end here were lost: the trace is full", "note", start, self._end, {})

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
        args = self._place(site) | ({} if color == NOBODY else {"color": color})
        on_color = "" if color == NOBODY else f" on colour {color}"
        if kind == Span.MICROTHREAD:
            return f"{args['line'].rpartition('/')[2]}{on_color}", args | {"elements": count}
        return f"wait{on_color}", args | {"elements_left": count}


def _track_name(track: int) -> str:
    return "tasks" if not track else f"microthread {track - 1}" if track <= MICROTHREADS else "microthread, no ID"
