"""The joblib backend's workers, which last from one call to the next.

A call has its workers to itself. It can thus end them without harm to another, and its callbacks,
which read its input, may wait for another call's results.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import functools
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from shoal import _core
from shoal._base.background import never, start_thread
from shoal._pool.executor import ProcessPoolExecutor
from shoal._pool.joblib import batch as joblib_batch
from shoal._pool.joblib.large_arrays import LargeArrays
from shoal._pool.joblib.pickling import JoblibPickler
from shoal._pool.runtime import Options

Future = concurrent.futures.Future[joblib_batch.Outcome]

_SHORTEST_SLEEP = 0.05


@dataclasses.dataclass(frozen=True, kw_only=True)
class Needs:
    """What a call asks of its workers."""

    options: Options
    idle_timeout: float
    thread_settings: tuple[object, ...]
    """All else that decides their thread limits."""

    def is_like(self, other: Needs) -> bool:
        try:
            return self == other
        except Exception:  # Arrays among the initializer's arguments, say.
            return False


class _Workers(ProcessPoolExecutor):
    def __init__(self, needs: Needs) -> None:
        self.needs = needs
        self.is_leaking = False
        self._first_paths: joblib_batch.Paths | None = joblib_batch.Paths.now()
        self._idle_since = time.monotonic()
        self._has_ended = threading.Event()
        self._large_arrays = LargeArrays(self._store)
        pickler = functools.partial(JoblibPickler, self._large_arrays)
        self._start(dataclasses.replace(needs.options, pickler=pickler))
        start_thread("shoal-pool", self._end_when_idle_for_long, never)

    def run(self, batch: Callable[[], Any], paths: joblib_batch.Paths) -> Future:
        if paths != self._first_paths:
            self._first_paths = None
        news = None if self._first_paths else paths
        return self.submit(joblib_batch.run, news, joblib_batch.depth(), batch)

    def make_idle(self) -> None:
        self._large_arrays.forget()
        self._idle_since = time.monotonic()
        _idle.append(self)

    def take_if_idle(self) -> bool:
        """Needs no lock, which a fork or a generator's finalizer might find taken."""
        try:
            _idle.remove(self)
        except ValueError:
            return False
        return True

    def end(self, *, wait: bool = True) -> None:
        self._has_ended.set()
        self.shutdown(wait)
        self._large_arrays.forget()

    def kill(self) -> None:
        self._has_ended.set()
        self.terminate_workers()
        self._large_arrays.forget()

    def _store(self, memory: memoryview) -> _core.StoredBuffer:
        engine = self._runtime.engine if self._runtime else None
        if engine is None:
            raise concurrent.futures.CancelledError
        return engine.store(memory)

    def _end_when_idle_for_long(self) -> None:
        left = timeout = min(self.needs.idle_timeout, threading.TIMEOUT_MAX)
        while not self._has_ended.wait(max(left, _SHORTEST_SLEEP)):
            left = timeout - (time.monotonic() - self._idle_since if self in _idle else 0)
            if left <= 0 and self.take_if_idle():
                self.end()


class Lease:
    """Takes workers for a call's first batch, and keeps them until `release` or `abort`."""

    def __init__(self, needs: Needs) -> None:
        self.needs = needs
        self._pid = os.getpid()
        self._taken: list[_Workers] = []  # All but the last are finishing what they were given.
        self._unfinished: set[Future] = set()
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_aborted = False

    def submit(self, batch: Callable[[], Any], callback: Callable[[Future], object]) -> Future:
        """Errors go into the future. joblib would not see one that is raised in a callback."""
        workers = None
        try:
            future = self._run(batch) if self._taken else self._run_first(batch)
            workers = self._taken[-1]
        except Exception as error:
            future = Future()
            future.set_exception(error)
        self._unfinished.add(future)
        future.add_done_callback(lambda done: self._deliver(done, workers, callback))
        return future

    def wait(self, is_enough: Callable[[], bool], timeout: float | None) -> None:
        """Until `is_enough`, or until all batches and their callbacks have run."""
        deadline = None if timeout is None else time.monotonic() + timeout
        with contextlib.suppress(queue.Empty):
            while self._unfinished and not is_enough():
                self._news.get(timeout=deadline and max(deadline - time.monotonic(), 0))

    def release(self) -> None:
        while workers := self._pop():
            workers.end() if workers.is_leaking else workers.make_idle()
        self._news = queue.SimpleQueue()

    def abort(self) -> None:
        """The next call gets new workers, which see any module that has been corrected since."""
        self._is_aborted = True
        while workers := self._pop():
            workers.kill()

    def _pop(self) -> _Workers | None:
        return self._taken.pop() if self._taken and self._pid == os.getpid() else None

    def _run_first(self, batch: Callable[[], Any]) -> Future:
        if self._is_aborted:
            raise concurrent.futures.CancelledError
        self._pid = os.getpid()
        self._paths = joblib_batch.Paths.now()
        while workers := _take_idle(self.needs):
            self._taken.append(workers)
            with contextlib.suppress(RuntimeError):  # Python is exiting, and has shut them down.
                return workers.run(batch, self._paths)
            self._taken.pop().end()
        self._taken.append(_Workers(self.needs))
        return self._run(batch)

    def _run(self, batch: Callable[[], Any]) -> Future:
        if self._taken[-1].is_leaking and not self._is_aborted:
            self._taken[-1].end(wait=False)
            self._taken.append(_Workers(self.needs))
        return self._taken[-1].run(batch, self._paths)

    def _deliver(
        self, future: Future, workers: _Workers | None, callback: Callable[[Future], object]
    ) -> None:
        try:
            if workers and not future.cancelled() and future.exception() is None:
                workers.is_leaking |= future.result().is_leaking
            callback(future)
        finally:
            self._unfinished.discard(future)
            self._news.put(None)


def _take_idle(needs: Needs) -> _Workers | None:
    """If none fit, the others end, so that they do not pile up."""
    for workers in reversed(_idle.copy()):
        if workers.needs.is_like(needs) and workers.take_if_idle():
            return workers
    for workers in _idle.copy():
        if not workers.needs.is_like(needs) and workers.take_if_idle():
            workers.end()
    return None


_idle: list[_Workers] = []
os.register_at_fork(after_in_child=_idle.clear)
