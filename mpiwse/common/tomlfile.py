"""Reads the TOML files that users write, and finds the line of a key for messages."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpiwse.common.errors import InputError
from mpiwse.common.text import read_text


@dataclass(frozen=True)
class TomlFile:
    path: Path
    text: str
    values: dict[str, Any]

    @staticmethod
    def read(path: Path) -> "TomlFile":
        text = read_text(path)
        try:
            return TomlFile(path, text, tomllib.loads(text))
        except RecursionError:
            raise InputError(f"{path}: its values are nested too deeply.") from None
        except ValueError as error:
            found = re.search(r"at line (\d+)", str(error))
            line = found[1] if found else text.rstrip("\n").count("\n") + 1
            raise InputError(f"{path}:{line}: not valid TOML: {error}.") from None

    def place(self, *keys: str) -> str:
        """ "path:line" of a key, given with the tables that lead to it. tomllib keeps no positions."""
        at = 0
        for key in keys:
            pattern = rf"""^[^#\n]*?(?<![\w-])["']?({re.escape(key)})["']?[ \t]*[=.\]]"""
            found = re.compile(pattern, re.MULTILINE).search(self.text, self.text.rfind("\n", 0, at) + 1)
            if not found:
                return str(self.path)
            at = found.start(1)
        return f"{self.path}:{self.text.count(chr(10), 0, at) + 1}"
