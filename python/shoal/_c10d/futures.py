"""Completes futures, on threads that start on first need.

The core's progress thread must not do it: a future's callbacks run on the completing thread, and
may wait for further collectives.
"""

from __future__ import annotations

import contextlib
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

from shoal._base import exit as _exit
from shoal._base.background import HasWork, start_thread

_MOST_THREADS = 2  # As on Gloo.
# How long callbacks may hold up the next future's. Overtaking could reorder their calls.
_PATIENCE, _PATIENCE_WITH_CALLS = 1.0, 60.0


class Completer:
    """One group's. Callbacks run in order, unless one seems to wait for a later future."""

    def __init__(self, leave_group: Callable[[], None]) -> None:
        self._leave_group = leave_group
        self._queue: queue.SimpleQueue[tuple[Any, Any] | None] = queue.SimpleQueue()
        self._unfinished: set[int] = set()
        self._in_order: list[threading.Thread] = []
        self._apart: dict[threading.Thread, bool] = {}  # Whether it waits for a message.
        self._patience = _PATIENCE
        self._lock, self._taking, self._turn = (threading.Lock() for _ in range(3))
        self.thread_ids: set[int] = set()
        self.callbacks_make_calls = False

    def complete(self, work: Any, future: Any, *, is_message: bool) -> None:
        """Sets the result of `future` to None, once `work` has succeeded or failed."""
        with self._lock:
            _active.add(self)
            # A message may finish in any order, and a callback's call cannot queue behind it.
            if is_message or threading.get_ident() in self.thread_ids:
                self._apart = {
                    each: is_so for each, is_so in self._apart.items() if each.is_alive()
                }
                thread = self._start(lambda: _complete(work, future), lambda: True)
                self._apart[thread] = is_message
                return
            if len(self._in_order) < min(len(self._unfinished) + 1, _MOST_THREADS):
                self._in_order.append(self._start(self._run, lambda: bool(self._unfinished)))
            self._unfinished.add(id(future))
            self._queue.put((work, future))

    def _start(self, body: Callable[[], object], has_work: HasWork) -> threading.Thread:
        def run() -> None:
            self.thread_ids.add(threading.get_ident())
            try:
                body()
            finally:
                self.thread_ids.discard(threading.get_ident())

        return start_thread("shoal-futures", run, has_work)

    def _run(self) -> None:
        entries = self._queue
        while self._complete_next(entries):
            pass
        entries.put(None)  # For the other thread.

    def _complete_next(self, entries: queue.SimpleQueue[tuple[Any, Any] | None]) -> bool:
        with self._taking:
            if (entry := entries.get()) is None:
                return False
            work, future = entry
            _wait(work)
            has_turn = self._turn.acquire(timeout=self._patience) or (
                self.callbacks_make_calls and self._turn.acquire(timeout=_PATIENCE_WITH_CALLS)
            )
        if not has_turn:
            self._patience = 0  # The program is likely to do the same again.
        try:
            future.set_result(None)
        finally:
            self._unfinished.discard(id(future))
            if has_turn:
                self._turn.release()
        return True

    def close(self, *, abandon: bool) -> None:
        """Ends the threads. Unfinished collectives are waited for, unless `abandon`."""
        if abandon:
            self._leave_group()
        self._queue.put(None)
        _join(self._in_order)
        with self._lock:
            self._queue, self._in_order = queue.SimpleQueue(), []
        while apart := {
            each: is_message
            for each, is_message in self._apart.copy().items()
            if each.is_alive() and each is not threading.current_thread()
        }:
            if all(apart.values()):
                self._leave_group()
            _join([each for each in apart if not apart[each]] or list(apart))
        _active.discard(self)


def _wait(work: Any) -> None:
    with contextlib.suppress(Exception):
        work.wait()


def _complete(work: Any, future: Any) -> None:
    _wait(work)
    future.set_result(None)


def _join(threads: list[threading.Thread]) -> None:
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join()


def _close_all() -> None:
    """A thread that is inside PyTorch while Python shuts down aborts the process."""
    for completer in _active.copy():
        completer.close(abandon=_exit.is_dying())


_active: set[Completer] = set()
_exit.on_exit(_exit.Stage.FUTURES, _close_all)
os.register_at_fork(after_in_child=_active.clear)
