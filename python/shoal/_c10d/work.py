"""Work objects and futures, as torch.distributed expects them."""

from __future__ import annotations

import contextlib
import datetime
import functools
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import _disable_current_modes as _no_modes

from shoal import _core
from shoal._c10d.futures import Completer
from shoal._c10d.uncompiled import hide_from_compiler
from shoal._errors import Error, TimeoutError

Finish = Callable[[], object]


def _ends_soon(work: C10dWork) -> bool:
    """Waits about as long as handing the future to a thread and back would take."""
    end = time.perf_counter() + (0 if work._is_message else 300e-6)
    while not work.is_completed():
        if time.perf_counter() >= end:
            return False
        os.sched_yield()
    return True


# DDP reads a future's result with this function, and turns Ctrl-C in there into a RuntimeError.
torch._jit_internal._extract_tensors = functools.partial(
    _core.extract_tensors, torch.Tensor, torch._jit_internal._extract_tensors
)


class _LastSteps:
    """A step that raises is taken again by the next caller, who thus gets the error too."""

    def __init__(self, steps: Sequence[Finish]) -> None:
        self._steps = list(steps)
        self._lock = threading.RLock()
        self._is_inference = torch.is_inference_mode_enabled()

    def take(self) -> None:
        with self._lock, _no_modes(), torch.inference_mode(self._is_inference), torch.no_grad():
            while self._steps:
                self._steps[0]()
                del self._steps[0]


class C10dWork(dist.Work):  # type: ignore[misc]
    """Stands for `calls`, or for a finished call if there are none.

    `finishes` then make the result, on the first thread that learns that the calls are done.
    """

    def __init__(
        self,
        calls: Sequence[_core.PendingCall],
        result: Any,
        completer: Completer,
        finishes: Sequence[Finish] = (),
        is_message: bool = False,
    ) -> None:
        super().__init__()
        self._calls = calls
        self._result = result
        self._completer = completer
        self._is_message = is_message
        self._last_steps = _LastSteps(finishes) if finishes else None

    def is_completed(self) -> bool:
        if not all(call.done() for call in self._calls):
            return False
        if self._last_steps and not any(call.failed() for call in self._calls):
            with contextlib.suppress(RuntimeError):
                self._last_steps.take()
        return True

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        """A `timeout` that passes leaves the call running, and the group usable."""
        if timeout and timeout.total_seconds() > 0:
            self._wait_at_most(timeout.total_seconds())
        try:
            for call in self._calls:
                call.wait()
        except RuntimeError:
            self._mark_as_awaited()
            raise
        if self._last_steps:
            self._last_steps.take()
        return True

    def _mark_as_awaited(self) -> None:
        for call in self._calls:
            call.mark_as_awaited()

    def _wait_at_most(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        if not all(call.wait_for(end - time.monotonic()) for call in self._calls):
            self._mark_as_awaited()
            raise TimeoutError(f"wait: the call has not finished after {seconds:g} s.")

    def exception(self) -> Error | None:
        try:
            if self.is_completed():
                self.wait()
        except Error as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> Any:
        self.wait()
        return self._result

    def get_future(self) -> Any:
        finished: Any = torch.futures.Future()
        # A callback on this thread would turn Ctrl-C into a RuntimeError.
        if _ends_soon(self) and self.is_success():
            finished.set_result(self._result)
            return finished
        # Setting an exception crashes DDP. The future that callers hold is derived, and raises it.
        future = finished.then(lambda _: self.result())
        self._completer.complete(self, finished, is_message=self._is_message)
        return future

    def _source_rank(self) -> int:
        return int(self._calls[0].wait())

    source_rank = _source_rank


class DispatchedWork(dist.Work):  # type: ignore[misc]
    """Completes the `outer` work from PyTorch's dispatcher, which knows only waits and futures."""

    def __init__(self, outer: Any, inner: C10dWork) -> None:
        super().__init__()
        self._outer = outer
        self.is_completed, self.is_success = inner.is_completed, inner.is_success
        self.exception, self.result = inner.exception, inner.result
        self.source_rank = self._source_rank = inner._source_rank

    def wait(self, timeout: datetime.timedelta = datetime.timedelta(0)) -> bool:
        return bool(self._outer.wait(timeout))

    def get_future(self) -> Any:
        return self._outer.get_future()


hide_from_compiler(C10dWork, DispatchedWork)
