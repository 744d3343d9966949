"""What signals do in a pool's workers."""

from __future__ import annotations

import signal
from collections.abc import Iterable

_FATAL = {
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGILL,
    signal.SIGSEGV,
    signal.SIGSYS,
    signal.SIGTRAP,
}
# A child inherits no timer, so these come only from one that a task has set. Programs install
# handlers for them at module level, for their tasks' timeouts.
TIMERS = {signal.SIGALRM, signal.SIGPROF, signal.SIGVTALRM, signal.SIGXCPU}


def block_all() -> set[int]:
    """In this thread. Returns those that were blocked before."""
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()))


def block_only(numbers: Iterable[int]) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, numbers)


def drop_parents_handlers() -> None:
    """For a forked child, while its signals are blocked."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals() - TIMERS:
        handler = signal.getsignal(number)
        if number in (signal.SIGTERM, signal.SIGCHLD) or (number in _FATAL and callable(handler)):
            signal.signal(number, signal.SIG_DFL)
        elif number == signal.SIGINT and handler is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
        elif callable(handler):
            disregard(number)


def drop_libraries_handlers() -> None:
    """MPI libraries take some signals for their diagnostics. Python still knows what those were."""
    for number in (*_FATAL, signal.SIGHUP):
        if (handler := signal.getsignal(number)) is not None:
            signal.signal(number, handler)


def disregard(number: int) -> None:
    """Unlike SIG_IGN, this does not pass on to the programs that a task runs."""
    signal.signal(number, _do_nothing)
    signal.siginterrupt(number, False)


def _do_nothing(*_: object) -> None:
    pass
