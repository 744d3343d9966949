"""The thread that runs a pool's callbacks, and completes its futures."""

from __future__ import annotations

import contextlib
import threading
import traceback
from collections.abc import Callable
from typing import Any, Protocol

from shoal import _core
from shoal._base.background import start_thread


class Watched(Protocol):
    job: _core.PoolJob

    def collect(self) -> bool: ...
    def wait(self, timeout: float | None) -> bool: ...
    def give_up(self, error: BaseException) -> None: ...


class Courier:
    """It collects the results of the calls that it watches, and delivers each when it is over."""

    def __init__(self, engine: _core.PoolEngine, at_end: Callable[[], None]) -> None:
        self._watched: dict[int, tuple[Watched, Callable[[Any], None]]] = {}
        self._is_delivering = self._has_ended = False
        self._thread = start_thread(
            "shoal-pool", lambda: self._serve(engine, at_end), self.has_calls
        )

    def watch(self, call: Watched, deliver: Callable[[Any], None]) -> None:
        try:
            self._watched[call.job.id] = (call, deliver)
            call.job.watch()
        except BaseException:  # An interruption must not leave it listed for ever.
            call.job.watch()
            raise
        if self._has_ended:
            self._look_at(call.job.id)

    def has_calls(self) -> bool:
        return bool(self._watched) or self._is_delivering

    def deliveries(self) -> list[tuple[Watched, Callable[[Any], None]]]:
        """Those that are still to come, in the order of their calls."""
        return list(self._watched.copy().values())

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def join(self) -> None:
        if not self.is_current():
            self._thread.join()

    def _serve(self, engine: _core.PoolEngine, at_end: Callable[[], None]) -> None:
        while ids := engine.jobs_with_news():
            self._is_delivering = True
            for each in ids:
                self._look_at(each)
            self._is_delivering = False
        self._has_ended = True
        for each in self._watched.copy():
            self._look_at(each)
        at_end()

    def _look_at(self, job_id: int) -> None:
        if (watched := self._watched.get(job_id)) is None:
            return
        call, deliver = watched
        try:
            is_over = call.collect() or (call.job.is_over and call.wait(None))
        except BaseException as error:
            call.give_up(error)
            is_over = True
        try:
            if is_over and self._watched.pop(job_id, None) is not None:
                deliver(call)
        except BaseException:  # The other callbacks must still run.
            with contextlib.suppress(Exception):
                traceback.print_exc()
