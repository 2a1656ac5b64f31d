"""Turns what `<simprint>` noted into lines."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mpiwse.csl.core.engine import engine
from mpiwse.csl.device.tile import LoadedTile
from mpiwse.csl.isa import Format, Print

_LONGEST_LINE = 1 << 12


class Line(NamedTuple):
    cycle: float
    pe: int
    text: str


def _float_text(word: int, form: Format) -> str:
    from mpiwse.csl.compiler.numbers import decode
    from mpiwse.csl.compiler.types import FLOATS

    return str((np.float16 if form == Format.F16 else np.float32)(decode(word, FLOATS[form])))


class Printer:
    def __init__(self, tile: LoadedTile) -> None:
        self._tile = tile
        self._unfinished: dict[int, str] = {}
        self.lines: list[Line] = []

    def _text(self, form: int, detail: int, word: int) -> str:
        if form == Print.TEXT:
            return self._tile.program.texts[detail].partition("\0")[0]
        if form == Print.FLOAT:
            return _float_text(word, Format(detail))
        width = abs(detail)
        word &= (1 << width) - 1
        if form == Print.DECIMAL:
            return str(word - (1 << width if detail < 0 and word >> width - 1 else 0))
        return f"{word:0{-(-width // 4)}X}" if form == Print.HEX else f"{word:0{width}b}"

    def collect(self) -> None:
        for note in self._tile.queued(self._tile.state["printed"]):
            pe = int(note["origin"])
            text = self._unfinished.get(pe, "") + self._text(int(note["cargo"]), int(note["site"]), int(note["word"]))
            *finished, self._unfinished[pe] = (text + ("\n" if len(text) > _LONGEST_LINE else "")).split("\n")
            self.lines += [Line(float(note["first"]), pe, line) for line in finished]
        engine().take_printed(self._tile.address)

    def saved(self) -> list[list[Any]]:
        """The lines that are not yet in the log. One that is unfinished has no cycle."""
        self.collect()
        return [*map(list, self.lines), *([None, pe, text] for pe, text in self._unfinished.items() if text)]

    def restore(self, saved: list[list[Any]]) -> None:
        own = [Line(*line) for line in saved if self._tile.holds(line[1])]
        self.lines = [line for line in own if line.cycle is not None]
        self._unfinished = {line.pe: line.text for line in own if line.cycle is None}

    @staticmethod
    def write(lines: list[Line], log: Callable[[str], None]) -> None:
        for cycle, _, text in sorted(lines, key=lambda line: line[:2]):
            log(f"@{int(cycle)} {text}")
