"""One call of a pool: its items on their way out, and its results on their way back."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import itertools
import math
import operator
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

from shoal import _core
from shoal._core import Feeding
from shoal._errors import WorkerError
from shoal._pool.interrupts import is_interruption
from shoal._pool.runtime import PoolRuntime
from shoal._pool.values.pickling import Pickler

_PROGRESS_INTERVAL = 0.1
# For so many seconds, a thread sends items without letting others run.
_FEEDING_TIME = 0.002
# Reading from these runs none of the program's code.
_CONTAINERS = {list, tuple, range, str, bytes, dict, set, frozenset, collections.deque}
_CONTAINERS |= {type({}.keys()), type({}.values()), type({}.items())}
# A copy for each single call would cost far more than the call. An iterator may refill its arrays.
_IN_SINGLE_CALL = "a shared array, which only a map takes to other nodes"
_FROM_ITERATOR = "shared arrays from an iterator, and not from a list"
_SINGLE = _core.JobOptions(
    is_map=False, chunk=1, is_prompt=False, is_ordered=True, fails_fast=False, bound=None
)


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
    """Stands in a value's place in a stream, until it is raised."""

    error: BaseException


@dataclasses.dataclass(slots=True, kw_only=True)
class MapOptions:
    style: ArgumentStyle = ArgumentStyle.ONE
    chunksize: int | None = None
    return_exceptions: bool = False
    fail_fast: bool = False
    is_stream: bool = False
    """Whether each result is used as it comes."""
    is_ordered: bool = True
    read_ahead: int | None = None
    """A bound, or zero for one that the core chooses."""


class Call:
    """A signal handler may raise anywhere in here, and asking again still finds all results.

    The core keeps each until it is in `values`, and every step can be repeated.
    """

    __slots__ = (
        "_classes",
        "_error",
        "_keep_here",
        "_tether",
        "_unsent",
        "fatal",
        "job",
        "runtime",
        "values",
    )

    def __init__(self, runtime: PoolRuntime) -> None:
        self.runtime = runtime
        runtime.was_interrupted = False
        self.values: list[Any] = []
        self.fatal: BaseException | None = None
        """What ended the call before its items did."""
        self.job: _core.PoolJob
        self._error: tuple[int, BaseException] | None = None  # That with the lowest index.
        self._unsent: dict[int, BaseException] | None = None
        self._classes: object = None  # Those that went by value. Results may refer to them.
        self._tether: _core.Tether | None
        self._keep_here: Callable[[str], None] | None
        self._tether, self._keep_here = runtime.make_tether() if runtime.spread else (None, None)

    def start(self) -> None:
        """Never waits for the workers. If it raises, the caller must cancel the job."""
        self.job.confirm()
        backlog = self.runtime.backlog
        if backlog.has_calls() or self._feed(0) is not Feeding.DONE:
            backlog.add(self)

    def feed_in_background(self) -> Feeding:
        try:
            return self._feed(_FEEDING_TIME)
        except BaseException as error:
            self.give_up(error)
            return Feeding.DONE

    def give_up(self, error: BaseException) -> None:
        if self.fatal is None:
            self.fatal = error
        self.job.cancel()

    def collect(self) -> bool:
        """Takes the results that have come. Returns whether those are all."""
        return self.job.collect(self.values, self._fail)

    def wait(self, timeout: float | None, is_enough: Callable[[], bool] = bool) -> bool:
        """Collects until `is_enough` or the end. Returns False if the time ran out first."""
        seconds = math.inf if timeout is None else max(timeout, 0)
        deadline = time.monotonic() + seconds
        while True:
            self._await_news(seconds)
            if self.collect() or is_enough():
                return True
            if (seconds := deadline - time.monotonic()) <= 0:
                return False

    def outcome(self) -> tuple[bool, Any]:
        """Of a call that is over: whether it succeeded, and its result or its error."""
        raise NotImplementedError

    def _feed(self, seconds: float) -> Feeding:
        raise NotImplementedError

    def _await_news(self, seconds: float) -> None:
        try:
            self.job.wait(seconds)
        except KeyboardInterrupt:
            self.runtime.was_interrupted = True
            raise

    def _open(
        self, function: object, pickler: Pickler | None, name: str, options: _core.JobOptions
    ) -> _core.PoolJob:
        engine = self.runtime.engine
        job = engine and engine.open(
            function, pickler and pickler.dumps, name, options, self._tether
        )
        if job is None:
            raise PoolClosedError
        return job

    def _note_unsent(self, index: int, error: BaseException) -> None:
        if self._unsent is None:
            self._unsent = {}
        self._unsent[index] = error

    def _fail(self, index: int | None, outcome: str, content: Any) -> object:
        """Returns what stands in the item's place."""
        translator = self.runtime.options.translator
        if index is None:
            if self.fatal is None:
                self.fatal = translator.of_job(outcome, content)
            return None
        if self._unsent and index in self._unsent:
            return self._place(index, self._unsent[index])
        if content is None:  # An earlier error makes this one needless.
            return None
        return self._place(index, translator.of_item(index, outcome, content))

    def _place(self, index: int, error: BaseException) -> object:
        if self._error is None or index <= self._error[0]:
            self._error = (index, error)
        return error


