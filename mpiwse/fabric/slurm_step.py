"""The Slurm job step that this process is in. Everything under an `srun --pty` shell inherits that shell's step."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import psutil

# Slurm gives the shell of a batch or interactive job a step number from here up.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
# What srun gives a task for finding the others. The rest of PMI_ and PMIX_ are the user's settings.
_TASK_VARIABLE = re.compile(r"PMI_(FD|JOBID|RANK|SIZE)|PMIX_(?!MCA_).*|SLURM_(PROCID|PTY_PORT|STEP_NUM_TASKS)")
# An interpreter that was given nothing to run, and so takes its commands from the terminal.
_PROMPT = re.compile(
    r"-?(\S*/)?((ba|da|k|z|c|tc|fi)?sh|python[\d.]*( \S*/ipython3?)?)"
    r"( -[il]+| --(login|norc|noprofile)| --(rcfile|init-file) \S+)*"
)


class Step(NamedTuple):
    task: int
    tasks: int

    def runs_this_on_several_tasks(self) -> bool:
        if self.tasks == 1 or (number_in("SLURM_STEP_ID") or 0) >= _FIRST_SPECIAL_STEP:
            return False
        # With --pty, only task 0 has the terminal. The others run the same command, but nothing that is typed.
        return not (self.task == 0 and "SLURM_PTY_PORT" in os.environ and (_was_typed() or _others_have_left()))


def number_in(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def current_step() -> Step | None:
    task, tasks = number_in("SLURM_PROCID"), number_in("SLURM_STEP_NUM_TASKS")
    return None if task is None or tasks is None else Step(task, tasks)


def outside_step(environment: Mapping[str, str]) -> dict[str, str]:
    """For a launcher or a job that starts from here, whose processes are no tasks of this step."""
    in_step = current_step() is not None
    return {name: value for name, value in environment.items() if not (in_step and _TASK_VARIABLE.fullmatch(name))}


def _was_typed() -> bool:
    with suppress(psutil.Error):
        for process in (psutil.Process(), *psutil.Process().parents()):
            if _PROMPT.fullmatch(" ".join(process.cmdline())) and process.terminal():
                return True
            if process.pid == number_in("SLURM_TASK_PID"):
                break
    return False


def _others_have_left() -> bool:
    """Whether this node's other tasks have ended, so that MPI would wait for them for ever."""
    here = re.match(r"\d+", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    step = f"{os.environ.get('SLURM_JOB_ID')}.{os.environ.get('SLURM_STEP_ID')}"
    # In a step without MPI nothing waits, and the others may have left because they cannot see each other.
    has_mpi = os.environ.get("PMI_JOBID") == step or os.environ.get("PMIX_NAMESPACE") == f"slurm.pmix.{step}"
    if here and int(here[0]) > 1 and has_mpi:
        with suppress(psutil.Error):
            daemon = psutil.Process(number_in("SLURM_TASK_PID")).parent()
            return daemon is not None and daemon.name() == "slurmstepd" and len(daemon.children()) == 1
    return False
