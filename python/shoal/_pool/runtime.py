"""A running pool, behind each of its faces."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import itertools
import multiprocessing
import numbers
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from multiprocessing import util
from typing import Any

from shoal import _core
from shoal._errors import Error
from shoal._pool import nodes, start, worker
from shoal._pool.courier import Courier
from shoal._pool.failures import Translator
from shoal._pool.feeders import Backlog, StreamFeeders
from shoal._pool.handles import Handles
from shoal._pool.values.definitions import Definitions
from shoal._pool.values.pickling import Pickler
from shoal._schedule.schedule import Schedule

# That of multiprocessing's own pool, so that its queues and managers are still there.
_EXIT_PRIORITY = 15

_stays_here = contextvars.ContextVar("stays_here", default=False)


@contextlib.contextmanager
def on_this_node() -> Iterator[None]:
    """The calls that this thread makes inside use no other node."""
    token = _stays_here.set(True)
    try:
        yield
    finally:
        _stays_here.reset(token)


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
    progress: bool | Mapping[str, Any] = False
    shares_main: bool = True
    spans_nodes: bool = True
    logger: str | None = None
    """The name of that to which a worker reports its initializer's error."""
    pickler: Callable[[Definitions], Pickler] = Pickler
    translator: Translator = dataclasses.field(default_factory=Translator)

    def __post_init__(self) -> None:
        if self.initializer is not None and not callable(self.initializer):
            raise TypeError("initializer must be a callable")
        if not isinstance(self.task_timeout, numbers.Real | None):
            raise TypeError(f"task_timeout must be a number of seconds, not {self.task_timeout!r}.")
        if not isinstance(self.seed, numbers.Integral | None):
            raise TypeError(f"seed must be an integer, not {self.seed!r}.")

    def count_workers(self) -> int:
        """It also checks the options that only the core does."""
        processes, *settings = self.for_core()
        shares = nodes.divide(processes)
        return _core.count_workers(max(shares, default=processes), *settings) + sum(
            sorted(shares)[:-1]
        )

    def for_core(self) -> tuple[Any, ...]:
        timeout = None if self.task_timeout is None else float(self.task_timeout)
        return self.processes, self.threads, timeout, self.retries


class PoolRuntime:
    """The engine, and the threads that feed it and that run callbacks."""

    def __init__(self, options: Options, at_exit: Callable[[PoolRuntime], None]) -> None:
        _refuse_green_threads()
        self.options = options
        method = (options.context or multiprocessing.get_context()).get_start_method()
        initializer = worker.Initializer(
            options.initializer, tuple(options.initargs), options.logger
        )
        self.spread = spread = (
            nodes.plan(options.processes, method, initializer, options.shares_main)
            if options.spans_nodes
            else None
        )
        if spread:
            options.count_workers()
        processes, *settings = *options.for_core(), options.tasks_per_worker or 0
        engine = spread.make_engine(*settings) if spread else _core.PoolEngine(processes, *settings)
        self.workers, self.local_workers = engine.all_workers, engine.workers
        self.definitions = start.start(engine, method, initializer, shares_main=options.shares_main)
        self.engine: _core.PoolEngine | None = engine
        """None once the pool is closed and has ended, which frees its descriptors."""
        self.is_closed = self._has_ended = False
        self.was_interrupted = False
        """Whether Ctrl-C has ended a wait since the last call began."""
        self._last_map: _core.RunLog | None = None
        self._single_calls = itertools.count()
        self._spare_picklers: list[Pickler] = []
        try:
            if spread:
                spread.start(engine)
                self.definitions.only_here = spread.only_here
            self.handles = Handles(engine)
            self.backlog = Backlog()
            self.stream_feeders = StreamFeeders(engine)
            self._at_exit = util.Finalize(None, at_exit, (self,), exitpriority=_EXIT_PRIORITY)
            self.courier = Courier(engine, self._end)
        except BaseException:
            engine.terminate(False)
            if hasattr(self, "_at_exit"):
                self._at_exit.cancel()
            raise

    def make_pickler(self) -> Pickler:
        return self.options.pickler(self.definitions)

    def make_tether(self) -> tuple[_core.Tether, Callable[[str], None]] | tuple[None, None]:
        """For a call that may run on other nodes: its tether, and its pickler's `keep_here`."""
        if self.spread is None or _stays_here.get():
            return None, None
        tether = _core.Tether()
        return tether, functools.partial(self.spread.keep_here, tether)

    def borrow_pickler(self) -> Pickler:
        """Making one is a good part of a short call's time."""
        try:
            return self._spare_picklers.pop()
        except IndexError:
            return self.make_pickler()

    def return_pickler(self, pickler: Pickler) -> None:
        if pickler.is_as_new():
            self._spare_picklers.append(pickler)

    def seeder(self, *, is_single: bool) -> Callable[[int], None] | None:
        """Single calls count as the items of one long map."""
        if self.options.seed is None:
            return None
        first_index = next(self._single_calls) if is_single else 0
        return functools.partial(worker.seed_item, int(self.options.seed), first_index)

    def schedule(self) -> Schedule:
        log = engine.last_map() if (engine := self.engine) else self._last_map
        if log is None:
            raise Error("schedule: this pool has had no map yet.")
        return Schedule._of(log.schedule())

    def cancel_streams(self) -> None:
        if engine := self.engine:
            engine.cancel_streams()

    def close(self) -> None:
        if engine := self.engine:
            engine.close()
        self.is_closed = True
        self._drop_engine_if_unneeded()

    def terminate(self) -> None:
        if engine := self.engine:
            engine.terminate(self.was_interrupted or _is_interrupted())
        self.close()
        self.join()

    def join(self) -> None:
        if engine := self.engine:
            try:
                engine.join()
            except KeyboardInterrupt:
                self.was_interrupted = True
                raise
        self.courier.join()

    def _drop_engine_if_unneeded(self) -> None:
        """One that has stopped by itself still tells each new call why."""
        if self.is_closed and self._has_ended and (engine := self.engine):
            self._last_map = engine.last_map()
            self.engine = None

    def _end(self) -> None:
        self._has_ended = True
        self._drop_engine_if_unneeded()
        self.handles.end()
        self.stream_feeders.end()
        self.backlog.end()
        self._at_exit.cancel()


def _is_interrupted() -> bool:
    """Whether a KeyboardInterrupt is being handled, or has ended the program."""
    last = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    errors = (sys.exc_info()[1], last)
    contexts = (each.__context__ for each in errors if each is not None)
    return any(isinstance(each, KeyboardInterrupt) for each in (*errors, *contexts))


def _refuse_green_threads() -> None:
    """The pool's threads wait in the core, where no other green thread could run."""
    for library, module, question, name in (
        ("gevent", "gevent.monkey", "is_module_patched", "threading"),
        ("eventlet", "eventlet.patcher", "is_monkey_patched", "thread"),
    ):
        if module in sys.modules and getattr(sys.modules[module], question)(name):
            raise Error(
                f"a pool needs real threads, but {library} has patched them. Patch with "
                "thread=False, or use the standard library's pool."
            )
