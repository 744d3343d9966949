"""Carries the core's packets between nodes over Gloo.

A receive from any sender costs a round trip before each packet, and that trip queues behind the
data going the other way. So a sender of large packets opens a track: a tag of its own, on which the
receiver keeps receives posted for this one sender. The packet `_SWITCH` opens it, and closes it
again.
"""

from __future__ import annotations

import collections
import contextlib
import datetime
import functools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from shoal import _core
from shoal._base import exit as _exit
from shoal._base.background import adopt_threads, never, start_thread

# The core has the deadlines. One of Gloo's own would close every connection when it passes.
_NEVER = datetime.timedelta(days=36500)
# Gloo sends only into a receive that is posted, so this many keep the link busy.
_POSTED_RECEIVES = 16
_TIMEOUT_AFTER_FAILURE = 5.0
_COMMON, _TRACK, _UNUSED_TAG = range(3)
# A track costs its receiver a thread and an inbox.
_LARGE, _MOST_TRACKS = 64 << 10, 16
# The core's packets begin with a version, which is never 0.
_SWITCH = np.zeros(4, np.uint8)


def _is_switch(room: Any) -> bool:
    return bool(room.data[: len(_SWITCH)] == _SWITCH.data)


@contextlib.contextmanager
def _new_threads_never_preempt() -> Iterator[None]:
    """Gloo's thread spins while another holds a connection's lock, so it must not take that CPU.

    Threads inherit the policy of the one that starts them. One that the user chose stays.
    """
    is_changed = False
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            is_changed = True
    try:
        yield
    finally:
        if is_changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _native_threads() -> set[int]:
    """The ids of those that Python has not started."""
    every = {int(each) for each in os.listdir("/proc/self/task")}
    return every.difference(each.native_id for each in threading.enumerate())


class _LentStore(dist.Store):  # type: ignore[misc]
    """Gloo keeps its store. A server that outlived its group would answer the next one's ranks."""

    def __init__(self, store: Any) -> None:
        super().__init__()
        self.store = store

    def set(self, key: str, value: bytes) -> None:
        self.store.set(key, value)

    def get(self, key: str) -> Any:
        return self.store.get(key)

    def wait(self, *arguments: Any) -> None:
        self.store.wait(*arguments)


class _Inbox:
    """Receives that take turns."""

    def __init__(self, receive: Callable[[list[Any]], Any], count: int) -> None:
        self._receive = receive
        rooms = np.empty((count, _core.largest_packet), np.uint8)
        self._spare = [(room, torch.from_numpy(room)) for room in rooms]
        self._posted: collections.deque[tuple[Any, Any]] = collections.deque()

    def post(self) -> bool:
        """Returns whether there is a receive to take."""
        with contextlib.suppress(RuntimeError):
            while self._spare:
                work = self._receive([self._spare[-1][1]])
                self._posted.append((work, self._spare.pop()))
        return bool(self._posted)

    def take(self) -> tuple[Any, Any]:
        """Waits for the oldest receive. Returns it and its bytes, which last until `post`."""
        work, room = self._posted.popleft()
        self._spare.append(room)
        work.wait(_NEVER)
        return work, room[0]


