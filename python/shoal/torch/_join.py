"""Lets ranks have different numbers of batches.

Before each thing that it does with the others, a rank that still has batches announces it. A rank
that has joined listens, and then does its part.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from torch.distributed.algorithms.join import JoinHook

from shoal._errors import Error, MismatchError
from shoal.torch._gradients import Cause

if TYPE_CHECKING:
    from shoal.torch._replica import Replica


class Event(enum.IntEnum):
    JOINED = 0
    BUFFERS = enum.auto()
    FORWARD = enum.auto()
    """A step is to follow."""
    LONE_FORWARD = enum.auto()
    SYNCED_NORMS = enum.auto()
    """A rank that has joined can take no part in those."""
    STEP_AFTER_BACKWARD = enum.auto()
    STEP_ON_READ = enum.auto()


_STEPS = {Cause.BACKWARD: Event.STEP_AFTER_BACKWARD, Cause.READ: Event.STEP_ON_READ}
_CAUSES = {event: cause for cause, event in _STEPS.items()}
_WITHIN_ITERATION = Event.BUFFERS, Event.FORWARD, Event.SYNCED_NORMS


class Joining(JoinHook):  # type: ignore[misc]
    """`notify` is for PyTorch's `Join`, which wants to hear of each iteration's start."""

    def __init__(
        self,
        replica: Replica,
        *,
        divides_by_all: bool,
        sends_buffers: bool,
        throws: bool = False,
        notify: Callable[[], object] = lambda: None,
    ) -> None:
        self._replica: Replica = weakref.proxy(replica)  # Which holds this.
        self._divides_by_all = divides_by_all
        self._sends_buffers = sends_buffers
        self._throws = throws
        self._notify = notify
        self._is_in_iteration = False
        self._active = np.arange(replica.group.size)

    @property
    def source(self) -> int:
        """The rank whose buffers count, and in the end its weights. DDP takes the highest too."""
        return int(self._active[-1])

    def announce(self, event: Event) -> None:
        if not self._is_in_iteration:
            self._notify()
        self._exchange(event)
        self._is_in_iteration = event in _WITHIN_ITERATION

    def announce_step(self, cause: Cause) -> float:
        """Returns what the mean over all ranks is to be multiplied by."""
        self.announce(_STEPS[cause])
        return 1 if self._divides_by_all else self._replica.group.size / len(self._active)

    def _exchange(self, own: Event) -> Event:
        events = self._replica.group.all_gather(np.array([own], np.uint8))
        active = events.nonzero()[0]
        if not active.size:
            return Event.JOINED
        self._active = active
        if self._throws and len(active) < len(events):
            raise Error(f"DataParallel.join: rank {events.argmin()} has exhausted its inputs.")
        if (events[active] != events[self.source]).any():
            raise MismatchError(
                "DataParallel.join: the ranks that still have batches make different passes."
            )
        if events[self.source] == Event.SYNCED_NORMS and len(active) < len(events):
            raise Error(
                f"DataParallel.join: rank {events.argmin()} has exhausted its inputs, but the "
                "model's SyncBatchNorm needs all ranks. Give all as many batches."
            )
        return Event(events[self.source])

    def main_hook(self) -> bool:
        """Takes part in one iteration of the others. Returns False once all have joined."""
        self._replica.flush()
        while (event := self._exchange(Event.JOINED)) in _WITHIN_ITERATION:
            if event is Event.BUFFERS:
                self._replica.send_buffers(self.source)
        if event in _CAUSES:
            self._replica.gradients.step_with_zeros(_CAUSES[event])
        return event is not Event.JOINED

    def post_hook(self, is_last_joiner: bool) -> None:
        self._replica.take_all_from(self.source, self._sends_buffers)
