"""Sees to it that something is done before this process ends, even if a script ends it abruptly."""

import atexit
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

_NOT_FATAL = {0, signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH}
_ONLY_STOPPING = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}


def before_exit(normally: Callable[[], None], abruptly: Callable[[int], int], die_by_signal: bool) -> None:
    """`abruptly` may change the exit status. Unless `die_by_signal`, a signal to itself gives 128 plus its number.

    The calls are wrapped, and no handlers set: a handler would keep a signal from outside waiting on compiled code.
    """
    pid, real_exit, real_kill, real_raise = os.getpid(), os._exit, os.kill, signal.raise_signal

    def exit_now(status: int) -> NoReturn:
        try:
            if os.getpid() == pid:
                status = abruptly(status % 256)
        finally:
            real_exit(status)

    def end_if_fatal(number: int) -> None:
        if os.getpid() != pid or not _is_fatal(number):
            return
        # Python would lose this, and with it often the only word on what went wrong.
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        if not die_by_signal:
            exit_now(128 + number)
        abruptly(128 + number)

    def kill(target: int, number: int, /) -> None:
        if target == pid:
            end_if_fatal(number)
        real_kill(target, number)

    def raise_signal(number: int, /) -> None:
        end_if_fatal(number)
        real_raise(number)

    def at_exit() -> None:
        if os.getpid() == pid:
            normally()

    # Registered first, so it follows the script's own handlers, which may still call the device.
    atexit.register(at_exit)
    vars(os).update(_exit=exit_now, kill=kill)
    vars(signal).update(raise_signal=raise_signal)


def _is_fatal(number: int) -> bool:
    if number in _NOT_FATAL | _ONLY_STOPPING or number not in signal.valid_signals():
        return False
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    return signal.getsignal(number) in (signal.SIG_DFL, None) and number not in blocked
