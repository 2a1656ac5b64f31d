"""The process that watches one host's ranks, and the sentinels of up to three other hosts.

It is a process, so that no lock of Python's or MPI's, and nothing that a rank is busy with, can silence it. The hosts
form a binary tree, whose links carry a beat while a host has a rank that is not stopped. Whoever finds a silence tells
the rest, and each ends its own host's ranks. It runs as a script, and imports only a little of the standard library.

Links are TCP, with a line of JSON for each message. The port is open only until those that are expected have come, and
takes only those that know the job's secret, which has travelled through MPI.
"""

import json
import os
import selectors
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

LOST_STATUS = 69
# What the limit becomes once the job has been asked to stop: a scheduler's kill is then near.
HURRIED_SECONDS = 10.0
JOIN_SECONDS = 10.0
_ADMITTING_SECONDS = 60.0
_LONGEST_TICK_SECONDS = 1.0
# For the launcher to deal with a dead rank itself, and for each stage of ending the job.
_GRACE_SECONDS = 3.0
_LONGEST_LINE = 4096


class Orders(NamedTuple):
    host: str
    # The seconds of silence that end the job.
    limit: float
    # What one says on joining, and what is answered.
    password: str
    countersign: str
    # A socket's descriptor, and how many ranks and hosts will come to it.
    listener: int
    expected: int
    parent: tuple[str, int] | None
    # The launcher's `identity`, if it runs on this host.
    launcher: list[Any] | None
    # A file to which a loss is added, for the batch script.
    record: str | None


def _stat(pid: int) -> list[bytes]:
    """What Linux says of a process after its name, or nothing."""
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()
    return []


def identity(pid: int) -> list[Any]:
    """With its time of birth, since the number may be used again, or mean another process in another container."""
    return [pid, [int(word) for word in _stat(pid)[19:20]]]


def _state(process: list[Any] | None) -> bytes:
    """T for one that a signal has stopped, but t under a debugger. Z for one that is gone."""
    if process is None or identity(process[0]) != process:
        return b"Z"
    return b"".join(_stat(process[0])[:1])


def _kill(process: list[Any] | None) -> None:
    if process and _state(process) != b"Z":
        with suppress(OSError):
            os.kill(process[0], signal.SIGKILL)


def _children(process: list[Any] | None) -> list[list[Any]]:
    if process and _state(process) != b"Z":
        with suppress(OSError), open(f"/proc/{process[0]}/task/{process[0]}/children") as file:
            return [identity(int(pid)) for pid in file.read().split()]
    return []


def tell(connection: socket.socket, **message: Any) -> None:
    with suppress(OSError):
        connection.send(json.dumps(message).encode() + b"\n")


class _Peer:
    """A rank of this host, or another host. It has no name until it has shown that it belongs to the job."""

    def __init__(self, connection: socket.socket, key: str) -> None:
        self.connection, self.key, self.unread = connection, key, b""
        self.name = ""
        self.process: list[Any] | None = None
        self.is_open, self.is_leaving = True, False
        # The seconds for which it has been silent or stopped, while this host could tell.
        self.absent = 0.0


