"""The logical CPUs that a run's ranks may use. As a program, it prints those of the rank that it is started as."""

import os
import re
import socket
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from mpiwse.common.errors import InputError
from mpiwse.fabric import host
from mpiwse.fabric.launcher import launch_command

_PATIENCE_SECONDS = 60
_ANSWER = re.compile(r"mpiwse-cores (\S+) ([0-9a-f]+) (\d+)")


def cores_for(ranks: int, launcher: Sequence[str]) -> int:
    """Where those that we know of are too few, the launcher may have more: in a host file, say, or a scheduler's."""
    known = allotted_cores()
    return known if ranks <= known else max(known, _cores_under_ranks(ranks, launcher))


def allotted_cores() -> int:
    """Those of the batch job's nodes, or of this process."""
    # As in "128(x2),64".
    nodes = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    per_node = [int(cpus) for cpus, times in nodes for _ in range(int(times or 1))]
    if len(per_node) > 1:
        return sum(per_node)
    # A line for each MPI process that the job asked for.
    if len(set(slots := host.read_or_nothing(Path(os.environ.get("PBS_NODEFILE", ""))).split())) > 1:
        return len(slots)
    return min([host.usable_cores(), host.core_quota(), *per_node])


def _cores_under_ranks(ranks: int, launcher: Sequence[str]) -> int:
    """Starts ranks as the run does, and asks each. It gives 0 if they cannot be started."""
    question = [sys.executable, "-P", "-m", __name__]
    try:
        command, environment = ([*launcher, *question], os.environ) if launcher else launch_command(ranks, question)
        answers = subprocess.run(
            command,
            env={**environment, "MPIEXEC_TIMEOUT": str(_PATIENCE_SECONDS)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=2 * _PATIENCE_SECONDS,
        ).stdout
    except (InputError, OSError, subprocess.TimeoutExpired):
        return 0
    masks: dict[str, int] = defaultdict(int)
    quotas = {}
    for name, mask, quota in _ANSWER.findall(answers):
        masks[name] |= int(mask, 16)
        quotas[name] = int(quota)
    return sum(min(mask.bit_count(), quotas[name]) for name, mask in masks.items())


if __name__ == "__main__":
    # In one write, so that the ranks' lines do not mix.
    mask = sum(1 << cpu for cpu in host.usable_cpus())
    os.write(1, f"mpiwse-cores {socket.gethostname()} {mask:x} {host.core_quota()}\n".encode())
