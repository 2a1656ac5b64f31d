"""What the SDK's memcpy keeps for itself. Ours needs none of it, so a clash would show only on the hardware."""

from mpiwse.csl.compiler.context import Context


def warn_if_reserved(cx: Context, kind: str, number: int) -> None:
    pe = cx.unit.pe
    reserved = {"colour": pe.memcpy_colors, "task ID": pe.memcpy_task_ids, "input queue": pe.memcpy_input_queues}
    if cx.unit.options.memcpy and number in reserved[kind]:
        cx.unit.warn(f"the SDK's memcpy uses {kind} {number}, so this may work here and not on a wafer", cx.span)
