"""What the host scripts of one `mpiwse sdk --checkpoint` share. It lies in the folder, which every node can see."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from mpiwse.common.errors import InputError
from mpiwse.store.claim import Claim
from mpiwse.store.folder import checkpoints_in, earlier_work_in, refusal_to_restart, require_usable
from mpiwse.store.hdf5 import reason

_PREFIX = ".mpiwse-command-"


def later_scripts(folder: Path) -> list[Path]:
    """The folders of those after the first that have saved."""
    saved = [each for each in folder.glob("script-[1-9]*") if each.is_dir() and checkpoints_in(each)]
    return sorted(saved, key=lambda each: (len(each.name), each.name))


class CommandNotes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # The first asks the scripts to save and stop, and the second says that one has.
        self.request, self.stopped = folder / f"{_PREFIX}request", folder / f"{_PREFIX}stopped"

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"--checkpoint {self._folder}: cannot be used: {reason(error)}.") from None

    @contextmanager
    def kept(self, resume: bool) -> Iterator[None]:
        """For the length of the command. Each script has a claim of its own besides."""
        with self._explaining():
            require_usable(self._folder)
            self._folder.mkdir(parents=True, exist_ok=True)
            claim = Claim(self._folder, f"{_PREFIX}claim")
        try:
            with self._explaining():
                if not resume and (sign := earlier_work_in(self._folder)):
                    raise refusal_to_restart(self._folder, sign)
            self._clear()
            yield
        finally:
            self._clear()
            claim.release()

    def _clear(self) -> None:
        for path in (self.request, self.stopped, *self._folder.glob(f"{_PREFIX}script-*")):
            with suppress(OSError):
                path.unlink()

    def next_folder(self) -> Path:
        """For the checkpoints of the next script that loads a program."""
        with self._explaining():
            self._folder.mkdir(parents=True, exist_ok=True)
            for number in count(1):
                with suppress(FileExistsError):
                    (self._folder / f"{_PREFIX}script-{number}").touch(exist_ok=False)
                    break
        return self._folder if number == 1 else self._folder / f"script-{number}"
