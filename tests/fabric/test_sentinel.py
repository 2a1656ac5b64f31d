"""Real sentinels on loopback, with sleeping processes for ranks. This process speaks for those."""

import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from mpiwse.fabric.sentinel import LOST_STATUS, Orders, identity, tell
from mpiwse.fabric.watch import spawn
from tests.processes import finish, start, wait_until

LIMIT = 0.5


class Job:
    def __init__(self, stack, record, hosts, per_host, launcher):
        self.record, self.ports, self.ranks, self.links, self.sentinels = record, [], [], [], []
        for host in range(hosts):
            children = sum(child < hosts for child in (2 * host + 1, 2 * host + 2))
            parent = ("127.0.0.1", self.ports[(host - 1) // 2]) if host else None
            with socket.create_server(("127.0.0.1", 0)) as listener:
                self.ports.append(listener.getsockname()[1])
                orders = (listener.fileno(), per_host + children, parent, launcher, str(record))
                spawn(Orders(f"host{host}", LIMIT, "password", "countersign", *orders))
                self.sentinels.append(holder_of(listener))
            stack.callback(self.end, self.sentinels[-1])
        self._stack, self._per_host = stack, per_host

    def start_ranks(self):
        for number in range(len(self.ports) * self._per_host):
            self.ranks.append(rank := self._stack.enter_context(subprocess.Popen(["sleep", "100"])))
            self._stack.callback(rank.kill)
            self.links.append(link := self.connect(number // self._per_host))
            tell(link, key="password", name=f"rank {number}", process=identity(rank.pid))
        wait_until(lambda: not any(map(is_listening, self.sentinels)))
        return self

    def connect(self, host):
        return self._stack.enter_context(socket.create_connection(("127.0.0.1", self.ports[host]), 30))

    def verdict(self, rank):
        return json.loads(self.links[rank].recv(100))["status"]

    def goes_on(self):
        still_open = [link for link in self.links if link.fileno() >= 0]
        return not select.select(still_open, [], [], 2 * LIMIT)[0] and not self.record.exists()

    @staticmethod
    def end(process):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def holder_of(listener):
    """A sentinel is nobody's child."""
    name = os.readlink(f"/proc/self/fd/{listener.fileno()}")
    for pid in reversed(psutil.pids()):
        with suppress(OSError):
            if pid != os.getpid() and os.readlink(f"/proc/{pid}/fd/{listener.fileno()}") == name:
                return psutil.Process(pid)
    raise AssertionError("no sentinel was started")


def is_listening(process):
    return any(each.status == psutil.CONN_LISTEN for each in process.net_connections())


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.fixture
def job_of(tmp_path):
    # A host may be lost before the run has made its folder.
    with ExitStack() as stack:
        yield lambda hosts, per_host=1, launcher=None: Job(stack, tmp_path / "new/losses", hosts, per_host, launcher)


def test_all_hosts_hear_of_one_that_is_silent(job_of):
    job = job_of(6).start_ranks()
    job.sentinels[1].suspend()
    assert [job.verdict(rank) for rank in (0, 2, 3, 4, 5)] == [LOST_STATUS] * 5
    findings = job.record.read_text().splitlines()
    assert [line.count("host1 is lost or frozen") for line in findings] == [1] * 3


@pytest.mark.long(quick=1)
@pytest.mark.parametrize(
    ("stopped", "finding"), [([2, 3], "host1 is lost or frozen"), ([3], "rank 3 on host1 is frozen")]
)
def test_stopped_ranks_are_found(job_of, stopped, finding):
    job = job_of(2, 2).start_ranks()
    for rank in stopped:
        job.ranks[rank].send_signal(signal.SIGSTOP)
    assert job.verdict(1) == LOST_STATUS
    assert finding in job.record.read_text()


@pytest.mark.long
@pytest.mark.parametrize("with_sentinels", [False, True])
def test_a_job_that_is_suspended_whole_goes_on(job_of, with_sentinels):
    job = job_of(2, 2).start_ranks()
    processes = [psutil.Process(rank.pid) for rank in job.ranks] + (job.sentinels if with_sentinels else [])
    for process in processes:
        process.suspend()
    time.sleep(2 * LIMIT)
    for process in reversed(processes):
        process.resume()
    assert job.goes_on()


@pytest.mark.long
def test_a_rank_that_a_debugger_holds_is_not_frozen(job_of):
    job, attach = job_of(2).start_ranks(), 16
    if ctypes.CDLL(None).ptrace(attach, job.ranks[1].pid, None, None):
        pytest.skip("needs ptrace")
    assert job.goes_on()
    assert psutil.Process(job.ranks[1].pid).status() == psutil.STATUS_TRACING_STOP
    os.waitpid(job.ranks[1].pid, os.WUNTRACED)


@pytest.mark.long
def test_hosts_may_finish_long_before_others_and_no_sentinel_is_left(job_of):
    job = job_of(2).start_ranks()
    for rank in (1, 0):
        assert rank or job.goes_on()
        tell(job.links[rank], leaving=True)
        job.links[rank].close()
    wait_until(lambda: all(map(has_ended, job.sentinels)))


@pytest.mark.long
def test_a_launcher_that_goes_on_waiting_is_killed_with_its_helpers(job_of):
    launcher = start(["sh", "-c", "sleep 100 & wait"])
    job = job_of(1, 2, identity(launcher.pid)).start_ranks()
    job.ranks[0].send_signal(signal.SIGSTOP)
    assert job.verdict(1) == LOST_STATUS
    for link in job.links:
        link.close()
    assert finish(launcher, 30).returncode == -signal.SIGKILL


@pytest.mark.long
def test_a_killed_rank_is_a_failure_and_no_loss(job_of, capfd):
    job = job_of(2).start_ranks()
    job.links[1].close()
    assert job.verdict(0) == 1
    assert "rank 1 on host1 was killed" in capfd.readouterr().err
    assert not job.record.exists()


@pytest.mark.long
def test_whoever_lacks_the_secret_is_not_heard(job_of):
    job = job_of(1)
    for words in (
        b'{"status": 69}\n',
        b'{"key": "guess", "name": "x"}\n{"status": 69}\n',
        b"[" * 3000 + b"\n",
        b"\xff\n",
    ):
        (stranger := job.connect(0)).send(words)
        with suppress(ConnectionResetError):
            assert stranger.recv(1) == b""
    assert job.start_ranks().goes_on()
    with pytest.raises(ConnectionRefusedError):
        job.connect(0)
