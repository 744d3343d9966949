"""Stand-ins for the `Process` objects of the standard classes' workers.

Programs find those through `multiprocessing.active_children()`, or in a pool's attributes, to watch
or to end them. Here the workers are children of the fork server.
"""

from __future__ import annotations

import contextlib
import math
import multiprocessing.process
import os
import signal
import time
from collections.abc import Callable

from shoal import _core

_POLL_INTERVAL = 0.002


class WorkerHandle:
    daemon = True

    def __init__(self, handles: Handles, number: int) -> None:
        self.name = f"ShoalPoolWorker-{number + 1}"
        self._handles, self._number = handles, number
        self._pid = 0
        self._popen = self  # multiprocessing calls its `poll`.

    @property
    def pid(self) -> int | None:
        """None if the pool ended before this worker was seen."""
        _wait_until(lambda: not self.is_alive() or self._pid != 0, None)
        return self._pid or None

    ident = pid

    @property
    def exitcode(self) -> None:
        if not self.is_alive():
            raise AttributeError("a pool's worker tells how it ended only to the item that it ran")

    def is_alive(self) -> bool:
        now = self._handles.pid_of(self._number)
        self._pid = self._pid or now or 0
        return now == self._pid

    def join(self, timeout: float | None = None) -> None:
        _wait_until(lambda: not self.is_alive(), timeout)

    def terminate(self) -> None:
        self._send(signal.SIGTERM)

    def kill(self) -> None:
        self._send(signal.SIGKILL)

    def poll(self) -> int | None:
        if self.is_alive():
            return None
        self._handles.current()
        return 0

    def _send(self, number: int) -> None:
        if (pid := self.pid) and self.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


class Handles:
    def __init__(self, engine: _core.PoolEngine) -> None:
        self._engine: _core.PoolEngine | None = engine
        self._handles = [WorkerHandle(self, number) for number in range(engine.workers)]
        _children().update(self._handles)

    def pid_of(self, number: int) -> int | None:
        """Zero while a worker is about to start, and None if none will."""
        return engine.pid_of(number) if (engine := self._engine) else None

    def current(self) -> list[WorkerHandle]:
        """A worker that has ended gives way to its replacement."""
        for number, handle in enumerate(self._handles):
            if not handle.is_alive() and self.pid_of(number) is not None:
                self._handles[number] = WorkerHandle(self, number)
                _children().add(self._handles[number])
        return self._handles.copy()

    def end(self) -> None:
        self._engine = None
        _children().difference_update(self._handles)


def _children() -> set[object]:
    return multiprocessing.process._children  # type: ignore[attr-defined,no-any-return]


def _wait_until(is_true: Callable[[], bool], timeout: float | None) -> None:
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while not is_true() and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL)
