"""A running pool, behind each of its faces."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import multiprocessing
import numbers
import queue
import threading
import traceback
from collections.abc import Callable, Iterable
from multiprocessing import util
from typing import Any

from shoal import _core
from shoal._base.background import start_thread
from shoal._errors import Error
from shoal._pool import start, worker
from shoal._pool.failures import Translator
from shoal._pool.pickling import Pickler
from shoal._schedule.schedule import Schedule

# That of multiprocessing's own pool, so that its queues and managers are still there.
_EXIT_PRIORITY = 15


@dataclasses.dataclass(kw_only=True)
class Options:
    processes: int | None
    initializer: Callable[..., object] | None = None
    initargs: Iterable[Any] = ()
    tasks_per_worker: int | None = None
    context: Any = None
    threads: int | None = None
    task_timeout: float | None = None
    retries: int = 0
    seed: int | None = None
    progress: bool = False
    shares_main: bool = True
    pickler: type[Pickler] = Pickler
    translator: Translator = dataclasses.field(default_factory=Translator)

    def __post_init__(self) -> None:
        if self.initializer is not None and not callable(self.initializer):
            raise TypeError("initializer must be a callable")
        if not isinstance(self.task_timeout, numbers.Real | None):
            raise TypeError(f"task_timeout must be a number of seconds, not {self.task_timeout!r}.")
        if not isinstance(self.seed, numbers.Integral | None):
            raise TypeError(f"seed must be an integer, not {self.seed!r}.")


class PoolRuntime:
    """The engine, a thread that feeds it the items of long calls, and one that runs callbacks."""

    def __init__(self, options: Options, at_exit: Callable[[PoolRuntime], None]) -> None:
        self.options = options
        engine = _core.PoolEngine(
            options.processes,
            options.threads,
            None if options.task_timeout is None else float(options.task_timeout),
            options.retries,
            options.tasks_per_worker or 0,
        )
        self.workers = engine.workers
        self.definitions = start.start(
            engine,
            (options.context or multiprocessing.get_context()).get_start_method(),
            (options.initializer, tuple(options.initargs)),
            shares_main=options.shares_main,
        )
        self.engine: _core.PoolEngine | None = engine
        """None once the pool is closed and has ended, which frees its descriptors."""
        self.is_closed = self._has_ended = self._is_delivering = False
        self._last_map: _core.RunLog | None = None
        self._single_calls = itertools.count()
        self._watched: dict[int, Callable[[], None]] = {}
        self._unfed: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._feeds_waiting: set[object] = set()
        self._at_exit = util.Finalize(None, at_exit, (self,), exitpriority=_EXIT_PRIORITY)
        self._feeder = start_thread("shoal-pool", self._feed_all, self.is_feeding)
        self._courier = start_thread(
            "shoal-pool", functools.partial(self._deliver_all, engine), self.has_callbacks
        )

    def seeder(self, *, is_single: bool) -> Callable[[int], None] | None:
        """Single calls count as the items of one long map."""
        if self.options.seed is None:
            return None
        first_index = next(self._single_calls) if is_single else 0
        return functools.partial(worker.seed_item, int(self.options.seed), first_index)

    def is_feeding(self) -> bool:
        return bool(self._feeds_waiting)

    def feed_later(self, feed: Callable[[], None]) -> None:
        """Calls are fed in their order."""
        self._feeds_waiting.add(feed)
        self._unfed.put(feed)

    def when_over(self, job: _core.PoolJob, deliver: Callable[[], None]) -> None:
        self._watched[job.id] = deliver
        job.watch()
        if self._has_ended:  # The courier may have gone.
            self._deliver(job.id)

    def has_callbacks(self) -> bool:
        return bool(self._watched) or self._is_delivering

    def is_in_callback(self) -> bool:
        return threading.current_thread() is self._courier

    def schedule(self) -> Schedule:
        log = engine.last_map() if (engine := self.engine) else self._last_map
        if log is None:
            raise Error("schedule: no map of this pool has ended yet.")
        return Schedule._of(log.schedule())

    def close(self) -> None:
        if engine := self.engine:
            engine.close()
        self.is_closed = True
        self._drop_engine_if_unneeded()

    def terminate(self) -> None:
        if engine := self.engine:
            engine.terminate()
        self.close()
        self.join()

    def join(self) -> None:
        if engine := self.engine:
            engine.join()
        if not self.is_in_callback():
            self._courier.join()

    def _drop_engine_if_unneeded(self) -> None:
        """One that has stopped by itself still tells each new call why."""
        if self.is_closed and self._has_ended and (engine := self.engine):
            self._last_map = engine.last_map()
            self.engine = None

    def _feed_all(self) -> None:
        while feed := self._unfed.get():
            feed()
            self._feeds_waiting.discard(feed)
            del feed

    def _deliver_all(self, engine: _core.PoolEngine) -> None:
        while ids := engine.finished_jobs():
            self._is_delivering = True
            for each in ids:
                self._deliver(each)
            self._is_delivering = False
        self._has_ended = True
        self._drop_engine_if_unneeded()
        for each in list(self._watched):
            self._deliver(each)
        self._unfed.put(None)
        # It may be in the middle of pickling, but has nothing more to wait for.
        self._feeder.join(1)
        self._at_exit.cancel()

    def _deliver(self, job_id: int) -> None:
        try:
            if deliver := self._watched.pop(job_id, None):
                deliver()
        except BaseException:  # The other callbacks must still run.
            traceback.print_exc()