class SingleCall(Call):
    __slots__ = ("_item",)

    def __init__(
        self, runtime: PoolRuntime, function: Any, args: Iterable[Any], kwargs: Mapping[str, Any]
    ) -> None:
        super().__init__(runtime)
        self._item: object = (function, args, kwargs)
        if self._keep_here is not None and runtime.spread and runtime.spread.has_standing_arrays:
            self._keep_here(_IN_SINGLE_CALL)
        name = _name_of(function) if _core.is_tracing() else "call"
        if (seeder := runtime.seeder(is_single=True)) is None:
            self.job = self._open(None, None, name, _SINGLE)
        else:
            task = (None, int(ArgumentStyle.CALL), seeder, True, 1)
            self.job = self._open(task, runtime.make_pickler(), name, _SINGLE)

    def outcome(self) -> tuple[bool, Any]:
        if self.fatal is not None:
            return False, self.fatal
        return self._error is None, self.values[0]

    def _feed(self, seconds: float) -> Feeding:
        if not self.job.has_room():
            return Feeding.BLOCKED
        pickler = self.runtime.borrow_pickler()
        if self.runtime.spread:
            pickler.keep_here, pickler.shared_arrays_stay = self._keep_here, _IN_SINGLE_CALL
        self.job.send_only_item(self._item, pickler.dumps, self._note_unsent)
        self._item, self._classes = None, pickler.sent_classes or None
        self.runtime.return_pickler(pickler)
        return Feeding.DONE


