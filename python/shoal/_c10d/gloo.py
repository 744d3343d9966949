"""Connects the nodes over Gloo, and parts them again. The core moves the packets by itself."""

from __future__ import annotations

import contextlib
import datetime
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch.distributed as dist

from shoal import _core
from shoal._base import exit as _exit
from shoal._base.background import adopt_threads, never, start_thread

_TIMEOUT_AFTER_FAILURE = 5.0


@contextlib.contextmanager
def _new_threads_never_preempt() -> Iterator[None]:
    """Gloo's thread spins while another holds a connection's lock, so it must not take that CPU.

    Threads inherit the policy of the one that starts them. One that the user chose stays.
    """
    is_changed = False
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            is_changed = True
    try:
        yield
    finally:
        if is_changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _native_threads() -> set[int]:
    """The ids of those that Python has not started."""
    every = {int(each) for each in os.listdir("/proc/self/task")}
    return every.difference(each.native_id for each in threading.enumerate())


class _LentStore(dist.Store):  # type: ignore[misc]
    """Gloo keeps its store. A server that outlived its group would answer the next one's ranks."""

    def __init__(self, store: Any) -> None:
        super().__init__()
        self.store = store

    def set(self, key: str, value: bytes) -> None:
        self.store.set(key, value)

    def get(self, key: str) -> Any:
        return self.store.get(key)

    def wait(self, *arguments: Any) -> None:
        self.store.wait(*arguments)


class Connections:
    """They last until the bridge has no groups left, or until exit."""

    def __init__(
        self, store: Any, rank: int, labels: Sequence[int], key: str, timeout: float
    ) -> None:
        self._timeout = timeout
        self._store = _LentStore(store)
        limit = datetime.timedelta(seconds=timeout)
        earlier = _native_threads()
        with _new_threads_never_preempt():
            self._gloo = dist.ProcessGroupGloo(self._store, rank, len(labels), limit)
        threads = _native_threads() - earlier
        self.bridge = _core.GlooBridge(self._gloo, rank, labels, key)
        self._disown_threads = adopt_threads(threads)
        del self._store.store
        self._is_ending = threading.Event()
        self._is_dying = False
        _running.add(self)
        _exit.watch()
        self._closer = start_thread("shoal-gloo", self._close_when_done, never)

    def _close_when_done(self) -> None:
        while not (self._is_ending.wait(0.25) or self.bridge.is_abandoned()):
            pass
        # Closing a connection discards what is still on its way.
        has_failed = self._is_dying or self.bridge.has_seen_failure()
        self.bridge.close(_TIMEOUT_AFTER_FAILURE if has_failed else self._timeout)
        self._disown_threads()
        _running.discard(self)


def _close_all() -> None:
    running = _running.copy()
    for each in running:
        each._is_dying = _exit.is_dying()
        each._is_ending.set()
    for each in running:
        each._closer.join()


_running: set[Connections] = set()
_exit.on_exit(_exit.Stage.NETWORKS, _close_all)
os.register_at_fork(after_in_child=_running.clear)
