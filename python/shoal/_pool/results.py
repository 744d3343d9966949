"""What a pool's asynchronous calls return."""

from __future__ import annotations

import concurrent.futures
import multiprocessing.pool
import time
from collections.abc import Callable
from typing import Any, TypeVar

from shoal import _core
from shoal._errors import TimeoutError
from shoal._pool.calls import Call, Failure, MapCall

T = TypeVar("T")
Callback = Callable[[Any], object] | None


class AsyncResult(multiprocessing.pool.AsyncResult[T]):
    """As in multiprocessing.pool."""

    def __init__(self, owner: object, call: Call) -> None:
        self._owner = owner  # A pool that is dropped winds up.
        self._call: Call | None = call
        self._outcome: tuple[bool, Any] = (False, None)
        self._delivered: _core.Latch | None = None

    def _call_back(self, call: Call, callback: Callback, error_callback: Callback) -> None:
        """From now on only the courier collects the results, so it never waits for a caller."""
        self._callbacks = (error_callback, callback)
        self._courier = call.runtime.courier
        self._delivered = _core.Latch()
        self._courier.watch(call, self._deliver)

    def _deliver(self, call: Call) -> None:
        assert self._delivered is not None
        try:
            self._settle(call)
            succeeded, value = self._outcome
            chosen, self._callbacks = self._callbacks[succeeded], (None, None)
            if chosen is not None:
                chosen(value)
        finally:
            self._delivered.set()

    def _settle(self, call: Call) -> None:
        self._outcome = call.outcome()
        self._call = self._owner = None

    def _wait(self, timeout: float | None) -> bool:
        if self._delivered is not None and not self._courier.is_current():
            return self._delivered.wait(timeout)
        if (call := self._call) is not None:
            if not call.wait(timeout):
                return False
            self._settle(call)
        return True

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


class IMapIterator(_core.PoolStream):
    """As in multiprocessing.pool. After an item's error, it goes on with the next item. If it is
    dropped, its items still run."""

    def __init__(self, owner: object, call: MapCall, *, gives_up: bool = False) -> None:
        super().__init__(call.job, call.values, Failure, gives_up)
        self._owner, self._call = owner, call

    def _await_next(self, timeout: float | None) -> BaseException | None:
        if not self._call.wait(timeout, self._has_next):
            raise TimeoutError(f"no result came within {timeout} s.")
        return self._ending()

    def _has_next(self) -> bool:
        return self._call.job.has_next(self._call.values)

    def _ending(self) -> BaseException | None:
        # Another thread may have taken the value that has come.
        if not self._call.collect() or self._has_next():
            return None
        self._owner = None
        return StopIteration() if self._call.fatal is None else self._call.fatal


class ExecutorIterator(IMapIterator):
    """It ends with its first error. The items that are left then, or when a loop over it is left,
    are cancelled."""

    def __init__(self, owner: object, call: MapCall, deadline: float | None) -> None:
        super().__init__(owner, call, gives_up=True)
        self._deadline = deadline

    def close(self) -> None:
        self._cancel()

    def _await_next(self, timeout: float | None) -> BaseException | None:
        left = None if self._deadline is None else self._deadline - time.monotonic()
        if not self._call.wait(left, self._has_next):
            return concurrent.futures.TimeoutError()
        return self._ending()
