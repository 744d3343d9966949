"""multiprocessing.Pool's interface."""

from __future__ import annotations

import multiprocessing.pool
from collections.abc import Callable, Iterable, Mapping, Sized
from multiprocessing import util
from typing import Any, NoReturn, TypeVar

from shoal._pool.calls import ArgumentStyle, Call, MapCall, MapOptions, PoolClosedError, SingleCall
from shoal._pool.handles import WorkerHandle
from shoal._pool.results import AsyncResult, Callback, IMapIterator
from shoal._pool.runtime import Options, PoolRuntime
from shoal._schedule.schedule import Schedule

T = TypeVar("T")
C = TypeVar("C", bound=Call)


class Pool(multiprocessing.pool.Pool):
    """Worker processes, with the methods of `multiprocessing.Pool`.

    Chunks are sized as the work runs, large arrays go through shared memory, and a crash fails only
    its own item, with WorkerError. With `return_exceptions`, a failed item's error stands in its
    place. With `fail_fast`, the first error ends a map. An error's `shoal_index` is its item's.

    Args:
        processes: By default `cpu_count()`, or this process's share inside a rank or a worker.
            Under `shoal pool`, the CPUs of all nodes.
        threads: Each worker's limit for numeric libraries. By default, its share of the CPUs.
        task_timeout: In seconds. An item that runs longer is stopped, with its worker.
        retries: How often an item runs again after it crashed its worker or was stopped.
        seed: Makes each item's random numbers depend only on this and the item's index.
        progress: Shows a bar for each map. A dict gives the options for tqdm.
    """

    # It uses nothing of its base class. Libraries such as Dask look for that.
    __module__ = "shoal"

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
        context: Any = None,
        *,
        threads: int | None = None,
        task_timeout: float | None = None,
        retries: int = 0,
        seed: int | None = None,
        progress: bool | Mapping[str, Any] = False,
    ) -> None:
        if maxtasksperchild is not None and (
            not isinstance(maxtasksperchild, int) or maxtasksperchild <= 0
        ):
            raise ValueError("maxtasksperchild must be a positive int or None")
        options = Options(
            processes=processes,
            initializer=initializer,
            initargs=initargs,
            tasks_per_worker=maxtasksperchild,
            context=context,
            threads=threads,
            task_timeout=task_timeout,
            retries=retries,
            seed=seed,
            progress=progress,
        )
        self._launch(options)

    @classmethod
    def _without_main(cls, processes: int) -> Pool:
        """Its workers never import the main module, so that needs no guard. It has one node."""
        pool = cls.__new__(cls)
        pool._launch(Options(processes=processes, shares_main=False, spans_nodes=False))
        return pool

    def _launch(self, options: Options) -> None:
        self._runtime = PoolRuntime(options, at_exit=PoolRuntime.terminate)
        self._processes = self._runtime.workers  # Libraries read this of the standard pool.
        self._state = "RUN"
        util.Finalize(self, _wind_up, (self._runtime,))

    def apply(
        self, func: Callable[..., T], args: Iterable[Any] = (), kwds: Mapping[str, Any] = {}
    ) -> T:
        call = self._open(SingleCall, func, args, kwds)
        return self._complete(call, call.start)  # type: ignore[no-any-return]

    def apply_async(
        self,
        func: Callable[..., T],
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] = {},
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult[T]:
        return self._start(self._open(SingleCall, func, args, kwds), callback, error_callback)

    def map(
        self,
        func: Callable[[Any], T],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        *,
        return_exceptions: bool = False,
        fail_fast: bool = False,
    ) -> list[T]:
        call = self._map(func, iterable, ArgumentStyle.ONE, chunksize, return_exceptions, fail_fast)
        return self._complete(call, call.run)  # type: ignore[no-any-return]

    def map_async(  # type: ignore[override]
        self,
        func: Callable[[Any], T],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
        *,
        return_exceptions: bool = False,
        fail_fast: bool = False,
    ) -> AsyncResult[list[T]]:
        call = self._map(func, iterable, ArgumentStyle.ONE, chunksize, return_exceptions, fail_fast)
        return self._start_map(call, callback, error_callback)

    def starmap(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        *,
        return_exceptions: bool = False,
        fail_fast: bool = False,
    ) -> list[T]:
        call = self._map(
            func, iterable, ArgumentStyle.STAR, chunksize, return_exceptions, fail_fast
        )
        return self._complete(call, call.run)  # type: ignore[no-any-return]

    def starmap_async(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
        *,
        return_exceptions: bool = False,
        fail_fast: bool = False,
    ) -> AsyncResult[list[T]]:
        call = self._map(
            func, iterable, ArgumentStyle.STAR, chunksize, return_exceptions, fail_fast
        )
        return self._start_map(call, callback, error_callback)

    def imap(  # type: ignore[override]
        self,
        func: Callable[[Any], Any],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        *,
        return_exceptions: bool = False,
    ) -> IMapIterator:
        """Reads a bounded amount ahead of the results that were used, until `close`."""
        return self._imap(func, iterable, chunksize, return_exceptions, is_ordered=True)

    def imap_unordered(  # type: ignore[override]
        self,
        func: Callable[[Any], Any],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        *,
        return_exceptions: bool = False,
    ) -> IMapIterator:
        return self._imap(func, iterable, chunksize, return_exceptions, is_ordered=False)

    def schedule(self) -> Schedule:
        """What the map that began or ended last has really done. Raises Error if there is none."""
        return self._runtime.schedule()

    def close(self) -> None:
        """Takes no more calls. The workers exit when those that were made are done."""
        self._runtime.close()
        if self._state == "RUN":
            self._state = "CLOSE"

    def terminate(self) -> None:
        """Ends the workers now. Calls that are not done raise Error."""
        self._state = "TERMINATE"
        self._runtime.terminate()

    def join(self) -> None:
        if self._state == "RUN":
            raise ValueError("Pool is still running")
        self._runtime.join()

    def __enter__(self) -> Pool:
        self._check_running()
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate()

    def __del__(self) -> None:
        pass

    def __reduce__(self) -> NoReturn:
        raise NotImplementedError("pool objects cannot be passed between processes or pickled")

    def __repr__(self) -> str:
        return f"<shoal.Pool state={self._state} pool_size={self._processes}>"

    @property
    def _pool(self) -> list[WorkerHandle]:
        """Libraries read this of the standard pool."""
        return self._runtime.handles.current()

    def _check_running(self) -> None:
        if self._state != "RUN":
            raise ValueError("Pool not running")

    def _open(self, kind: Callable[..., C], *arguments: Any) -> C:
        self._check_running()
        try:
            return kind(self._runtime, *arguments)
        except PoolClosedError:
            raise ValueError("Pool not running") from None

    def _start(self, call: Call, callback: Callback, error_callback: Callback) -> AsyncResult[Any]:
        result: AsyncResult[Any] = AsyncResult(self, call)
        try:
            call.start()
            # No result is ready before the callbacks of those that finished earlier have run.
            if callback is not None or error_callback is not None or self._has_callbacks():
                result._call_back(call, callback, error_callback)
        except BaseException:
            call.job.cancel()
            raise
        return result

    def _start_map(
        self, call: MapCall, callback: Callback, error_callback: Callback
    ) -> AsyncResult[Any]:
        if call.count == 0:  # The standard library calls nothing back.
            callback = error_callback = None
        return self._start(call, callback, error_callback)

    def _complete(self, call: Call, start: Callable[[], None]) -> Any:
        """If it is interrupted, nobody can ask for the result again."""
        try:
            start()
            call.wait(None)
        except BaseException:
            call.job.cancel()
            raise
        if self._has_callbacks():
            result: AsyncResult[Any] = AsyncResult(self, call)
            result._call_back(call, None, None)
            result.wait()
        succeeded, value = call.outcome()
        if not succeeded:
            raise value
        return value

    def _has_callbacks(self) -> bool:
        return self._runtime.courier.has_calls()

    def _map(
        self,
        func: Any,
        items: Iterable[Any],
        style: ArgumentStyle,
        chunksize: int | None,
        return_exceptions: bool,
        fail_fast: bool,
    ) -> MapCall:
        self._check_running()
        if not isinstance(items, Sized):
            items = list(items)
        if len(items) == 0:  # The standard library ignores these.
            func = chunksize = None
        options = MapOptions(
            style=style,
            chunksize=chunksize,
            return_exceptions=return_exceptions,
            fail_fast=fail_fast,
        )
        return self._open(MapCall, func, items, options)

    def _imap(
        self,
        func: Any,
        items: Iterable[Any],
        chunksize: int | None,
        return_exceptions: bool,
        is_ordered: bool,
    ) -> IMapIterator:
        options = MapOptions(
            chunksize=chunksize,
            return_exceptions=return_exceptions,
            is_stream=True,
            is_ordered=is_ordered,
            read_ahead=0,
        )
        call = self._open(MapCall, func, items, options)
        try:
            call.start()
            return IMapIterator(self, call)
        except BaseException:
            call.job.cancel()
            raise


def _wind_up(runtime: PoolRuntime) -> None:
    """For a pool that was dropped, as were all its iterators. Those may never end."""
    runtime.cancel_streams()
    runtime.close()
