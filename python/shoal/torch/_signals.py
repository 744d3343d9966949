"""Keeps Ctrl-C out of work that must not be left half done."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would take 30 times as long.
import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

from shoal import _core

_SIGNALS = sorted(_signal.valid_signals())


def uninterrupted(action: Callable[..., None], *args: Any, only_for_ctrl_c: bool = False) -> None:
    """Signal handlers run before `action` or after it, or in a wait that has lasted a second.

    With `only_for_ctrl_c`, no handler of the program's own runs in such a wait.
    """
    if threading.current_thread() is not threading.main_thread():
        action(*args)
        return
    handled = list(itertools.compress(_SIGNALS, map(callable, map(_signal.getsignal, _SIGNALS))))
    urgent = handled
    if only_for_ctrl_c:
        urgent = [
            each for each in handled if _signal.getsignal(each) is _signal.default_int_handler
        ]
    _core.uninterrupted(handled, urgent, functools.partial(action, *args))
