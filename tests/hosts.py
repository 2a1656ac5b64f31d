"""Several hosts on this machine, for tests and benchmarks. It takes root, iproute2 and util-linux.

    with Hosts(2, delay=0.001, pinned=True) as hosts:
        subprocess.run(hosts.launch(["mpiwse", "run", "acoustic"]))

Each host has its own network, name, processes, /dev/shm, TMPDIR and cache. The rest of the file system is shared. Its
namespaces have no names, and last only while a pipe from this process is open, so nothing is left even after a kill.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Self

import psutil

from mpiwse.fabric.launcher import find_mpiexec, mpi_library

_NAMESPACES = ("--net", "--uts", "--ipc", "--mount", "--pid")
# As the first process of a host, bash reaps the orphans.
_HOLD = ("bash", "-c", "echo; read")
_TOOLS_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
# The largest. It leaves the delay line few packets to copy.
_MTU = 65_500


def why_no_hosts() -> str | None:
    if os.geteuid():
        return "test hosts need root"
    if missing := [tool for tool in ("ip", "unshare", "nsenter") if not shutil.which(tool, path=_TOOLS_PATH)]:
        return f"test hosts need {', '.join(missing)}"
    if subprocess.run(["unshare", *_NAMESPACES, "--fork", "true"], capture_output=True).returncode:
        return "test hosts need the right to make namespaces"
    return None


class Hosts:
    """They are `host1`, `host2` and so on, and commands start on the first."""

    def __init__(self, count: int = 2, delay: float = 0, pinned: bool = False, cache: Path | None = None) -> None:
        """`delay` is in seconds, each way. `pinned` gives each host a core, and `cache` is one for all to share."""
        self.names = [f"host{number}" for number in range(1, count + 1)]
        self._delay, self._pinned, self._cache = delay, pinned, cache
        self._firsts: dict[str, int] = {}
        self._pipes: list[IO[bytes]] = []
        self._delay_line: psutil.Process | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as self._stack:
            self._folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="mpiwse-hosts-")))
            lines = [f"{self._address(name)} {name}\n" for name in self.names]
            (self._folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))
            (self._folder / "hostfile").write_text("".join(f"{name}\n" for name in self.names))
            for name in self.names:
                self._boot(name)
            if self._delay:
                self._lay_delay_line()
            else:
                self._lay_bridge()
            for name in self.names:
                address = f"ip address add {self._address(name)}/24 dev eth0"
                self._run(name, f"{address}; ip link set lo up; ip link set eth0 mtu {_MTU} up")
            self._write_ssh()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        # All at once: a host cannot end before the first does, if what must reap its processes is stopped.
        for pipe in self._pipes:
            pipe.close()
        self._stack.close()

    def command(self, words: Sequence[object]) -> list[str]:
        """Runs these words on the first host. An mpiexec, that of `--ranks` too, deals ranks out to all hosts."""
        return [*self._enter("host1"), "--wd=.", str(self._folder / "ssh"), "host1", shlex.join(map(str, words))]

    def launch(self, words: Sequence[object], ranks: int | None = None) -> list[str]:
        """Runs them under mpiexec: by default, on one rank for each host."""
        return self.command([find_mpiexec(mpi_library()), "-n", ranks or len(self.names), *words])

    def cut(self, host: str) -> None:
        """Its packets are lost from now on, and nobody is told."""
        if self._delay:
            self._run(host, "ip link set eth0 down")
        else:
            self._run("switch", f"ip link set {host} nomaster")

    def processes(self, host: str) -> list[psutil.Process]:
        """All that have been started there."""
        found, namespace = [], os.readlink(f"/proc/{self._firsts[host]}/ns/pid")
        for process in psutil.process_iter():
            with suppress(OSError):
                if process.pid != self._firsts[host] and os.readlink(f"/proc/{process.pid}/ns/pid") == namespace:
                    found.append(process)
        return found

    def cache_of(self, host: str) -> Path:
        return self._cache or self._folder / host / "cache"

    def relay_seconds(self) -> float:
        """The processor time that the delay has taken from the hosts so far."""
        return sum(sum(relay.cpu_times()[:2]) for relay in self._delay_line.children()) if self._delay_line else 0.0

    def _cores(self, host: str) -> str:
        cores = sorted(os.sched_getaffinity(0))
        return ",".join(map(str, [cores[self.names.index(host) % len(cores)]] if self._pinned else cores))

    def _address(self, host: str) -> str:
        # From the block that is set aside for benchmarks of networks.
        return f"198.18.0.{self.names.index(host) + 1}"

    def _start(self, command: Sequence[str]) -> int:
        """A process that prints a line once it is ready, and ends with its input."""
        process = self._stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if not (process.stdin and process.stdout and process.stdout.readline()):
            raise RuntimeError(f"{shlex.join(command)} failed")
        self._pipes.append(process.stdin)
        return process.pid

    def _hold(self, name: str) -> None:
        # A process can enter only the process namespaces within its own, so the others lie within the first host's.
        within = self._enter("host1") if self._firsts else []
        holder = self._start([*within, "unshare", *_NAMESPACES, "--fork", "--mount-proc", *_HOLD])
        self._firsts[name] = psutil.Process(holder).children(recursive=True)[-1].pid

    def _seen_from_first(self, name: str) -> str:
        """The number that the first host has for this one's first process."""
        numbers = re.findall(r"NSpid:(.*)", Path(f"/proc/{self._firsts[name]}/status").read_text())[0].split()
        return str(numbers[-1 if name == "host1" else -2])

    def _enter(self, name: str) -> list[str]:
        return ["nsenter", f"--target={self._firsts[name]}", *_NAMESPACES]

    def _run(self, name: str, script: str) -> None:
        subprocess.run([*self._enter(name), "sh", "-ec", script], check=True, env={"PATH": _TOOLS_PATH})

    def _boot(self, name: str) -> None:
        (self._folder / name / "tmp").mkdir(parents=True)
        self._hold(name)
        hosts = shlex.quote(str(self._folder / "hosts"))
        self._run(name, f"hostname {name}; mount --bind {hosts} /etc/hosts; mount -t tmpfs shm /dev/shm")

    def _lay_bridge(self) -> None:
        self._hold("switch")
        lines = ["link add switch up type bridge"]
        for name in self.names:
            lines.append(f"link add {name} mtu {_MTU} up master switch type veth peer eth0 netns {self._firsts[name]}")
        # Only its network is entered, since the hosts' process numbers mean nothing within its own.
        command = ["nsenter", f"--target={self._firsts['switch']}", "--net", "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(lines), text=True, check=True, env={"PATH": _TOOLS_PATH})

    def _lay_delay_line(self) -> None:
        ends = [f"{self._address(name)}={self._firsts[name]}={self._cores(name)}" for name in self.names]
        script = str(Path(__file__).with_name("delay_line.py"))
        self._delay_line = psutil.Process(self._start([sys.executable, "-IS", script, str(self._delay), *ends]))

    def _write_ssh(self) -> None:
        """As ssh does, it joins its words for a shell. It works on the first host, in any directory."""
        ssh, cases = self._folder / "ssh", []
        for name in self.names:
            variables = {
                "TMPDIR": self._folder / name / "tmp",
                "MPIWSE_CACHE": self.cache_of(name),
                "UCX_TLS": "tcp,self,sm",
                "HYDRA_LAUNCHER": "ssh",
                "HYDRA_LAUNCHER_EXEC": ssh,
                "HYDRA_HOST_FILE": self._folder / "hostfile",
                "PRTE_MCA_plm_ssh_agent": ssh,
                "PRTE_MCA_plm_ssh_no_tree_spawn": 1,
                "PRTE_MCA_prte_default_hostfile": self._folder / "hostfile",
                "PRTE_MCA_rmaps_default_mapping_policy": "node:oversubscribe",
                "PRTE_MCA_hwloc_default_binding_policy": "none",
                "OMPI_ALLOW_RUN_AS_ROOT": 1,
                "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
            }
            pin = ["taskset", "--cpu-list", self._cores(name)] if self._pinned else []
            enter = ["nsenter", f"--target={self._seen_from_first(name)}", *_NAMESPACES]
            words = [*enter, *pin, "env", *(f"{key}={value}" for key, value in variables.items())]
            cases.append(f"""    {name}) exec {shlex.join(words)} bash -c 'cd "$0"; eval "$1"' "$PWD" "$*" ;;""")
        head = ["#!/bin/bash", "while [[ $1 == -* ]]; do shift; done", "host=$1", "shift", "case $host in"]
        ssh.write_text("\n".join([*head, *cases, "esac", "exit 255", ""]))
        ssh.chmod(0o700)
