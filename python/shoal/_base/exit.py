"""What shoal finishes when Python exits, in an order that does not depend on that of imports."""

import atexit
import contextlib
import enum
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from shoal import _core


class Stage(enum.IntEnum):
    DEFERRED_STEPS = enum.auto()
    FUTURES = enum.auto()
    BACKGROUND_CALLS = enum.auto()
    NODES = enum.auto()
    NETWORKS = enum.auto()


class _Child(NamedTuple):
    pid: int
    bootstrap: Any
    """The frame in which `multiprocessing` catches the child's exception, and keeps its status."""


_duties: dict[Stage, Callable[[], None]] = {}
_child: _Child | None = None


def on_exit(stage: Stage, duty: Callable[[], None]) -> None:
    """`duty` may be called more than once."""
    _duties[stage] = duty


def watch() -> None:
    """For a process that has joined a group: makes sure that it learns how it ends."""
    global _child
    _core.watch_exit()
    # A child that `multiprocessing` has forked skips atexit, but runs that module's finalizers.
    util = sys.modules.get("multiprocessing.util")
    if util is None or (_child is not None and _child.pid == os.getpid()):
        return
    if sys.modules["multiprocessing"].parent_process() is not None:
        frame: Any = sys._current_frames()[sys.modules["threading"].main_thread().ident]
        while frame is not None and frame.f_code.co_name != "_bootstrap":
            frame = frame.f_back
        _child = _Child(os.getpid(), frame)
        util.Finalize(None, _finish, exitpriority=0)


def is_unwinding() -> bool:
    """Whether an exception is on its way, other than that of a `sys.exit` that means success."""
    error = sys.exc_info()[1]
    return error.code not in (None, 0) if isinstance(error, SystemExit) else error is not None


def is_dying() -> bool:
    """At exit, whether that is because of an exception or of `sys.exit` with a failure."""
    if _child is not None and _child.bootstrap and _child.bootstrap.f_locals.get("exitcode"):
        return True
    has_failed = getattr(sys, "last_value", None) is not None and not hasattr(sys, "ps1")
    return has_failed or _core.exit_fails() or is_unwinding()


def fail() -> None:
    """At exit, turns a status of 0 into 1."""
    _core.fail_at_exit()
    if _child is not None and _child.pid == os.getpid():  # It skips the C library's handlers too.
        plain_exit = os._exit
        os._exit = lambda status: plain_exit(status or 1)


def _finish() -> None:
    with contextlib.ExitStack() as stack:  # A duty that raises does not stop the rest.
        for stage in sorted(_duties, reverse=True):
            stack.callback(_duties[stage])


atexit.register(_finish)
