"""Errors on their way from a worker to the caller."""

from __future__ import annotations

import concurrent.futures
import contextlib
import multiprocessing.pool
import pickle
import reprlib
import traceback
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, _RemoteTraceback
from typing import Any

from shoal._errors import Error, TimeoutError, WorkerError
from shoal._pool.interrupts import ignoring_errors
from shoal._pool.values.pickling import Reduced

Dumps = Callable[[object], tuple[bytes, list[memoryview]]]
# The pickled exception, its last line, its traceback and, if a result could not be sent, the repr
# of each of the two.
Packed = tuple[bytes, str, str, tuple[str, str] | None]


def pack(dumps: Dumps, error: BaseException, *unsent_result: object) -> Packed:
    """Never raises."""
    line = _text(_line_of, error) or _text(_plain_line_of, error) or "an error"
    text = _text(_traceback_of, error) or f"{_text(_plain_traceback_of, error)}{line}\n"
    unsent = (
        (_repr_of(error, repr), _repr_of(unsent_result[0], reprlib.repr)) if unsent_result else None
    )
    try:
        return _pickle(error, dumps), line, text, unsent
    except BaseException:
        return b"", line, text, unsent


def _text(describe: Callable[[Any], str], value: object) -> str:
    """Empty if that fails in any way. It is never of a subclass, which might not travel."""
    try:
        return "".join(("", describe(value)))
    except BaseException:
        return ""


def _line_of(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def _plain_line_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {_text(str, error)}".removesuffix(": ")


def _traceback_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))


def _plain_traceback_of(error: BaseException) -> str:
    frames = traceback.format_tb(error.__traceback__)
    return "".join(["Traceback (most recent call last):\n", *frames])


def _repr_of(value: object, describe: Callable[[Any], str]) -> str:
    return _text(describe, value) or object.__repr__(value)


def _pickle(error: BaseException, dumps: Dumps) -> bytes:
    """Pickle calls an exception's class with its `args`, which few constructors expect."""
    with contextlib.suppress(BaseException):
        data = _in_band(error, dumps)
        if _is_alike(_load(data), error):
            return data
    _, arguments, *_ = _builtin_base(type(error)).__reduce__(error)
    if not _travels(arguments, dumps):
        arguments = (_text(str, error) or type(error).__name__,)
    attributes = {name: value for name, value in vars(error).items() if _travels(value, dumps)}
    rebuilt = Reduced(_rebuild, type(error), arguments, attributes)
    return _in_band(rebuilt, dumps) if _travels(rebuilt, dumps) else b""


def _travels(value: object, dumps: Dumps) -> bool:
    with contextlib.suppress(BaseException):
        _load(_in_band(value, dumps))
        return True
    return False


def _in_band(value: object, dumps: Dumps) -> bytes:
    data, buffers = dumps(value)
    return pickle.dumps((data, [bytearray(each) for each in buffers]))


def _load(data: bytes) -> Any:
    data, buffers = pickle.loads(data)
    return pickle.loads(data, buffers=buffers)


def _is_alike(copy: BaseException, error: BaseException) -> bool:
    has_own_way = type(error).__reduce__ is not BaseException.__reduce__
    return isinstance(copy, BaseException) and (has_own_way or str(copy) == str(error))


def _builtin_base(kind: type) -> Any:
    return next(each for each in kind.__mro__ if each.__module__ == "builtins")


def _rebuild(kind: Any, arguments: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    base = _builtin_base(kind)
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    vars(error).update(attributes)
    return error


class TaskTimeoutError(WorkerError, TimeoutError):
    pass


class BrokenWorkerError(WorkerError, BrokenProcessPool):
    pass


class BrokenTimeoutError(TaskTimeoutError, BrokenProcessPool):
    pass


class BrokenPoolError(Error, BrokenProcessPool):
    pass


class Translator:
    """Makes the exceptions that multiprocessing.Pool's callers expect from the core's results."""

    crashed: type[WorkerError] = WorkerError
    timed_out: type[WorkerError] = TaskTimeoutError
    stopped: type[Error] = Error
    remote_traceback: type[Exception] = multiprocessing.pool.RemoteTraceback  # type: ignore[attr-defined]

    def of_item(self, index: int, outcome: str, content: Any) -> BaseException:
        if outcome == "unreadable":
            assert isinstance(content, BaseException)
            return content
        if outcome == "error":
            return self._unpack(content, index)
        kinds: dict[str, type[WorkerError]] = {
            "crashed": self.crashed,
            "timed_out": self.timed_out,
            "unmoved": WorkerError,
        }
        return kinds[outcome](f"item {index} failed: {content}", index)

    def of_job(self, outcome: str, content: Any) -> BaseException:
        if outcome == "start_failure":
            return self._of_initializer(self._unpack(content, None), content[1])
        if outcome == "cancelled":
            return concurrent.futures.CancelledError()
        return self.stopped(content)

    def _unpack(self, packed: Packed, index: int | None) -> BaseException:
        data, line, text, unsent = packed
        error: BaseException | None = None
        with ignoring_errors():
            error = _load(data)
        if error is not None and unsent is not None:
            error = self._of_unsent(error, unsent)
        if error is None or not self._may_raise(error):
            error = (
                Error(f"a worker could not start: {line}")
                if index is None
                else WorkerError(f"item {index} failed: {line}", index)
            )
        error.__cause__ = self.remote_traceback(f'\n"""\n{text}"""')
        return error

    def _may_raise(self, error: BaseException) -> bool:
        """A task's SystemExit would end the caller without a word."""
        return isinstance(error, Exception)

    def _of_initializer(self, error: BaseException, line: str) -> BaseException:
        return error

    def _of_unsent(self, error: BaseException, shown: tuple[str, str]) -> BaseException:
        return multiprocessing.pool.MaybeEncodingError(*map(_Shown, shown))  # type: ignore[attr-defined,no-any-return]


class ExecutorTranslator(Translator):
    """Makes those that ProcessPoolExecutor's callers expect."""

    crashed = BrokenWorkerError
    timed_out = BrokenTimeoutError
    stopped = BrokenPoolError
    remote_traceback = _RemoteTraceback

    def _may_raise(self, error: BaseException) -> bool:
        return True

    def _of_initializer(self, error: BaseException, line: str) -> BaseException:
        broken = BrokenPoolError(f"a worker could not start: {line}")
        broken.__cause__ = error
        return broken

    def _of_unsent(self, error: BaseException, shown: tuple[str, str]) -> BaseException:
        return error


class _Shown(str):
    __repr__ = str.__str__
