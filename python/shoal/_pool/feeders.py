"""The threads that send a pool its items, for calls that cannot do that at once."""

from __future__ import annotations

import _queue
import collections
import contextvars
import dataclasses
import itertools
import threading
from typing import Protocol

from shoal import _core
from shoal._base.background import start_thread

_MOST_LANES = 8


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


@dataclasses.dataclass(slots=True)
class _Stream:
    call: Fed
    may_block: bool
    lane: int = 0
    context: contextvars.Context = dataclasses.field(default_factory=contextvars.Context)


class StreamFeeders:
    """Reads the inputs of `imap`, in lanes that each have a thread.

    Lane 0 reads containers. An iterator may block, or depend on its thread as SQLite's do, so it
    gets another lane and stays there. Beyond a few, iterators share lanes. One moves to a new lane
    only if the thread of its own is stuck in another.
    """

    def __init__(self, engine: _core.PoolEngine) -> None:
        self._streams: dict[int, _Stream] = {}
        self._lock = threading.Lock()
        self._loads: dict[int, int] = {}  # The number of streams in each lane but the first.
        self._numbers = itertools.count(1)
        self._start_thread(engine, 0)

    def add(self, call: Fed, *, may_block: bool) -> None:
        self._streams[call.job.id] = _Stream(call, may_block)
        call.job.enlist(0)

    def end(self) -> None:
        """Call it once all jobs are over."""
        self._streams.clear()

    def _start_thread(self, engine: _core.PoolEngine, lane: int) -> None:
        start_thread("shoal-pool", lambda: self._serve(engine, lane), lambda: bool(self._streams))

    def _serve(self, engine: _core.PoolEngine, lane: int) -> None:
        while (job_id := engine.next_stream(lane)) is not None:
            self._take_turn(engine, lane, job_id)
            with self._lock:
                if self._loads.get(lane) == 0:
                    del self._loads[lane]
                    engine.leave_lane(lane)
                    return

    def _take_turn(self, engine: _core.PoolEngine, lane: int, job_id: int) -> None:
        if (stream := self._streams.get(job_id)) is None:
            return
        if lane == 0 and stream.may_block:
            self._move(engine, stream)
        elif stream.context.run(stream.call.feed_in_background) is _core.Feeding.DONE:
            self._streams.pop(job_id, None)
            with self._lock:
                self._leave(stream)
            return
        stream.call.job.enlist(stream.lane)

    def _move(self, engine: _core.PoolEngine, stream: _Stream) -> None:
        with self._lock:
            if stream.lane == 0 and len(self._loads) >= _MOST_LANES:
                lane = min(self._loads, key=self._loads.__getitem__)
            else:
                try:
                    self._start_thread(engine, lane := next(self._numbers))
                except RuntimeError:  # Python is exiting, or has no more threads.
                    lane, stream.may_block = 0, False
            self._leave(stream)
            stream.lane = lane
            if lane != 0:
                self._loads[lane] = self._loads.get(lane, 0) + 1

    def _leave(self, stream: _Stream) -> None:
        if stream.lane != 0:
            self._loads[stream.lane] -= 1
