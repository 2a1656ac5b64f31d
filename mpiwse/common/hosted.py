"""What passes between `mpiwse exec` and the devices of its script, so that neither imports the other."""

import atexit
import ctypes
import os
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NoReturn

from mpiwse.common.errors import Error, InputError
from mpiwse.runtime.options import current_options, device_options

# Whether `mpiwse exec` runs the script, and not a plain python.
is_hosted = False
# For `--report`: by section, the result of each run that has ended.
is_reporting = False
results: dict[str, list[dict[str, Any]]] = {"command_runs": [], "stencil_runs": []}
# The options that some device has taken up.
honoured: set[str] = set()
# That of the first failure which was not raised in the script.
status = 0
_checks: list[Callable[[], object]] = []

CSL_OPTIONS = ("--machine", "--queues", "--max-cycles", "--seed", "--profile", "--checkpoint", "--report")
DEVITO_OPTIONS = ("--machine", "--emit", "--report")
COMMAND_OPTIONS = ("--machine", "--report")
STENCIL_OPTIONS = ("--report",)


def require_honoured(device: str, honours: Collection[str], options: Collection[str]) -> None:
    if refused := [option for option in options if option not in honours]:
        raise InputError(f"{device} cannot honour {' or '.join(refused)}. It takes only {', '.join(honours)}.")


def admit(device: str, honours: Collection[str]) -> None:
    """Before a device is opened. Ends the script if it was given an option that the device does not honour."""
    options = device_options(current_options())
    try:
        require_honoured(device, honours, options)
    except InputError as error:
        refuse(error)
    honoured.update(options)


def refuse(error: Error) -> NoReturn:
    """With no exception, which the script might catch, and then end as if all were well."""
    fail_option(error)
    os._exit(error.status)


def fail(error: Error) -> None:
    """Reports a failure that cannot be raised in the script, which goes on but will not end with status 0."""
    set_status(error.status)
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    print(f"mpiwse: error: {error}", file=sys.stderr, flush=True)


def fail_option(error: Error) -> None:
    """For an option that was not honoured. An enclosing `mpiwse sdk` fails too, even if its shell goes on."""
    if path := current_options().status_file:
        # As a length, which needs no room on the disk.
        with suppress(OSError):
            os.truncate(path, error.status)
    fail(error)


def set_status(failed: int) -> None:
    global status
    if not status and not is_hosted:
        exit_with(failed)
    status = status or failed


def exit_with(failed: int) -> None:
    """Also from an `atexit` handler, when Python has chosen its status. Unlike `os._exit`, it lets Python clean up."""
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(failed), None)


def check_at_end(check: Callable[[], object]) -> None:
    """If the script ends well, `check` runs and may raise."""
    if not _checks and not is_hosted:
        atexit.register(_run_checks_of_plain_python, os.getpid())
    if check not in _checks:
        _checks.append(check)


def run_checks() -> None:
    for check in _checks:
        try:
            check()
        except Error as error:
            fail(error)


def _run_checks_of_plain_python(pid: int) -> None:
    # Python keeps an exception that nothing caught.
    if os.getpid() == pid and not hasattr(sys, "last_value"):
        run_checks()
