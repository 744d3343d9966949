"""concurrent.futures.ProcessPoolExecutor's interface."""

from __future__ import annotations

import concurrent.futures
import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from multiprocessing import util
from typing import Any, TypeVar

from shoal._errors import TimeoutError
from shoal._pool.calls import SINGLE, ArgumentStyle, Call, CallOptions, PoolClosedError
from shoal._pool.failures import ExecutorTranslator
from shoal._pool.results import IMapIterator
from shoal._pool.runtime import Options, PoolRuntime
from shoal._schedule.schedule import Schedule

T = TypeVar("T")
_AFTER_SHUTDOWN = "cannot schedule new futures after shutdown"


class Future(concurrent.futures.Future[T]):
    """A worker takes its call without asking the parent, so the core knows whether it runs."""

    def __init__(self, runtime: PoolRuntime, call: Call) -> None:
        super().__init__()
        self._call: Call | None = call
        runtime.when_over(call.job, self._deliver)

    def cancel(self) -> bool:
        with self._condition:
            if (call := self._call) is None or not call.job.withdraw():
                return self.cancelled()
        return super().cancel()

    def running(self) -> bool:
        call = self._call
        return call is not None and not self.done() and call.job.has_started()

    def _deliver(self) -> None:
        call = self._call
        assert call is not None
        call.wait(None)
        succeeded, value = call.outcome()
        if isinstance(call.fatal, concurrent.futures.CancelledError):
            super().cancel()
        if self.set_running_or_notify_cancel():
            self.set_result(value[0]) if succeeded else self.set_exception(value)
        self._call = None


class ProcessPoolExecutor(concurrent.futures.Executor):
    """Worker processes, with the methods of the standard library's class of this name.

    A crash fails only its own call, with an error that is both a WorkerError and a
    BrokenProcessPool. The last five arguments are those of `Pool`.
    """

    __module__ = "shoal"

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: Any = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        threads: int | None = None,
        task_timeout: float | None = None,
        retries: int = 0,
        seed: int | None = None,
        progress: bool = False,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if not isinstance(max_tasks_per_child, int | None):
            raise TypeError("max_tasks_per_child must be an integer")
        if max_tasks_per_child is not None and max_tasks_per_child <= 0:
            raise ValueError("max_tasks_per_child must be >= 1")
        self._start(
            Options(
                processes=max_workers,
                initializer=initializer,
                initargs=initargs,
                tasks_per_worker=max_tasks_per_child,
                context=mp_context,
                threads=threads,
                task_timeout=task_timeout,
                retries=retries,
                seed=seed,
                progress=progress,
                translator=ExecutorTranslator(),
            )
        )

    def _start(self, options: Options) -> None:
        self._runtime = PoolRuntime(options, at_exit=_finish_at_exit)
        self._max_workers = self._runtime.workers  # Libraries read this of the standard executor.
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._maps: weakref.WeakSet[Call] = weakref.WeakSet()
        util.Finalize(self, self._runtime.close)
        _runtimes.add(self._runtime)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future(self._runtime, self._call(None, ((fn, args, kwargs),), SINGLE))
        self._futures.add(future)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int | None = None,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Without a `chunksize`, chunks are adaptive."""
        if not isinstance(buffersize, int | None):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        deadline = None if timeout is None else time.monotonic() + timeout
        items: Iterable[Any] = zip(*iterables, strict=False)
        call_options = CallOptions(style=ArgumentStyle.STAR, chunksize=chunksize, is_stream=True)
        if buffersize is None:
            items = list(items)
        else:
            items = _until_shutdown(self._runtime, items)
            call_options.read_ahead = buffersize * (chunksize or 1)
        call = self._call(fn, items, call_options)
        self._maps.add(call)
        return _results_of(self, call, deadline)

    def schedule(self) -> Schedule:
        """What the map that ended last really did. Raises Error if none has."""
        return self._runtime.schedule()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._runtime.close()
        if cancel_futures:
            for call in list(self._maps):
                call.job.cancel()
            for future in list(self._futures):
                future.cancel()
        if wait:
            _finish(self._runtime)

    def terminate_workers(self) -> None:
        """Ends the workers now. Calls that have not started are cancelled, and the rest fail."""
        self.shutdown(wait=False, cancel_futures=True)
        self._runtime.terminate()

    kill_workers = terminate_workers

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            self.terminate_workers()
        self.shutdown()

    def _call(self, function: Any, items: Iterable[Any], call_options: CallOptions) -> Call:
        try:
            call = Call(self._runtime, function, items, call_options)
        except PoolClosedError:
            raise RuntimeError(_AFTER_SHUTDOWN) from None
        call.start()
        return call


def _until_shutdown(runtime: PoolRuntime, items: Iterable[Any]) -> Iterator[Any]:
    for each in items:
        if runtime.is_closed:
            raise RuntimeError(_AFTER_SHUTDOWN)
        yield each


def _results_of(owner: object, call: Call, deadline: float | None) -> Iterator[Any]:
    results: IMapIterator[Any] = IMapIterator(owner, call, return_exceptions=False)
    try:
        with contextlib.suppress(StopIteration):
            while True:
                yield results.next(None if deadline is None else deadline - time.monotonic())
    except TimeoutError as error:
        if type(error) is TimeoutError and deadline is not None and time.monotonic() >= deadline:
            raise concurrent.futures.TimeoutError from None
        raise
    finally:
        call.job.cancel()


def _finish(runtime: PoolRuntime) -> None:
    """Workers do not get Ctrl-C, so they would go on with the calls that wait."""
    runtime.close()
    try:
        runtime.join()
    except KeyboardInterrupt:
        runtime.terminate()
        raise


def _finish_at_exit(runtime: PoolRuntime) -> None:
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    runtime.terminate() if was_interrupted else _finish(runtime)


def _finish_all() -> None:
    for runtime in list(_runtimes):
        _finish_at_exit(runtime)


_runtimes: weakref.WeakSet[PoolRuntime] = weakref.WeakSet()
os.register_at_fork(after_in_child=_runtimes.clear)
# Like the standard executor's, this comes before `atexit` removes what the calls may still need.
with contextlib.suppress(RuntimeError):  # Python is exiting already.
    threading._register_atexit(_finish_all)  # type: ignore[attr-defined]
