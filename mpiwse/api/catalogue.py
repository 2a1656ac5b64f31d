"""What `mpiwse list` shows."""

import ast
from pathlib import Path
from typing import Any

from mpiwse.api.workloads import Problem, built_ins, load_program
from mpiwse.common.resources import shipped
from mpiwse.common.text import read_text
from mpiwse.machine import load_machine, machine_names


def _summary(path: Path) -> str | None:
    return ast.get_docstring(ast.parse(read_text(path)))


def catalogue() -> dict[str, list[dict[str, Any]]]:
    workloads = []
    for name, path in built_ins().items():
        program = load_program(Problem(name), lambda _: None)
        workloads.append(
            {
                "name": name,
                "description": _summary(path),
                "grid": program.grid,
                "steps": program.steps,
                "fields": [field.name for field in program.named_fields],
                "parameters": program.parameters,
            }
        )
    machines = [
        {
            "name": m.name,
            "description": m.description,
            "pes": (m.width, m.height),
            "memory_bytes": m.memory_bytes,
            "clock_hz": m.clock_hz,
        }
        for m in map(load_machine, machine_names())
    ]
    csl_programs = [
        {"name": path.parent.name, "description": _summary(path), "folder": str(path.parent)}
        for path in sorted(shipped("workloads").glob("csl/*/__init__.py"))
    ]
    return {"workloads": workloads, "csl_programs": csl_programs, "machines": machines}
