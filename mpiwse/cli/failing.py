"""Prints a failure once, however many ranks have it."""

import sys
import time

from mpiwse.common.errors import Error

# Ranks that cannot talk wait this long before they exit, or the launcher would kill the one that explains why.
_TIME_TO_EXPLAIN_SECONDS = 3


def report(error: Error) -> None:
    sys.stdout.flush()
    print(f"mpiwse: error: {error}", file=sys.stderr, flush=True)


def report_without_mpi(error: Error) -> int:
    """For ranks that have not met. Gives the exit status."""
    from mpiwse.fabric.launcher import current_launcher

    launcher = current_launcher()
    # Where the launcher gives no rank count, rank 0 cannot know that there are others, and may have no error.
    if launcher and launcher.rank > (0 if launcher.size else 1):
        time.sleep(_TIME_TO_EXPLAIN_SECONDS)
    else:
        report(error)
    return error.status
