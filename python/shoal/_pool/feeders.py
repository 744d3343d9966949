"""The threads that send a pool its items, for calls that cannot do that at once."""

from __future__ import annotations

import _queue
import collections
import threading
from typing import Protocol

from shoal import _core
from shoal._base.background import start_thread


class Fed(Protocol):
    job: _core.PoolJob

    def feed_in_background(self) -> _core.Feeding:
        """Never raises."""


class Backlog:
    """Feeds calls whose items are all there, in their order, as the queue finds room."""

    def __init__(self) -> None:
        self._calls: collections.deque[Fed] = collections.deque()
        self._wakes: _queue.SimpleQueue[bool] = _queue.SimpleQueue()  # gevent replaces `queue`'s.
        self._thread = start_thread("shoal-pool", self._serve, self.has_calls)

    def has_calls(self) -> bool:
        return bool(self._calls)

    def add(self, call: Fed) -> None:
        self._calls.append(call)
        if self._wakes.empty():
            self._wakes.put(True)

    def end(self) -> None:
        """Call it once all jobs are over."""
        self._wakes.put(False)
        self._thread.join(1)  # It may be in the middle of pickling, but has nothing to wait for.

    def _serve(self) -> None:
        while self._wakes.get():
            while self._calls:
                self._feed(self._calls[0])
                self._calls.popleft()

    @staticmethod
    def _feed(call: Fed) -> None:
        while (state := call.feed_in_background()) is not _core.Feeding.DONE:
            if state is _core.Feeding.BLOCKED:
                call.job.wait_for_room()


class StreamFeeders:
    """Reads the inputs of `imap`, which may block or never end.

    One thread serves all streams in turn. A spare one takes over if it gets stuck in an input.
    """

    def __init__(self, engine: _core.PoolEngine) -> None:
        self._streams: dict[int, Fed] = {}
        self._lock = threading.Lock()
        self._free = 1
        self._start_thread(engine)

    def add(self, call: Fed) -> None:
        self._streams[call.job.id] = call
        call.job.enlist()

    def end(self) -> None:
        """Call it once all jobs are over."""
        self._streams.clear()

    def _start_thread(self, engine: _core.PoolEngine) -> None:
        start_thread("shoal-pool", lambda: self._serve(engine), lambda: bool(self._streams))

    def _serve(self, engine: _core.PoolEngine) -> None:
        while (job_id := engine.next_stream()) is not None:
            self._leave_a_spare(engine)
            self._take_turn(job_id)
            with self._lock:
                if self._free > 1:
                    return
                self._free += 1

    def _leave_a_spare(self, engine: _core.PoolEngine) -> None:
        with self._lock:
            self._free -= 1
            if self._free == 0:
                try:
                    self._start_thread(engine)
                except RuntimeError:  # Python is exiting, or has no more threads. One can do.
                    return
                self._free = 1

    def _take_turn(self, job_id: int) -> None:
        if (call := self._streams.get(job_id)) is None:
            return
        if call.feed_in_background() is _core.Feeding.DONE:
            self._streams.pop(job_id, None)
        else:
            call.job.enlist()
