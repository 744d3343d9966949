"""multiprocessing.Pool's interface."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping, Sized
from multiprocessing import util
from typing import Any, NoReturn, TypeVar

from shoal._pool.calls import SINGLE, ArgumentStyle, Call, CallOptions, PoolClosedError
from shoal._pool.results import AsyncResult, Callback, IMapIterator
from shoal._pool.runtime import Options, PoolRuntime
from shoal._schedule.schedule import Schedule

T = TypeVar("T")


class Pool:
    """Worker processes, with the methods of `multiprocessing.Pool`.

    Chunks are sized as the work runs, large arrays go through shared memory, and a crash fails only
    its own item, with WorkerError. With `return_exceptions`, a failed item's error stands in its
    place.

    Args:
        processes: By default `cpu_count()`, or this process's share inside a rank or a worker.
        threads: Each worker's limit for numeric libraries. By default, its share of the CPUs.
        task_timeout: In seconds. An item that runs longer is stopped, with its worker.
        retries: How often an item runs again after it crashed its worker or was stopped.
        seed: Makes each item's random numbers depend only on this and the item's index.
        progress: Shows a bar for each map.
    """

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
        progress: bool = False,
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
        """Its workers never import the main module, so that needs no guard."""
        pool = cls.__new__(cls)
        pool._launch(Options(processes=processes, shares_main=False))
        return pool

    def _launch(self, options: Options) -> None:
        self._runtime = PoolRuntime(options, at_exit=PoolRuntime.terminate)
        self._processes = self._runtime.workers  # Libraries read this of the standard pool.
        self._state = "RUN"
        self._streams: weakref.WeakSet[Call] = weakref.WeakSet()
        util.Finalize(self, _wind_up, (self._runtime, self._streams))

    def apply(
        self, func: Callable[..., T], args: Iterable[Any] = (), kwds: Mapping[str, Any] = {}
    ) -> T:
        return _get(self.apply_async(func, args, kwds))

    def apply_async(
        self,
        func: Callable[..., T],
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] = {},
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult[T]:
        call = self._open(None, ((func, args, kwds),), SINGLE)
        return self._start(call, AsyncResult(self, call, True, False), callback, error_callback)

    def map(
        self,
        func: Callable[[Any], T],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        *,
        return_exceptions: bool = False,
    ) -> list[T]:
        return _get(self._map(func, iterable, ArgumentStyle.ONE, chunksize, return_exceptions))

    def map_async(
        self,
        func: Callable[[Any], T],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
        *,
        return_exceptions: bool = False,
    ) -> AsyncResult[list[T]]:
        callbacks = (callback, error_callback)
        return self._map(
            func, iterable, ArgumentStyle.ONE, chunksize, return_exceptions, *callbacks
        )

    def starmap(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        *,
        return_exceptions: bool = False,
    ) -> list[T]:
        return _get(self._map(func, iterable, ArgumentStyle.STAR, chunksize, return_exceptions))

    def starmap_async(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
        *,
        return_exceptions: bool = False,
    ) -> AsyncResult[list[T]]:
        callbacks = (callback, error_callback)
        return self._map(
            func, iterable, ArgumentStyle.STAR, chunksize, return_exceptions, *callbacks
        )

    def imap(
        self,
        func: Callable[[Any], T],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        *,
        return_exceptions: bool = False,
    ) -> IMapIterator[T]:
        """Reads a bounded number of items ahead of the results that were used, until `close`."""
        return self._imap(func, iterable, chunksize, return_exceptions, is_ordered=True)

    def imap_unordered(
        self,
        func: Callable[[Any], T],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        *,
        return_exceptions: bool = False,
    ) -> IMapIterator[T]:
        return self._imap(func, iterable, chunksize, return_exceptions, is_ordered=False)

    def schedule(self) -> Schedule:
        """What the map that ended last really did. Raises Error if none has."""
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

    def __reduce__(self) -> NoReturn:
        raise NotImplementedError("pool objects cannot be passed between processes or pickled")

    def __repr__(self) -> str:
        return f"<shoal.Pool state={self._state} pool_size={self._processes}>"

    def _check_running(self) -> None:
        if self._state != "RUN":
            raise ValueError("Pool not running")

    def _open(self, func: Any, items: Iterable[Any], call_options: CallOptions) -> Call:
        self._check_running()
        try:
            return Call(self._runtime, func, items, call_options)
        except PoolClosedError:
            raise ValueError("Pool not running") from None

    def _start(
        self, call: Call, result: AsyncResult[T], callback: Callback, error_callback: Callback
    ) -> AsyncResult[T]:
        call.start()
        # No result is ready before the callbacks of those that finished earlier have run.
        if callback is not None or error_callback is not None or self._runtime.has_callbacks():
            result._call_back(self._runtime, callback, error_callback)
        return result

    def _map(
        self,
        func: Any,
        items: Iterable[Any],
        style: ArgumentStyle,
        chunksize: int | None,
        return_exceptions: bool,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult[list[Any]]:
        self._check_running()
        if not isinstance(items, Sized):
            items = list(items)
        if len(items) == 0:  # The standard library calls nothing back, and ignores the rest.
            func = chunksize = callback = error_callback = None
        call_options = CallOptions(style=style, chunksize=chunksize, reports_all=return_exceptions)
        call = self._open(func, items, call_options)
        result: AsyncResult[Any] = AsyncResult(self, call, False, return_exceptions)
        return self._start(call, result, callback, error_callback)

    def _imap(
        self,
        func: Any,
        items: Iterable[Any],
        chunksize: int | None,
        return_exceptions: bool,
        is_ordered: bool,
    ) -> IMapIterator[Any]:
        call_options = CallOptions(
            chunksize=chunksize, is_stream=True, is_ordered=is_ordered, read_ahead=0
        )
        call = self._open(func, items, call_options)
        call.start()
        self._streams.add(call)
        results: IMapIterator[Any] = IMapIterator(self, call, return_exceptions)
        # If it is dropped, its items still run. Those that may never end wait for `close`.
        util.Finalize(results, _abandon, (weakref.ref(call), isinstance(items, Sized)))
        return results


def _get(result: AsyncResult[T]) -> T:
    """If the wait is interrupted, nobody can ask for the result again."""
    try:
        return result.get()
    except BaseException:
        if call := result._call:
            call.job.cancel()
        raise


def _abandon(reference: Callable[[], Call | None], is_finite: bool) -> None:
    if (call := reference()) is not None:
        call.job.abandon(is_finite)


def _wind_up(runtime: PoolRuntime, streams: Iterable[Call]) -> None:
    """For a pool that was dropped, as were all its iterators. Those may never end."""
    for call in streams:
        call.job.cancel()
    runtime.close()
