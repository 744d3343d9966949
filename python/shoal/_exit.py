"""What shoal finishes when Python exits, in an order that does not depend on that of imports."""

import atexit
import contextlib
import enum
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class Stage(enum.IntEnum):
    DEFERRED_STEPS = enum.auto()
    FUTURES = enum.auto()
    BACKGROUND_CALLS = enum.auto()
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


def also_in_this_child() -> None:
    """A child that `multiprocessing` has forked skips atexit, but runs that module's finalizers."""
    global _child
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
    """Whether an exception is on its way, other than that of `sys.exit`."""
    return sys.exc_info()[0] not in (None, SystemExit)


def is_dying() -> bool:
    """At exit, whether that is because of an exception."""
    if _child is not None and _child.bootstrap and _child.bootstrap.f_locals.get("exitcode"):
        return True
    has_failed = getattr(sys, "last_value", None) is not None and not hasattr(sys, "ps1")
    return has_failed or is_unwinding()


def _finish() -> None:
    with contextlib.ExitStack() as stack:  # A duty that raises does not stop the rest.
        for stage in sorted(_duties, reverse=True):
            stack.callback(_duties[stage])


atexit.register(_finish)