class MapCall(Call):
    __slots__ = ("_bar", "_items", "_may_block", "_options", "count")

    def __init__(
        self, runtime: PoolRuntime, function: Any, items: Iterable[Any], options: MapOptions
    ) -> None:
        super().__init__(runtime)
        if options.fail_fast and options.return_exceptions:
            raise ValueError("fail_fast and return_exceptions cannot both be set.")
        self._options = options
        self._items: Iterator[Any] = iter(items)
        self.count = count = len(items) if isinstance(items, Sized) else None
        chunk = self._chunk(count)
        span = chunk or self._standard_chunk(count)
        pickler = runtime.make_pickler()
        pickler.keep_here = self._keep_here
        self._classes = pickler.sent_classes
        self._bar = _bar_for(runtime.options.progress, count)
        self.job = self._open_map(function, pickler, chunk, span)
        self._may_block = not _is_container(items)
        if not (is_settled := _is_settled(items)):
            pickler.shared_arrays_stay = _FROM_ITERATOR
        self.job.prepare_to_feed(pickler, self._may_block, is_settled, max(span, 16))

    def start(self) -> None:
        if self._options.read_ahead is None:
            super().start()
        else:
            self.job.confirm()
            self.runtime.stream_feeders.add(self, may_block=self._may_block)

    def run(self) -> None:
        """In place of `start`, for a caller that would only wait. It spares two threads from taking
        turns with Python's lock."""
        if self.runtime.backlog.has_calls():
            return self.start()
        self.job.confirm()
        while (state := self._feed(_FEEDING_TIME)) is not Feeding.DONE:
            if state is Feeding.BLOCKED:
                self.job.ask_for_room()
                self._await_news(math.inf)
            self.collect()
        return None

    def collect(self) -> bool:
        is_over = super().collect()
        if self._bar is not None:
            self._bar.update(self.job.collected - self._bar.n)
            if is_over:
                self._bar.close()
        return is_over

    def outcome(self) -> tuple[bool, Any]:
        if self._error is not None and self._options.fail_fast:
            return False, self._error[1]
        if self.fatal is not None:
            return False, self.fatal
        if self._error is not None and not self._options.return_exceptions:
            return False, self._error[1]
        return True, self.values

    def _chunk(self, count: int | None) -> int:
        """Zero for adaptive."""
        if self._options.chunksize is not None:
            if (chunk := operator.index(self._options.chunksize)) < 1:
                raise ValueError(f"Chunksize must be 1+, not {chunk}")
            return min(chunk, 1 << 26)
        return 0 if self.runtime.options.tasks_per_worker is None else self._standard_chunk(count)

    def _standard_chunk(self, count: int | None) -> int:
        if self._options.is_stream or count is None:
            return 1
        return _core.stdlib_chunk(count, self.runtime.workers)

    def _open_map(self, function: Any, pickler: Pickler, chunk: int, span: int) -> _core.PoolJob:
        options, name = self._options, _name_of(function)
        job_options = _core.JobOptions(
            is_map=True,
            chunk=chunk,
            is_prompt=options.is_stream,
            is_ordered=options.is_ordered,
            fails_fast=options.fail_fast,
            bound=options.read_ahead,
        )
        seeder = self.runtime.seeder(is_single=False)
        if seeder is not None and chunk == 0:
            span = 1  # Results must not depend on which items a worker has had.
        reports_all = options.is_stream or options.return_exceptions

        def open_for(function: object, style: ArgumentStyle) -> _core.PoolJob:
            task = (function, int(style), seeder, reports_all, span)
            return self._open(task, pickler, name, job_options)

        try:
            job = open_for(function, options.style)
        except PoolClosedError:
            raise
        except Exception as error:
            if is_interruption(error):
                raise
            # As in the standard library, this is reported with the results.
            self.fatal, self._items = error, iter(())
            return open_for(None, ArgumentStyle.CALL)
        if not pickler.sent_handle:
            return job
        job.cancel()
        arguments = self._items if options.style is ArgumentStyle.STAR else zip(self._items)
        self._items = zip(itertools.repeat(function), arguments, itertools.repeat({}))
        return open_for(None, ArgumentStyle.CALL)

    def _feed(self, seconds: float) -> Feeding:
        if (state := self.job.feed(self._items, self._note_unsent, seconds)) is Feeding.DONE:
            self._items = iter(())
        return state

    def _await_news(self, seconds: float) -> None:
        super()._await_news(seconds if self._bar is None else min(seconds, _PROGRESS_INTERVAL))

    def _place(self, index: int, error: BaseException) -> object:
        options = self._options
        if options.is_stream and not options.return_exceptions:
            if isinstance(error, StopIteration):  # It would end the caller's loop unnoticed.
                cause = error
                error = WorkerError(f"item {index} failed: it raised StopIteration", index)
                error.__cause__ = cause
            return Failure(_named(error, index))
        if options.fail_fast:  # Only this side knows of a result that cannot be unpickled.
            self.job.cancel()
        error = _named(error, index)
        return error if options.is_stream else super()._place(index, error)


def _named(error: BaseException, index: int) -> BaseException:
    """It writes to the `__dict__`, since some exceptions refuse new attributes."""
    note = f"It was raised for item {index} of the map."
    notes = vars(error).get("__notes__")
    notes = list(notes) if isinstance(notes, list | tuple) else []
    vars(error).update(shoal_index=index, __notes__=notes if note in notes[-1:] else [*notes, note])
    return error


def _is_container(items: object) -> bool:
    return type(items) in _CONTAINERS or type(items) is getattr(
        sys.modules.get("numpy"), "ndarray", None
    )


def _is_settled(items: object) -> bool:
    """Whether all its items exist already. If not, it may change one object for each of them."""
    iterate = getattr(type(items), "__iter__", None)
    library = str(getattr(iterate, "__module__", None)).partition(".")[0]
    if library == "tqdm":
        return _is_settled(getattr(items, "iterable", None))
    is_sequence = iterate in (list.__iter__, tuple.__iter__) or type(items) is collections.UserList
    return _is_container(items) or is_sequence or (library == "pandas" and hasattr(items, "array"))


def _bar_for(progress: bool | Mapping[str, Any], count: int | None) -> Any:
    if not isinstance(progress, Mapping) and not progress:
        return None
    from tqdm.auto import tqdm

    return tqdm(**{"total": count, **(progress if isinstance(progress, Mapping) else {})})


def _name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None)
    if not isinstance(name, str):
        name = "map" if function is None else type(function).__name__
    return name if name.isprintable() else ascii(name)
