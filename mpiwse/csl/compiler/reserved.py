"""What the SDK's memcpy keeps for itself. Ours needs none of it, so a clash would show only on the hardware."""

from mpiwse.csl.compiler.context import Context

_RESERVED = {"colour": (21, 22, 23), "task ID": (27, 28, 30, 33, 34, 35, 36, 37), "input queue": (0,)}


def warn_if_reserved(cx: Context, kind: str, number: int) -> None:
    is_second_queue = cx.unit.architecture.is_wse3 and (kind, number) == ("input queue", 1)
    if cx.unit.options.memcpy and (number in _RESERVED[kind] or is_second_queue):
        cx.unit.warn(f"the SDK's memcpy uses {kind} {number}, so this may work here and not on a wafer", cx.span)
