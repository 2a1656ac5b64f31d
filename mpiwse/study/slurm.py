"""Submits the points of a study to Slurm, a job for each, and finds out what became of them."""

import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mpiwse.common.errors import InputError
from mpiwse.fabric.slurm_step import outside_step
from mpiwse.study.folder import Folder, read_object, write_text
from mpiwse.study.measurement import Order
from mpiwse.study.studyfile import Slurm

_PATIENCE_SECONDS = 300
_LOG_LINES = 3
_CLUSTERS_OPTION = re.compile(r"(?:^|\0)(?:--clusters?[=\0]|-M\0?)([^\0]+)")
# Defaults of the user's that would hide jobs from squeue, or make sbatch submit an array.
_LEFT_OUT = {"squeue": ("SQUEUE_", "SLURM_CLUSTERS"), "sbatch": ("SBATCH_ARRAY_INX",)}


def require_slurm(where: str) -> None:
    for program in ("sbatch", "squeue"):
        if not shutil.which(program):
            raise InputError(f"{where}: there is no {program} on the PATH. Without [slurm], the study runs here.")


def job_script(job_file: Path) -> str:
    """No #SBATCH lines: options are arguments of sbatch, and the user's names are data in the job's file."""
    command = [sys.executable, "-P", "-m", "mpiwse.study.measurement", str(job_file)]
    # sbatch stops looking for options at the first command, so a path with a line break cannot pass for one.
    return f"#!/bin/sh\nset -e\nexec {shlex.join(command)}\n"


def file_pattern(path: Path) -> str:
    """The pattern that names just this file. Slurm expands % unless there is a backslash, which it takes out."""
    text = str(path)
    return text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")


class Queue:
    """A point's job has a file, KEY.job, from just before it is submitted until it is collected."""

    def __init__(self, slurm: Slurm, folder: Folder, say: Callable[[str], None]) -> None:
        self._slurm, self._folder, self._say = slurm, folder, say

    def _file(self, key: str, suffix: str) -> Path:
        return self._folder.file(f"{key}.{suffix}").absolute()

    def collect(self, keys: Sequence[str]) -> tuple[set[str], set[str]]:
        """The keys of the jobs that are still queued or running, and of those that have ended since the last call."""
        jobs = {key: job for key in keys if (job := read_object(self._file(key, "job")))}
        listed = self._listed(list(jobs.values()))
        # Slurm lists a job for a while after its last run.
        waiting = {key for key, job in jobs.items() if job["name"] in listed and self._unrecorded(key, job)}
        # A file without an id is from a study that was stopped as it submitted.
        ended = {key for key, job in jobs.items() if key not in waiting and "id" in job}
        silent = [jobs[key] for key in ended if not self._file(key, "log").exists()]
        hosts = self._listed(silent, "--states=all")
        for key in ended:
            self._record_missing_runs(key, jobs[key], hosts.get(jobs[key]["name"]))
            self._file(key, "job").unlink(missing_ok=True)
        return waiting, ended

    def _listed(self, jobs: Sequence[dict[str, Any]], *options: str) -> dict[str, str]:
        """The nodes of each of these jobs that squeue lists, by the job's name."""
        by_clusters: dict[str | None, list[str]] = defaultdict(list)
        for job in jobs:
            by_clusters[job.get("clusters", self._clusters())].append(job["name"])
        listed = {}
        for clusters, names in by_clusters.items():
            where = [f"--clusters={clusters}"] if clusters else []
            command = ["squeue", "--all", "--noheader", "--format=%j %N", f"--name={','.join(names)}"]
            done = _call([*command, *where, *options])
            # A controller that does not answer must not pass for an empty queue.
            if done.returncode:
                raise InputError(
                    f"squeue failed, so nothing was collected or submitted: {' '.join(done.stderr.split())}"
                )
            for line in done.stdout.splitlines():
                name, _, nodes = line.strip().partition(" ")
                listed[name] = nodes
        return listed

    def _clusters(self) -> str | None:
        """Those that sbatch will choose from, if not just this one."""
        named: list[str] = _CLUSTERS_OPTION.findall("\0".join(self._slurm.options))
        return named[-1] if named else os.environ.get("SLURM_CLUSTERS") or os.environ.get("SBATCH_CLUSTERS")

    def _record_missing_runs(self, key: str, job: dict[str, Any], hosts: str | None) -> None:
        log = self._file(key, "log")
        last_words = log.read_text(errors="replace").strip().splitlines()[-_LOG_LINES:] if log.is_file() else []
        if hosts:
            last_words = [f"It started on {hosts} and wrote no log, so {log.parent} may not be visible from there."]
        message = " ".join([f"Slurm job {job['id']} left the queue without a result.", *last_words])
        for repeat in self._unrecorded(key, job):
            self._folder.store(key, repeat, {"error": message})

    def _unrecorded(self, key: str, job: dict[str, Any]) -> list[int]:
        return [r for r in job["repeats"] if not (self._folder.finished(key, r) or self._folder.failure(key, r))]

    def submit(self, order: Order, repeats: list[int], title: str) -> None:
        """A job that sbatch refuses is recorded as a failure of its runs."""
        job_file, script, log = (self._file(order.key, suffix) for suffix in ("job", "sh", "log"))
        # The job is known by its name, which unlike its id is on disk before the job exists.
        job: dict[str, Any] = {"name": f"mpiwse-{secrets.token_hex(6)}", "order": asdict(order), "repeats": repeats}
        job["clusters"] = self._clusters()
        write_text(job_file, json.dumps(job))
        write_text(script, job_script(job_file))
        log.unlink(missing_ok=True)
        for repeat in repeats:
            self._folder.forget_failure(order.key, repeat)

        slurm = self._slurm
        named = {"partition": slurm.partition, "account": slurm.account, "time": slurm.time}
        ours = {"ntasks": order.ranks, "job-name": job["name"], "output": file_pattern(log)}
        options = [f"--{name}={value}" for name, value in (named | ours).items() if value is not None]
        done = _call(["sbatch", "--parsable", *slurm.options, *options, str(script)])
        if done.returncode:
            message = " ".join(done.stderr.split()) or f"sbatch exited with {done.returncode}."
            for repeat in repeats:
                self._folder.store(order.key, repeat, {"error": message})
            self._say(f"{title}: not submitted: {message}")
            return
        job["id"], _, cluster = done.stdout.strip().rpartition("\n")[2].partition(";")
        job["clusters"] = cluster or job["clusters"]
        write_text(job_file, json.dumps(job))
        self._say(f"{title}: submitted as job {job['id']}" + (f" on cluster {cluster}" if cluster else ""))


def _call(command: list[str]) -> subprocess.CompletedProcess[str]:
    left_out = _LEFT_OUT[command[0]]
    environment = {name: value for name, value in outside_step(os.environ).items() if not name.startswith(left_out)}
    try:
        return subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{command[0]} did not answer in {_PATIENCE_SECONDS} s. Run the study again later.") from None
    except OSError as error:
        raise InputError(f"{command[0]} cannot be run: {error.strerror}.") from None
