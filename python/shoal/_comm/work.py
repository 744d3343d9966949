"""Calls that run in the background."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from shoal import _core
from shoal._base import exit as _exit

Result = TypeVar("Result")


class Work(Generic[Result]):
    """A call made with `async_op=True`. Leave its arrays alone until it is done.

    The call goes on even if this object is dropped. If it fails and nobody has waited for it, the
    process prints its error at exit, and its exit status is not 0.
    """

    __module__ = "shoal"
    __slots__ = ("_awaited", "_call", "_finish", "_is_receive", "_result")

    def __init__(
        self, call: _core.PendingCall, finish: Callable[[Any], Result], is_receive: bool = False
    ) -> None:
        """Not for users: a Group makes these."""
        self._call = call
        self._finish = finish
        self._is_receive = is_receive
        self._result: list[Result] = []
        self._awaited: set[bool] = set()
        """Empty until a wait has raised. It outlives this object, and so its arrays."""
        _in_flight.add(self)

    def done(self) -> bool:
        """Whether `wait` would return or raise at once."""
        done = self._call.done()
        if done and _in_flight.discard(self) and self._call.failed():
            self._keep_error()
        return done

    def _keep_error(self) -> None:
        from shoal._errors import Error, PeerError  # Most ranks never see an error.

        try:
            self._call.wait()
        except RuntimeError as error:
            # A receive may be left over, and a plain Error means that this rank gave the call up.
            is_left_over = self._is_receive and isinstance(error, PeerError)
            if not (self._awaited or is_left_over or type(error) is Error):
                _in_flight.errors.append((str(error), self._awaited))

    def _mark_as_awaited(self) -> None:
        self._awaited.add(True)

    def wait(self) -> Result:
        """Waits for the call, and returns its result or raises its error. May be called again."""
        try:
            outcome = self._call.wait()
        except RuntimeError:
            self._mark_as_awaited()
            self.done()
            raise
        _in_flight.discard(self)
        if not self._result:
            self._result.append(self._finish(outcome))
        return self._result[0]


def hold(call: _core.PendingCall, *, is_receive: bool = False) -> Work[Any]:
    """A Work whose result is the core's own."""
    return Work(call, lambda outcome: outcome, is_receive)


class _InFlight:
    """Keeps unfinished calls alive, because the core gives up a call that nobody holds."""

    _FEW = 32

    def __init__(self) -> None:
        self._works: dict[Work[Any], bool] = {}
        self._sweep_at = 0
        self.errors: list[tuple[str, set[bool]]] = []

    def add(self, work: Work[Any]) -> None:
        # Sweeping less often as the set grows keeps the cost per call constant.
        if len(self._works) < self._FEW or len(self._works) >= self._sweep_at:
            self.sweep()
        self._works[work] = True
        _core.unclaimed_calls.discard(work._call)
        if _core.unclaimed_calls:  # Left by an interruption, or another thread's.
            _core.unclaimed_calls -= {each for each in _core.unclaimed_calls.copy() if each.done()}

    def sweep(self) -> None:
        for each in self._works.copy():
            each.done()
        self._sweep_at = 2 * len(self._works)

    def discard(self, work: Work[Any]) -> bool:
        """Returns whether it was there."""
        return self._works.pop(work, False)

    def clear(self) -> None:
        self._works.clear()
        _core.unclaimed_calls.clear()
        self.errors.clear()

    def drain(self) -> None:
        """At exit, finishes what peers depend on, unless the program is failing."""
        if _exit.is_dying():
            return
        for work in self._works.copy():
            if not work._is_receive:
                with contextlib.suppress(RuntimeError):
                    work._call.wait()
            work.done()
        errors, self.errors = self.errors, []
        for message in dict.fromkeys(message for message, awaited in errors if not awaited):
            _exit.fail()
            print(f"shoal: a call that nobody waited for failed: {message}", file=sys.stderr)


_in_flight = _InFlight()
drop_finished = _in_flight.sweep
_exit.on_exit(_exit.Stage.BACKGROUND_CALLS, _in_flight.drain)
os.register_at_fork(after_in_child=_in_flight.clear)
