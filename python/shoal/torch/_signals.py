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


def uninterrupted(action: Callable[..., None], *args: Any) -> None:
    """Signal handlers run before `action` or after it, or in a wait that has lasted a second."""
    if threading.current_thread() is not threading.main_thread():
        action(*args)
        return
    handled = itertools.compress(_SIGNALS, map(callable, map(_signal.getsignal, _SIGNALS)))
    _core.uninterrupted(list(handled), functools.partial(action, *args))
