"""Calls that run in the background."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from shoal import _core
from shoal._base import exit as _exit

Result = TypeVar("Result")


class _Finished:
    """Stands for a call that has needed no wait. Built-in methods spare it a Python frame."""

    def __init__(self, result: object) -> None:
        self.done = itertools.repeat(True).__next__
        self.wait: Callable[[], Any] = itertools.repeat(result).__next__


class Work(Generic[Result]):
    """A call made with `async_op=True`. Leave its arrays alone until it is done.

    The call goes on even if this object is dropped. If it fails and nobody has waited for it, the
    process prints its error at exit, and its exit status is not 0.
    """

    __module__ = "shoal"
    __slots__ = ("_call",)

    def __init__(self, call: _core.PendingCall | _Finished) -> None:
        """Not for users: a Group makes these."""
        self._call = call

    def done(self) -> bool:
        """Whether `wait` would return or raise at once."""
        return self._call.done()

    def wait(self) -> Result:
        """Waits for the call, and returns its result or raises its error. May be called again."""
        return self._call.wait()  # type: ignore[no-any-return]


SENT: Work[None] = Work(_Finished(None))
FROM_NO_RANK: Work[int] = Work(_Finished(_core.no_rank))


def wait_all(works: Iterable[Work[Any]]) -> list[Any]:
    """Waits for all of `works`. Returns their results in order, or then raises the first error."""
    results, first_error = [], None
    for work in list(works):  # A generator may start the calls, which may need each other.
        try:
            results.append(work.wait())
        except RuntimeError as error:
            first_error = first_error or error
    if first_error is not None:
        raise first_error
    return results


def conclude(outcome: Any, finish: Callable[[Any], Any], async_op: bool) -> Any:
    """What a method returns for the core's `outcome`, of which `finish` makes the result."""
    return Work(outcome.then(finish)) if async_op else finish(outcome)


def _finish_calls() -> None:
    """At exit, finishes what peers depend on, unless the program is failing."""
    if _exit.is_dying():
        return
    for message in dict.fromkeys(_core.finish_calls()):
        _exit.fail()
        print(f"shoal: a call that nobody waited for failed: {message}", file=sys.stderr)
    if _core.end_groups():
        _exit.fail()


drop_finished = _core.drop_finished_calls
_exit.on_exit(_exit.Stage.BACKGROUND_CALLS, _finish_calls)
