"""One job's claim on a folder, with no file locks, which many cluster file systems lack or only pretend to have.

The claim is a file that its owner touches every second. It is taken over when its process is known to be
dead, or it has lain still for a while. An owner that was only slow learns of that before it changes anything.
"""

import json
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from mpiwse.common.errors import InputError

CLAIM = ".mpiwse-claim"
_BEAT_SECONDS = 0.5
_STILL_SECONDS = 10.0
# A job that is being killed may yet beat once.
_BEATS_THAT_SHOW_LIFE = 2


class Claim:
    def __init__(self, folder: Path, name: str = CLAIM) -> None:
        self._path = folder / name
        me = {"host": socket.gethostname(), "system": _system(), "pid": os.getpid(), "token": secrets.token_hex(8)}
        self._text = json.dumps(me | {"job": os.environ.get("SLURM_JOB_ID") or os.environ.get("PBS_JOBID")})
        self._released = threading.Event()
        self._descriptor = self._create()
        try:
            os.write(self._descriptor, self._text.encode())
            os.fsync(self._descriptor)
        except OSError:
            os.close(self._descriptor)
            self._path.unlink()
            raise
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()

    def _create(self) -> int:
        while True:
            try:
                return os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            except FileExistsError:
                with suppress(FileNotFoundError):
                    # A link is what `cp -s` makes of the claim of another folder.
                    if not self._path.is_symlink():
                        self._outwait_owner()
                    self._path.unlink()

    def _outwait_owner(self) -> None:
        seen, beats, since = self._look(), 0, time.monotonic()
        while not _is_dead(_owner(seen[0])) and time.monotonic() - since < _STILL_SECONDS:
            time.sleep(_BEAT_SECONDS / 5)
            if (now := self._look()) != seen:
                seen, beats, since = now, beats + 1, time.monotonic()
            if beats >= _BEATS_THAT_SHOW_LIFE:
                raise InputError(
                    f"--checkpoint {self._path.parent}: another job is using this folder ({_describe(seen[0])}). "
                    "Wait for it to end, or give this run a folder of its own."
                )

    def _look(self) -> tuple[str, int]:
        # Opening the file makes NFS fetch its times afresh.
        with self._path.open(errors="replace") as file:
            return file.read(4096), os.fstat(file.fileno()).st_mtime_ns

    def _beat(self) -> None:
        while not self._released.wait(_BEAT_SECONDS):
            with suppress(OSError):
                os.utime(self._descriptor)

    def _is_ours(self) -> bool:
        with suppress(FileNotFoundError):
            return self._look()[0] == self._text
        return False

    def confirm(self) -> None:
        if not self._is_ours():
            raise InputError(
                f"--checkpoint {self._path.parent}: this job no longer has the folder, so it stops. "
                "Another job has taken it over, or its claim was deleted."
            )

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        os.close(self._descriptor)
        with suppress(OSError):
            if self._is_ours():
                self._path.unlink()


def _system() -> str:
    """What must be the same for a process id to mean the same process."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    return socket.gethostname()


def _owner(text: str) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(text))
    return {}


def _is_dead(owner: dict[str, Any]) -> bool:
    if owner.get("system") != _system() or not isinstance(owner.get("pid"), int):
        return False
    try:
        return bool(psutil.Process(owner["pid"]).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        # /proc may hide the processes of other users, but a signal still finds them.
        return not psutil.pid_exists(owner["pid"])
    except (psutil.Error, ValueError):
        return False


def _describe(text: str) -> str:
    owner = _owner(text)
    job = f", job {owner['job']}" if owner.get("job") else ""
    return f"process {owner.get('pid')} on {owner.get('host')}{job}"
