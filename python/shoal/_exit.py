"""What shoal finishes when Python exits, in an order that does not depend on that of imports."""

import atexit
import contextlib
import enum
import sys
from collections.abc import Callable


class Stage(enum.IntEnum):
    DEFERRED_STEPS = enum.auto()
    FUTURES = enum.auto()
    BACKGROUND_CALLS = enum.auto()
    NETWORKS = enum.auto()


_duties: dict[Stage, Callable[[], None]] = {}


def on_exit(stage: Stage, duty: Callable[[], None]) -> None:
    """`duty` may be called more than once."""
    _duties[stage] = duty


def also_in_this_child() -> None:
    """A child that `multiprocessing` has forked skips atexit, but runs that module's finalizers."""
    util = sys.modules.get("multiprocessing.util")
    if util is not None and sys.modules["multiprocessing"].parent_process() is not None:
        util.Finalize(None, _finish, exitpriority=0)


def is_dying() -> bool:
    """At exit, whether that is because of an exception."""
    if sys.exc_info()[0] not in (None, SystemExit):
        return True
    return getattr(sys, "last_value", None) is not None and not hasattr(sys, "ps1")


def _finish() -> None:
    with contextlib.ExitStack() as stack:  # A duty that raises does not stop the rest.
        for stage in sorted(_duties, reverse=True):
            stack.callback(_duties[stage])


atexit.register(_finish)
