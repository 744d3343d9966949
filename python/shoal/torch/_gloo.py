"""Carries the core's packets between nodes over Gloo."""

from __future__ import annotations

import collections
import contextlib
import datetime
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from shoal import _core, _exit

# The core has the deadlines. One of Gloo's own would close every connection when it passes.
_NEVER = datetime.timedelta(days=36500)
# Gloo sends only into a receive that is posted, so this many keep the link busy.
_POSTED_RECEIVES = 16
_PATIENCE_AFTER_FAILURE = 5.0
_PACKETS, _UNUSED_TAG = 0, 1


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


class Carrier:
    """Runs until the bridge has no groups left, or until exit.

    Gloo's sends and receives can be waited for but not polled, so each kind of wait has a thread.
    """

    def __init__(
        self, bridge: _core.Bridge, store: Any, rank: int, size: int, timeout: float
    ) -> None:
        self._bridge = bridge
        self._timeout = timeout
        self._store = _LentStore(store)
        limit = datetime.timedelta(seconds=timeout)
        self._gloo = dist.ProcessGroupGloo(self._store, rank, size, limit)
        if "TORCH_GLOO_LAZY_INIT" not in os.environ:  # All connections have been made.
            del self._store.store
        self._posted: collections.deque[tuple[Any, Any]] = collections.deque()
        self._others = [each for each in range(size) if each != rank]
        self._sends: queue.SimpleQueue[tuple[int, Any] | None] = queue.SimpleQueue()
        self._is_ending = threading.Event()
        self._is_dying = self._is_closed = False
        self._poster = _start(self._post_sends)
        self._finisher = _start(self._finish_sends)
        self._receiver = _start(self._receive)
        _running.add(self)
        _exit.also_in_this_child()
        self._closer = _start(self._close_when_done)

    def _lose(self, rank: int) -> None:
        self._bridge.lose(rank, "ended or lost its connection")

    def _post_sends(self) -> None:
        while packets := self._bridge.take_outgoing():
            for rank, data in packets:
                try:
                    self._sends.put(
                        (rank, self._gloo.send([torch.from_numpy(data)], rank, _PACKETS))
                    )
                except RuntimeError:
                    self._lose(rank)
            del packets, data  # A call returns only once its packets have been dropped.
        self._sends.put(None)

    def _finish_sends(self) -> None:
        while send := self._sends.get():
            try:
                send[1].wait(_NEVER)
            except RuntimeError:
                self._lose(send[0])
            del send

    def _receive(self) -> None:
        posted = self._posted
        spare = [np.empty(_core.largest_packet, np.uint8) for _ in range(_POSTED_RECEIVES)]
        # Nothing could wake this thread from a receive that is never answered.
        while not self._is_closed and self._bridge.expects_packets():
            # This fails from the moment that a peer dies with a packet on offer.
            with contextlib.suppress(RuntimeError):
                while spare:
                    work = self._gloo.recv_anysource([torch.from_numpy(spare[-1])], _PACKETS)
                    posted.append((spare.pop(), work))
            if not posted:
                for rank in self._others:
                    self._bridge.lose(rank, "is out of reach, since Gloo has lost a connection,")
                return
            room, work = posted.popleft()
            # A failure does not name its peer. The next send to that one does.
            with contextlib.suppress(RuntimeError):
                work.wait(_NEVER)
                self._bridge.deliver(work._source_rank(), room)
            spare.append(room)

    def _close_when_done(self) -> None:
        while not (self._is_ending.wait(0.25) or self._bridge.is_abandoned()):
            pass
        # Closing a connection discards what is still on its way.
        has_failed = self._is_dying or self._bridge.has_seen_failure()
        self._bridge.take_leave(_PATIENCE_AFTER_FAILURE if has_failed else self._timeout)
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
        self._receiver.join(0.02)
        _running.discard(self)


def _start(body: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=body, name="shoal-gloo", daemon=True)
    thread.start()
    return thread


def _close_all() -> None:
    carriers = _running.copy()
    for carrier in carriers:
        carrier._is_dying = _exit.is_dying()
        carrier._is_ending.set()
    for carrier in carriers:
        carrier._closer.join()


_running: set[Carrier] = set()
_exit.on_exit(_exit.Stage.NETWORKS, _close_all)
os.register_at_fork(after_in_child=_running.clear)