class Sentinel:
    def __init__(self, orders: Orders) -> None:
        self._orders, self._limit = orders, orders.limit
        self._tick = min(orders.limit / 10, _LONGEST_TICK_SECONDS)
        self._selector = selectors.DefaultSelector()
        self._listener = socket.socket(fileno=orders.listener)
        self._listener.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._expected, self._age = orders.expected, 0.0
        self._ranks: list[_Peer] = []
        self._hosts: list[_Peer] = []
        self._parent: _Peer | None = None
        # What is known of the first rank that ended without a word, and how long ago.
        self._death, self._since_death = "", 0.0
        self._is_hurried = self._is_leaving = self._is_ending = False

    def run(self) -> None:
        if self._orders.parent:
            self._join(*self._orders.parent)
        last = time.monotonic()
        while self._is_needed():
            self._listen(max(last + self._tick - time.monotonic(), 0))
            if (now := time.monotonic()) >= last + self._tick:
                # Time in which this process did not run is no silence: the job was suspended, or the computer asleep.
                self._look(min(now - last, 2 * self._tick))
                last = now

    def _is_needed(self) -> bool:
        """The first host, which mostly has the launcher, is the last to stop watching."""
        below = [host for host in self._hosts if host is not self._parent and host.is_open]
        return not self._ranks or bool(self._living() or below)

    def _living(self) -> list[_Peer]:
        return [rank for rank in self._ranks if rank.is_open]

    def _join(self, host: str, port: int) -> None:
        try:
            connection = socket.create_connection((host, port), JOIN_SECONDS)
        except OSError as error:
            reason = f"{self._orders.host} cannot reach port {port} of {host} ({error.strerror or error})"
            self._say(f"warning: {reason}, so neither would notice the loss of the other.")
        else:
            self._parent = self._add(connection, self._orders.countersign)
            tell(connection, key=self._orders.password, name=self._orders.host)

    def _add(self, connection: socket.socket, key: str) -> _Peer:
        connection.setblocking(False)
        self._selector.register(connection, selectors.EVENT_READ, peer := _Peer(connection, key))
        return peer

    def _close(self, peer: _Peer) -> None:
        peer.is_open = False
        self._selector.unregister(peer.connection)
        peer.connection.close()

    def _stop_admitting(self) -> None:
        if self._listener.fileno() >= 0:
            self._selector.unregister(self._listener)
            self._listener.close()
            for key in list(self._selector.get_map().values()):
                if not key.data.name and key.data is not self._parent:
                    self._close(key.data)

    def _listen(self, seconds: float) -> None:
        for key, _ in self._selector.select(seconds):
            if key.data is None:
                with suppress(OSError):
                    self._add(self._listener.accept()[0], self._orders.password)
            elif key.data.is_open:
                self._read(key.data)
        if not self._expected:
            self._stop_admitting()
        if self._ranks and not self._is_leaving and all(rank.is_leaving or not rank.is_open for rank in self._ranks):
            self._is_leaving = True
            self._tell_hosts(leaving=True, death=self._death)

    def _read(self, peer: _Peer) -> None:
        data = b""
        with suppress(OSError):
            data = peer.connection.recv(_LONGEST_LINE)
        *lines, peer.unread = (peer.unread + data).split(b"\n")
        if not data or len(peer.unread) > _LONGEST_LINE:
            self._close(peer)
            if peer in self._ranks and not peer.is_leaving:
                self._death = self._death or f"{peer.name} on {self._orders.host} was killed, or has crashed."
                self._hurry()
            return
        for line in lines:
            if peer.name:
                self._heed(peer, json.loads(line))
            elif not self._admit(peer, line):
                self._close(peer)
                return

    def _admit(self, peer: _Peer, line: bytes) -> bool:
        try:
            greeting = json.loads(line)
            if greeting["key"] != peer.key:
                return False
        except (ValueError, LookupError, TypeError, RecursionError):
            return False
        peer.name, peer.process = greeting["name"], greeting.get("process")
        (self._ranks if peer.process else self._hosts).append(peer)
        if peer is not self._parent:
            self._expected -= 1
            if not peer.process:
                tell(peer.connection, key=self._orders.countersign, name=self._orders.host)
        if self._is_leaving and not peer.process:
            tell(peer.connection, leaving=True)
        return True

    def _heed(self, peer: _Peer, message: dict[str, Any]) -> None:
        peer.absent = 0
        peer.is_leaving |= "leaving" in message
        self._death = self._death or message.get("death", "")
        if "hurry" in message:
            self._hurry()
        if "status" in message and not self._is_ending:
            self._end(message["status"])

    def _hurry(self) -> None:
        if not self._is_hurried:
            self._is_hurried, self._limit = True, min(self._limit, HURRIED_SECONDS)
            self._tell_hosts(hurry=True)

    def _tell_hosts(self, **message: Any) -> None:
        for host in self._hosts:
            tell(host.connection, **message)

    def _look(self, seconds: float) -> None:
        living, here = self._living(), self._orders.host
        stopped = [rank for rank in living if _state(rank.process) == b"T"]
        if living and stopped == living:
            # So may all the job's ranks be. If not, another host will find this one silent.
            for peer in self._ranks + self._hosts:
                peer.absent = 0
            return
        self._tell_hosts()
        self._age += seconds
        if self._age > _ADMITTING_SECONDS:
            self._stop_admitting()
            if not self._ranks:
                sys.exit()
        if self._death and living:
            self._since_death += seconds
            if self._since_death >= _GRACE_SECONDS:
                self._end(1, self._death)
        for rank in living:
            rank.absent = rank.absent + seconds if rank in stopped else 0
            if rank.absent >= self._limit:
                self._lose(f"{rank.name} on {here} is frozen: it has been stopped for {self._limit:g} s")
        for host in self._hosts:
            if host.is_open or (living and not host.is_leaving):
                host.absent += seconds
            if host.absent >= self._limit:
                self._lose(f"{host.name} is lost or frozen: {here} has not heard from it for {self._limit:g} s")

    def _lose(self, finding: str) -> NoReturn:
        self._end(LOST_STATUS, f"{finding}, so the job ends. MPIWSE_HOST_TIMEOUT sets the limit.")

    def _end(self, status: int, finding: str = "") -> NoReturn:
        """By MPI_Abort, which gives the launcher this status. What then still runs on this host is killed."""
        self._is_ending = True
        if finding:
            self._say(f"error: {finding}", self._orders.record if status == LOST_STATUS else None)
        self._tell_hosts(status=status)
        # The last rank is the least likely to be in a script's code, which may hold the interpreter's lock.
        able = [rank for rank in self._living() if not rank.is_leaving and _state(rank.process) != b"T"]
        if able:
            tell(max(able, key=lambda rank: int(rank.name.split()[1])).connection, status=status)
        self._wait_while(self._living)
        for rank in self._living():
            _kill(rank.process)
        # The launcher would wait for this too.
        os.close(2)
        self._wait_while(lambda: _state(self._orders.launcher) != b"Z")
        # Its ssh to the lost host would keep the job's output open.
        for process in (self._orders.launcher, *_children(self._orders.launcher)):
            _kill(process)
        os._exit(0)

    def _wait_while(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        while condition() and time.monotonic() < deadline:
            self._listen(0.05)

    def _say(self, text: str, record: str | None = None) -> None:
        """The way to the launcher, or the file system, may be what is lost, and then a write never returns."""

        def to_log() -> None:
            with suppress(OSError):
                os.write(2, f"mpiwse: {text}\n".encode())

        def to_record() -> None:
            if record:
                with suppress(OSError):
                    # A host may be lost before the run has made its folder.
                    os.makedirs(os.path.dirname(record), exist_ok=True)
                    with open(record, "a") as file:
                        print(time.strftime("%F %T"), text, file=file)

        writers = [threading.Thread(target=write, daemon=True) for write in (to_log, to_record)]
        for writer in writers:
            writer.start()
        for writer in writers:
            writer.join(_GRACE_SECONDS / 2)


if __name__ == "__main__":
    given = Orders(*json.load(sys.stdin))
    # It leaves the rank's family, since a script may wait for all its children, or signal them.
    if not os.fork():
        Sentinel(given).run()
    os._exit(0)
