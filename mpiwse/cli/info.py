"""`mpiwse list` and `mpiwse doctor`."""

import json
from collections.abc import Sequence

from mpiwse.cli.flags import Command
from mpiwse.cli.options import JSON
from mpiwse.fabric.world import current_world

LIST = Command(
    "mpiwse list",
    "[--json]",
    "Show the built-in stencils, CSL programs, command programs and machines.",
    [JSON],
    operands={},
)
DOCTOR = Command(
    "mpiwse doctor",
    "[--json]",
    "Check MPI, the launcher, HDF5 and the compilers of kernels. On several nodes, time the network.",
    [JSON],
    operands={},
)


def _wants_json(command: Command, words: Sequence[str]) -> bool:
    with current_world().together():
        return "--json" in command.read(words)[0]


def list_built_ins(words: Sequence[str]) -> int:
    from mpiwse.common.columns import table
    from mpiwse.common.units import format_bytes, format_shape
    from mpiwse.tools.catalogue import catalogue

    as_json, found = _wants_json(LIST, words), catalogue()
    if as_json:
        print(json.dumps(found))
        return 0
    print("Stencils (mpiwse run NAME)")
    for workload in found["workloads"]:
        settings = "".join(f"; {name}={value}" for name, value in workload["parameters"].items())
        print(f"  {workload['name']:<10} {workload['description']}")
        print(f"  {'':<10} z {workload['grid'][2]}; fields {', '.join(workload['fields'])}{settings}")
    print("\nCSL programs (mpiwse sdk -- bash FOLDER/commands.sh)")
    for program in found["csl_programs"]:
        print(f"  {program['name']:<10} {program['description']}\n  {'':<10} {program['folder']}")
    print("\nCommand programs (mpiwse exec NAME)")
    for program in found["command_programs"]:
        print(f"  {program['name']:<10} {program['description']}\n  {'':<10} {program['file']}")
    print("\nMachines")
    print(
        table(
            (
                m["name"],
                m["description"],
                f"{format_shape(m['pes'])} PEs of {format_bytes(m['memory_bytes'])}",
                f"{m['clock_hz'] / 1e6:g} MHz",
                f"costs of the {m['platform']}" if m["platform"] else "",
            )
            for m in found["machines"]
        )
    )
    return 0


def doctor(words: Sequence[str]) -> int:
    from mpiwse.common.columns import table
    from mpiwse.tools.doctor import examine

    as_json, findings = _wants_json(DOCTOR, words), examine()
    if as_json:
        print(json.dumps({f.subject: {"state": f.state, "detail": f.detail} for f in findings}))
    else:
        print(table(((f.state, f.subject, f.detail) for f in findings), indent=""))
    return 2 if any(finding.state == "FAILED" for finding in findings) else 0
