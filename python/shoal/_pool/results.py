"""What a pool's asynchronous calls return."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from shoal._errors import TimeoutError, WorkerError
from shoal._pool.calls import Call
from shoal._pool.runtime import PoolRuntime

T = TypeVar("T")
Callback = Callable[[Any], object] | None


class AsyncResult(Generic[T]):
    """As in multiprocessing.pool."""

    def __init__(self, owner: object, call: Call, is_single: bool, return_exceptions: bool) -> None:
        self._owner = owner  # A pool that is dropped winds up.
        self._call: Call | None = call
        self._is_single, self._return_exceptions = is_single, return_exceptions
        self._outcome: tuple[bool, Any] = (False, None)
        self._called_back: tuple[PoolRuntime, threading.Event] | None = None

    def _call_back(
        self, runtime: PoolRuntime, callback: Callback, error_callback: Callback
    ) -> None:
        called = threading.Event()

        def deliver() -> None:
            try:
                self._wait_for_outcome(None)
                succeeded, value = self._outcome
                if (chosen := callback if succeeded else error_callback) is not None:
                    chosen(value)
            finally:
                called.set()

        assert self._call is not None
        self._called_back = (runtime, called)
        runtime.when_over(self._call.job, deliver)

    def _wait_for_outcome(self, timeout: float | None) -> bool:
        if (call := self._call) is not None:
            if not call.wait(timeout):
                return False
            succeeded, value = call.outcome(return_exceptions=self._return_exceptions)
            self._outcome = (succeeded, value[0] if succeeded and self._is_single else value)
            self._call = self._owner = None
        return True

    def _wait(self, timeout: float | None) -> bool:
        if self._called_back is None:
            return self._wait_for_outcome(timeout)
        runtime, called = self._called_back
        start = time.monotonic()
        if not self._wait_for_outcome(timeout):
            return False
        left = None if timeout is None else timeout - (time.monotonic() - start)
        return runtime.is_in_callback() or called.wait(left)

    def wait(self, timeout: float | None = None) -> None:
        self._wait(timeout)

    def ready(self) -> bool:
        return self._wait(0)

    def successful(self) -> bool:
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return self._outcome[0]

    def get(self, timeout: float | None = None) -> T:
        if not self._wait(timeout):
            raise TimeoutError(f"the result was not ready after {timeout} s.")
        succeeded, value = self._outcome
        if not succeeded:
            raise value
        return value  # type: ignore[no-any-return]


class IMapIterator(Generic[T]):
    """As in multiprocessing.pool. After an item's error, it goes on with the next item."""

    def __init__(self, owner: object, call: Call, return_exceptions: bool) -> None:
        self._owner = owner
        self._call: Call | None = call
        self._return_exceptions = return_exceptions
        self._lock = threading.Lock()
        self._used = 0

    def __iter__(self) -> IMapIterator[T]:
        return self

    def next(self, timeout: float | None = None) -> T:
        if not self._lock.acquire(True, -1 if timeout is None else max(timeout, 0)):
            raise TimeoutError(f"no result came within {timeout} s.")
        try:
            return self._next(timeout)  # type: ignore[no-any-return]
        finally:
            self._lock.release()

    __next__ = next

    def _next(self, timeout: float | None) -> Any:
        call, place = self._call, self._used
        if call is None:
            raise StopIteration
        if place not in call.values:
            self._wait_for(call, place, timeout)
        self._used += 1
        call.job.mark_used(self._used)
        if place in call.values:
            return call.values.pop(place)
        failure = call.failures.pop(place)
        if self._return_exceptions:
            return failure.error
        if isinstance(failure.error, StopIteration):  # It would end the caller's loop unnoticed.
            message = f"item {failure.index} failed: it raised StopIteration"
            raise WorkerError(message, failure.index) from failure.error
        raise failure.error

    def _wait_for(self, call: Call, place: int, timeout: float | None) -> None:
        def has_come() -> bool:
            return place in call.values or place in call.failures

        if not has_come() and not call.wait(timeout, has_come):
            raise TimeoutError(f"no result came within {timeout} s.")
        if not has_come():
            self._call = self._owner = None
            raise call.fatal or StopIteration
