"""JSON for the journal and for checkpoints. A record is the list of its fields, which its `from_json` takes back."""

import json
from typing import Any

import numpy as np

from mpiwse.commands.engines.microops import Register


def _simpler(value: Any) -> Any:
    if isinstance(value, Register):
        return {"register": value.number}
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} has no form in JSON")


as_text = json.JSONEncoder(separators=(",", ":"), default=_simpler).encode


def as_json(value: Any) -> Any:
    return json.loads(as_text(value))