class GlooTransport:
    """Runs until the bridge has no groups left, or until exit.

    Gloo's sends and receives can be waited for but not polled, so each kind of wait has a thread.
    """

    def __init__(
        self, bridge: _core.GlooBridge, store: Any, rank: int, size: int, timeout: float
    ) -> None:
        self._bridge = bridge
        self._timeout = timeout
        self._store = _LentStore(store)
        limit = datetime.timedelta(seconds=timeout)
        earlier = _native_threads()
        with _new_threads_never_preempt():
            self._gloo = dist.ProcessGroupGloo(self._store, rank, size, limit)
        self._disown_threads = adopt_threads(_native_threads() - earlier)
        if "TORCH_GLOO_LAZY_INIT" not in os.environ:  # All connections have been made.
            del self._store.store
        self._inboxes: list[_Inbox] = []
        self._tracks: list[threading.Thread] = []
        self._others = [each for each in range(size) if each != rank]
        self._sends: queue.SimpleQueue[tuple[int, Any] | None] = queue.SimpleQueue()
        self._is_ending = threading.Event()
        self._is_dying = self._is_closed = False
        self._poster = start_thread("shoal-gloo", self._post_sends, never)
        self._finisher = start_thread("shoal-gloo", self._finish_sends, never)
        self._receiver = start_thread("shoal-gloo", self._receive, never)
        _running.add(self)
        _exit.watch()
        self._closer = start_thread("shoal-gloo", self._close_when_done, never)

    def _lose(self, rank: int) -> None:
        self._bridge.lose(rank, "ended or lost its connection")

    def _post_sends(self) -> None:
        tags: dict[int, int] = {}  # Of the peers to which a track is or was open.
        while packets := self._bridge.take_outgoing():
            for rank, data, is_farewell in packets:
                if rank not in tags and len(data) >= _LARGE and len(tags) < _MOST_TRACKS:
                    self._send(_SWITCH, rank, _COMMON)
                    tags[rank] = _TRACK
                elif is_farewell and tags.get(rank) == _TRACK:  # Only that can end `_receive`.
                    self._send(_SWITCH, rank, _TRACK)
                    tags[rank] = _COMMON
                self._send(data, rank, tags.get(rank, _COMMON))
            del packets, data  # A call returns only once its packets have been dropped.
        self._sends.put(None)

    def _send(self, data: Any, rank: int, tag: int) -> None:
        try:
            self._sends.put((rank, self._gloo.send([torch.from_numpy(data)], rank, tag)))
        except RuntimeError:
            self._lose(rank)

    def _finish_sends(self) -> None:
        while send := self._sends.get():
            try:
                send[1].wait(_NEVER)
            except RuntimeError:
                self._lose(send[0])
            del send

    def _receive(self) -> None:
        inbox = self._new_inbox(functools.partial(_from_any, self._gloo))
        open_tracks: dict[int, threading.Thread] = {}
        # Nothing could wake this thread from a receive that is never answered.
        while not self._is_closed and self._bridge.expects_packets():
            # This fails from the moment that a peer dies with a packet on offer.
            if not inbox.post():
                for rank in self._others:
                    self._bridge.lose(rank, "is out of reach, since Gloo has lost a connection,")
                return
            # A failure does not name its peer. The next send to that one does.
            with contextlib.suppress(RuntimeError):
                work, room = inbox.take()
                rank = work._source_rank()
                # Its last packets come first. Gloo never ends a receive whose sender died halfway.
                if rank in open_tracks:
                    open_tracks.pop(rank).join(_TIMEOUT_AFTER_FAILURE)
                if _is_switch(room):
                    open_tracks[rank] = start_thread(
                        "shoal-gloo", functools.partial(self._receive_track, rank), never
                    )
                    self._tracks.append(open_tracks[rank])
                else:
                    self._bridge.deliver(rank, room)

    def _receive_track(self, rank: int) -> None:
        inbox = self._new_inbox(functools.partial(_from_track, self._gloo, rank))
        with contextlib.suppress(RuntimeError):
            while inbox.post() and not _is_switch(room := inbox.take()[1]):
                self._bridge.deliver(rank, room)

    def _new_inbox(self, receive: Callable[[list[Any]], Any]) -> _Inbox:
        # Many senders keep the link busy with few packets each.
        inbox = _Inbox(receive, _POSTED_RECEIVES if len(self._inboxes) <= _MOST_TRACKS else 2)
        self._inboxes.append(inbox)  # Its receives stay posted for as long as Gloo runs.
        return inbox

    def _close_when_done(self) -> None:
        while not (self._is_ending.wait(0.25) or self._bridge.is_abandoned()):
            pass
        # Closing a connection discards what is still on its way.
        has_failed = self._is_dying or self._bridge.has_seen_failure()
        self._bridge.take_leave(_TIMEOUT_AFTER_FAILURE if has_failed else self._timeout)
        self._bridge.close()
        self._finisher.join(1)
        self._is_closed = True
        # A thread that returns from PyTorch while Python shuts down aborts the process. A timeout
        # closes all connections, so that each thread either ends now or never wakes.
        for rank in self._others:
            with contextlib.suppress(RuntimeError):
                work = self._gloo.recv([torch.empty(1)], rank, _UNUSED_TAG)
                work.wait(datetime.timedelta(milliseconds=1))
        self._poster.join(1)
        self._finisher.join(1)
        end = time.monotonic() + 1
        for track in self._tracks:
            track.join(end - time.monotonic())
        self._receiver.join(0.02)
        self._disown_threads()
        _running.discard(self)


# As methods, these two would put a GlooTransport in a cycle, and keep Gloo open until a collection.
def _from_any(gloo: Any, room: list[Any]) -> Any:
    return gloo.recv_anysource(room, _COMMON)


def _from_track(gloo: Any, rank: int, room: list[Any]) -> Any:
    return gloo.recv(room, rank, _TRACK)


def _close_all() -> None:
    transports = _running.copy()
    for transport in transports:
        transport._is_dying = _exit.is_dying()
        transport._is_ending.set()
    for transport in transports:
        transport._closer.join()


_running: set[GlooTransport] = set()
_exit.on_exit(_exit.Stage.NETWORKS, _close_all)
os.register_at_fork(after_in_child=_running.clear)
