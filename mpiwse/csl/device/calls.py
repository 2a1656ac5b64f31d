"""One command of the host to a device, and how to speak of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Call(NamedTuple):
    """The host has sent `data`, or with `is_read`, gets it."""

    method: str
    arguments: Sequence[Any]
    data: NDArray[Any] | None
    is_read: bool


def describe_call(call: dict[str, Any]) -> str:
    """An entry of the journal, in the terms of the script."""
    method, arguments = call["method"], call["arguments"]

    def on(region: list[int]) -> str:
        return f"{region[2]}x{region[3]} PEs from ({region[0]}, {region[1]})"

    if method == "launch":
        return f"the launch of '{arguments[0]}'" + f" with the words {arguments[1]}" * bool(arguments[1])
    if method == "copy":
        symbol, region, count, size, inwards = arguments
        return f"a copy of {count:,} {8 * size}-bit elements {'to' if inwards else 'from'} '{symbol}' on {on(region)}"
    if method == "copy_symbol":
        return f"{'reading' if arguments[2] is None else 'setting'} '{arguments[0]}' on {on(arguments[1])}"
    if method in ("stream_in", "stream_out"):
        way = "to" if method == "stream_in" else "from"
        return f"a stream of {arguments[2]:,} wavelets on colour {arguments[0]} {way} {on(arguments[1])}"
    if method in ("send", "receive"):
        return f"a {method} of {arguments[1]:,} wavelets at PE ({arguments[0][0]}, {arguments[0][1]})"
    return {"load": "load()", "start": "run()", "stop": "stop()"}.get(method, "a wait for its streams")
