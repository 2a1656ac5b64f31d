"""Starts this command again on several ranks, if no launcher has."""

import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from mpiwse.common import stopping
from mpiwse.common.errors import InputError
from mpiwse.common.units import counted
from mpiwse.fabric.launcher import become_launcher, current_launcher
from mpiwse.fabric.world import World


def require_ranks(wanted: int | None, world: World) -> None:
    """That `--ranks` agrees with the launcher, if there are both."""
    if wanted and wanted != world.size and (launcher := current_launcher()):
        raise InputError(
            f"--ranks {wanted}, but {launcher.name} started {counted(world.size, 'rank')}. "
            "Under a launcher, leave --ranks out."
        ).about("--ranks")


def become_ranks(ranks: int, words: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    """Each rank runs `mpiwse WORDS`."""
    # -P keeps a folder named mpiwse in the working directory from being imported in place of this package.
    become_launcher(ranks, [sys.executable, "-P", "-m", "mpiwse", *words], {**variables, **stopping.handover()})
