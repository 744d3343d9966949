"""concurrent.futures.ProcessPoolExecutor's interface."""

from __future__ import annotations

import _thread
import concurrent.futures
import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from multiprocessing import util
from typing import Any, TypeVar

from shoal import _core
from shoal._errors import Error
from shoal._pool.calls import ArgumentStyle, Call, MapCall, MapOptions, PoolClosedError, SingleCall
from shoal._pool.failures import ExecutorTranslator
from shoal._pool.handles import WorkerHandle
from shoal._pool.results import ExecutorIterator
from shoal._pool.runtime import Options, PoolRuntime
from shoal._schedule.schedule import Schedule

T = TypeVar("T")
C = TypeVar("C", bound=Call)
_AFTER_SHUTDOWN = "cannot schedule new futures after shutdown"


class _Condition(_thread.RLock):  # type: ignore[misc]
    """What a future needs of `threading.Condition`, which is ten times as large, and which Ctrl-C
    can leave locked. A future waits for `done` before it takes the lock."""

    __slots__ = ("done",)
    done: _core.Latch

    def notify_all(self) -> None:
        self.done.set()

    def wait(self, timeout: float | None) -> None:
        pass


class Future(concurrent.futures.Future[T]):
    """A worker takes its call without asking the parent, so the core knows whether it runs."""

    def __init__(self, call: Call) -> None:
        super().__init__()
        condition = _Condition()
        self._done = condition.done = _core.Latch()
        self._condition = condition  # type: ignore[assignment]
        self._call: Call | None = call

    def cancel(self) -> bool:
        with self._condition:
            if (call := self._call) is None or not call.job.withdraw():
                return self.cancelled()
        return super().cancel()

    def running(self) -> bool:
        call = self._call
        return call is not None and not self.done() and call.job.has_started()

    def result(self, timeout: float | None = None) -> T:
        try:
            self._done.wait(timeout)
            return super().result()
        finally:
            del self  # The traceback of its error would otherwise keep it in a cycle.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._done.wait(timeout)
        return super().exception()

    def _deliver(self, call: Call) -> None:
        succeeded, value = call.outcome()
        if isinstance(call.fatal, concurrent.futures.CancelledError):
            super().cancel()
        if self.set_running_or_notify_cancel():
            self._call = None
            self.set_result(value) if succeeded else self.set_exception(value)
        self._call = None


class ProcessPoolExecutor(concurrent.futures.ProcessPoolExecutor):
    """Worker processes, with the methods of the standard library's class of this name.

    The workers start at the first call. A crash fails only its own call, with an error that is
    both a WorkerError and a BrokenProcessPool. The last five arguments are those of `Pool`.
    """

    # It uses nothing of its base class. Libraries look for that.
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
        progress: bool | Mapping[str, Any] = False,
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
                logger="concurrent.futures",
                translator=ExecutorTranslator(),
            )
        )

    def _start(self, options: Options) -> None:
        self._options = options
        self._max_workers = options.count_workers()  # Libraries read this of the standard executor.
        self._runtime: PoolRuntime | None = None
        self._is_shut_down = False
        self._starting = threading.RLock()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        call = self._open(SingleCall, fn, args, kwargs)
        try:
            future: Future[T] = Future(call)
            call.start()
            call.runtime.courier.watch(call, future._deliver)
        except BaseException:
            call.job.cancel()
            raise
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
        options = MapOptions(style=ArgumentStyle.STAR, chunksize=chunksize, is_stream=True)
        if buffersize is None:
            items = list(items)
        else:
            items = _until_shutdown(self._running(), items)
            options.read_ahead = buffersize * (chunksize or 1)
        call = self._open(MapCall, fn, items, options)
        try:
            call.start()
            return ExecutorIterator(self, call, deadline)
        except BaseException:
            call.job.cancel()
            raise

    def schedule(self) -> Schedule:
        """What the map that began or ended last has really done. Raises Error if there is none."""
        if self._runtime is None:
            raise Error("schedule: this pool has had no map yet.")
        return self._runtime.schedule()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if (runtime := self._close()) is None:
            return
        if cancel_futures:
            # A call that has a worker to itself counts as running, even if that is still starting.
            self._cancel(runtime, spared=runtime.workers)
        if wait:
            _finish(runtime)

    def terminate_workers(self) -> None:
        """Ends the workers now. Calls that have not started are cancelled, and the rest fail."""
        if (runtime := self._close()) is not None:
            self._cancel(runtime, spared=0)
            runtime.terminate()

    kill_workers = terminate_workers

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            self.terminate_workers()
        self.shutdown()

    @property
    def _broken(self) -> bool:  # type: ignore[override]
        """Whether no worker can start. Libraries read this of the standard executor."""
        engine = self._runtime.engine if self._runtime else None
        return engine is not None and not self._is_shut_down and engine.has_stopped()

    @property
    def _processes(self) -> dict[int, WorkerHandle]:  # type: ignore[override]
        """And this."""
        handles = self._runtime.handles.current() if self._runtime else []
        return {pid: each for each in handles if (pid := each.pid) and each.is_alive()}

    def _running(self) -> PoolRuntime:
        with self._starting:
            if self._runtime is None and not self._is_shut_down:
                runtime = PoolRuntime(self._options, at_exit=_finish_at_exit)
                util.Finalize(self, runtime.close)
                _runtimes.add(runtime)
                self._runtime = runtime
        if self._runtime is None or self._is_shut_down:
            self._close()  # A signal handler may have shut it down as it started.
            raise RuntimeError(_AFTER_SHUTDOWN)
        return self._runtime

    def _open(self, kind: Callable[..., C], *arguments: Any) -> C:
        try:
            call = kind(self._runtime or self._running(), *arguments)
        except PoolClosedError:
            raise RuntimeError(_AFTER_SHUTDOWN) from None
        if call.job.is_over and call.wait(None) and call.fatal is not None:  # It is broken.
            raise call.fatal
        return call

    def _close(self) -> PoolRuntime | None:
        with self._starting:
            self._is_shut_down = True
        if self._runtime is not None:
            self._runtime.close()
        return self._runtime

    def _cancel(self, runtime: PoolRuntime, spared: int) -> None:
        runtime.cancel_streams()
        waiting = [each for each in runtime.courier.deliveries() if not each[0].job.is_over]
        for _, deliver in reversed(waiting[spared:]):
            deliver.__self__.cancel()


def _until_shutdown(runtime: PoolRuntime, items: Iterable[Any]) -> Iterator[Any]:
    for each in items:
        if runtime.is_closed:
            raise RuntimeError(_AFTER_SHUTDOWN)
        yield each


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
