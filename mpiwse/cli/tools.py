"""Starts the commands of the CSL toolchain. The programs in csl/sdk/bin run this module."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from mpiwse.cli import limit_threads
from mpiwse.cli.failing import report, report_without_mpi
from mpiwse.cli.flags import HelpShown
from mpiwse.common.errors import Error

# Each imports only what it needs: a small program takes less time to run than the libraries take to load.
_TOOLS = {
    "sdk": ("host", "sdk"),
    "exec": ("host", "execute"),
    "cs_python": ("host", "cs_python"),
    "cslc": ("cslc", "cslc"),
    "sdk_debug_shell": ("cslc", "sdk_debug_shell"),
}


def run_tool(name: str, words: Sequence[str]) -> int:
    module, function = _TOOLS[name]
    try:
        return int(getattr(import_module(f"mpiwse.cli.{module}"), function)(words))
    except HelpShown:
        return 0
    except Error as error:
        if module == "cslc":
            report(error)
            return error.status
        return _report_on_first_rank(error) if error.on_all_ranks else report_without_mpi(error)
    except KeyboardInterrupt:
        print("mpiwse: interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _report_on_first_rank(error: Error) -> int:
    from mpiwse.fabric.world import current_world

    if current_world().rank == 0:
        report(error)
    current_world().barrier()
    return error.status


if __name__ == "__main__":
    limit_threads()
    raise SystemExit(run_tool(sys.argv[1], sys.argv[2:]))
