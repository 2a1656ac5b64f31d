"""What `apply` returns: Devito's own kind of summary, with the figures of the run on the emulator."""

from collections.abc import Sequence
from typing import Any

from devito.operator.profiling import PerformanceSummary

from mpiwse.stencil import expr
from mpiwse.stencil.ir import Inject, Sample, StencilProgram
from mpiwse.stencil.plan.simplify import simplify
from mpiwse.stencil.run.result import Result

# A clock may not have moved, and Devito divides by the time.
_LEAST_SECONDS = 1e-6


def summarise(runs: Sequence[tuple[StencilProgram, Result]], seconds: float) -> Any:
    """A section for each phase. `seconds` is all of the call, and a section's time only its steps."""
    summary, points = PerformanceSummary(), 0
    for number, (program, result) in enumerate(runs):
        assert result.measured
        dense = [statement for statement in program.step if not isinstance(statement, Inject | Sample)]
        flops = [_flops(statement.value) for statement in dense]
        total = sum(count * statement.box.size for count, statement in zip(flops, dense, strict=True)) * program.steps
        traffic = sum(field.box.size * field.dtype.itemsize for field in program.named_fields) * program.steps
        shapes = tuple(dict.fromkeys((program.steps, *statement.box.shape) for statement in dense))
        points += (updated := program.updated_points * program.steps)
        time = max(result.measured.seconds, _LEAST_SECONDS)
        summary.add(f"section{number}", None, time, total, updated, max(traffic, 1), sum(flops), shapes)
    stepping = sum(summary.timings.values())
    for suffix, time in (("", seconds), ("-nosetup", stepping or seconds)):
        summary.add_glb_vanilla(f"vanilla{suffix}", time)
        summary.add_glb_fdlike(f"fdlike{suffix}", points, time)
    longest = max(runs, key=lambda run: run[0].steps * run[0].updated_points, default=None)
    summary.modelled = longest[1].modelled if longest else None
    return summary


def _flops(value: expr.Expr) -> int:
    return sum(
        bool(n.args) and n.dtype.kind == "f" and n.op not in ("cast", "where") for n in expr.walk(simplify(value))
    )
