"""One call of a pool: its items on their way out, and its results on their way back."""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
import math
import operator
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from shoal import _core
from shoal._base.background import start_thread
from shoal._core import Feeding, Read
from shoal._pool.runtime import PoolRuntime

_PROGRESS_INTERVAL = 0.1
# Reading from these never waits.
_QUICK = (list, tuple, range, str, bytes, dict, set, frozenset)


class ArgumentStyle(enum.IntEnum):
    """How a worker passes an item to the function."""

    ONE = 0
    STAR = 1
    CALL = 2
    """The item is a function with its positional and keyword arguments."""


class PoolClosedError(Exception):
    """Each face has its own words for this."""


@dataclasses.dataclass(slots=True)
class Failure:
    """Stands in a value's place."""

    index: int
    error: BaseException


@dataclasses.dataclass(slots=True, kw_only=True)
class CallOptions:
    style: ArgumentStyle = ArgumentStyle.ONE
    chunksize: int | None = None
    is_single: bool = False
    is_stream: bool = False
    """Whether each result is used as it comes."""
    is_ordered: bool = True
    reports_all: bool = True
    """If not, only the failure with the lowest index is sure to be reported."""
    read_ahead: int | None = None
    """A bound, or zero for one that the core chooses."""


SINGLE = CallOptions(style=ArgumentStyle.CALL, is_single=True)


def _name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None)
    if not isinstance(name, str):
        name = "map" if function is None else type(function).__name__
    return name if name.isprintable() else ascii(name)


class Call:
    def __init__(
        self, runtime: PoolRuntime, function: Any, items: Iterable[Any], call_options: CallOptions
    ) -> None:
        self.values: Any = {} if call_options.is_stream else []
        """By index or, if unordered, by arrival."""
        self.failures: dict[int, Failure] = {}
        self.fatal: BaseException | None = None
        """What ended the call before its items did."""
        self.is_over = False
        self._runtime, self._call_options = runtime, call_options
        self._lock = threading.RLock()
        self._unsent: dict[int, BaseException] = {}
        self._pickler = runtime.options.pickler(runtime.definitions)
        self._items: Iterator[Any] = iter(items)
        self._read = Read.ITEM if type(items) in _QUICK else Read.SLOW_ITEM
        self._bar: Any = None
        if call_options.is_single:
            self._read = Read.LAST_ITEM
            self._name = _name_of(next(iter(items))[0]) if _core.is_tracing() else "call"
            self.job = self._open(None, ArgumentStyle.CALL, 1)
        else:
            self._name = _name_of(function)
            self.job = self._open_map(function, items)

    def _open_map(self, function: Any, items: Iterable[Any]) -> _core.PoolJob:
        count = len(items) if isinstance(items, Sized) else None
        chunk = self._chunk(count)
        if self._runtime.options.progress:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=count)
        try:
            job = self._open(function, self._call_options.style, chunk)
        except PoolClosedError:
            raise
        except Exception as error:
            # As in the standard library, this is reported with the results.
            job, self.fatal, self._items = (
                self._open(None, ArgumentStyle.CALL, chunk),
                error,
                iter(()),
            )
        else:
            if self._pickler.sent_handle:
                job.cancel()
                job = self._open(None, ArgumentStyle.CALL, chunk)
                arguments = (
                    self._items
                    if self._call_options.style is ArgumentStyle.STAR
                    else zip(self._items)
                )
                self._items = zip(itertools.repeat(function), arguments, itertools.repeat({}))
        return job

    def _chunk(self, count: int | None) -> int:
        if self._call_options.chunksize is not None:
            if (chunk := operator.index(self._call_options.chunksize)) < 1:
                raise ValueError(f"Chunksize must be 1+, not {chunk}")
            return min(chunk, 1 << 62)
        if self._runtime.options.tasks_per_worker is None:
            return 0
        if self._call_options.is_stream or count is None:
            return 1
        return _core.stdlib_chunk(count, self._runtime.workers)

    def _open(self, function: Any, style: ArgumentStyle, chunk: int) -> _core.PoolJob:
        call_options, engine = self._call_options, self._runtime.engine
        seeder = self._runtime.seeder(is_single=call_options.is_single)
        is_default = style is ArgumentStyle.CALL and seeder is None
        job = engine and engine.open(
            None if is_default else (function, int(style), seeder, call_options.reports_all),
            self._pickler.dumps,
            self._name,
            not call_options.is_single,
            chunk,
            call_options.is_stream,
            call_options.read_ahead,
        )
        if job is None:
            raise PoolClosedError
        return job

    def start(self) -> None:
        """Never waits for the workers."""
        try:
            if self._call_options.read_ahead is not None:
                # Its items may be slow to come, or never end.
                start_thread("shoal-pool", self._feed_all)
            elif self._runtime.is_feeding() or self._feed() is not Feeding.DONE:
                self._runtime.feed_later(self._feed_all)
        except BaseException:
            self.job.cancel()
            raise

    def _feed(self) -> Feeding:
        return self.job.feed(self._items, self._read, self._pickler.dumps, self._unsent)

    def _feed_all(self) -> None:
        try:
            while (state := self._feed()) is not Feeding.DONE:
                if state is Feeding.BLOCKED:
                    self.job.wait_for_room()
        except BaseException as error:
            self.fatal = self.fatal or error
            self.job.cancel()
        self._items = iter(())

    def collect(self) -> bool:
        """Takes the results that have come. Returns whether those are all."""
        with self._lock:
            if not self.is_over:
                is_over = self.job.collect(self.values, self._call_options.is_ordered, self._fail)
                if self._bar is not None:
                    self._bar.update(self.job.collected - self._bar.n)
                    if is_over:
                        self._bar.close()
                self.is_over = is_over
            return self.is_over

    def wait(self, timeout: float | None, is_enough: Callable[[], bool] = lambda: False) -> bool:
        """Collects until `is_enough` or the end. Returns False if the time ran out first."""
        seconds = math.inf if timeout is None else max(timeout, 0)
        deadline = time.monotonic() + seconds
        while True:
            self.job.wait(seconds if self._bar is None else min(seconds, _PROGRESS_INTERVAL))
            if self.collect() or is_enough():
                return True
            if (seconds := deadline - time.monotonic()) <= 0:
                return False

    def _fail(self, index: int | None, place: int, outcome: str, content: Any) -> None:
        translator = self._runtime.options.translator
        if index is None:
            self.fatal = self.fatal or translator.of_job(outcome, content)
        elif index in self._unsent:
            self.failures[place] = Failure(index, self._unsent.pop(index))
        elif content is not None:
            self.failures[place] = Failure(index, translator.of_item(index, outcome, content))

    def outcome(self, *, return_exceptions: bool = False) -> tuple[bool, Any]:
        """Of a call that is over: whether it succeeded, and its list or its error."""
        if self.fatal is not None:
            return False, self.fatal
        if self.failures and not return_exceptions:
            return False, self.failures[min(self.failures)].error
        self.values += [None] * (self.job.collected - len(self.values))
        for index, failure in self.failures.items():
            self.values[index] = failure.error
        return True, self.values
