"""Schedules, planned and measured."""

from __future__ import annotations

import functools
import operator
import os
from typing import Any, Literal, NoReturn

from shoal import _core
from shoal._schedule.picture import Picture

_MOST_SLOWEST = 1_000_000


class Schedule:
    """How a job's items were spread over its workers, or would be. Times are in seconds.

    It comes from `plan` or a pool's `schedule`. A notebook shows its picture, and printing it also
    compares the policies.
    """

    __module__ = "shoal"

    workers: int
    items: int
    policy: Literal["naive", "stdlib", "adaptive", "fixed"]
    is_measured: bool
    chunksize: int | None
    """None under "adaptive"."""
    chunk_count: int
    last_chunk: int
    """The size of the chunk with the last item."""
    makespan: float
    """Until the last worker is done, with overhead."""
    ade: float
    """Busy time over workers times makespan, without overhead."""
    rde: float
    """`ade` over that at chunk size 1."""
    pe: float
    """Like `ade`, with overhead."""
    cv: float
    """The costs' standard deviation over their mean."""
    spread: Literal["dense", "wide"]
    """Whether `cv` is below 0.5."""
    is_running: bool
    """Whether the map was still going on. Items that were running count as far as they had come."""
    bytes_sent: int
    """Of the function and the items."""
    bytes_received: int
    pickling: float
    """What the parent spent on packing items and unpacking results."""
    _core: _core.Schedule

    def __init__(self) -> None:
        raise TypeError("a Schedule comes from shoal.plan() or a pool's schedule().")

    @classmethod
    def _of(cls, core: Any) -> Schedule:
        schedule = cls.__new__(cls)
        vars(schedule).update(core.figures(), _core=core)
        return schedule

    @property
    def busy(self) -> list[float]:
        """For each worker, the share of the makespan that it spends in items."""
        return self._core.busy()

    @property
    def cpu(self) -> list[float]:
        """For each worker of a real map, the CPU seconds that it used."""
        return self._core.cpu()

    @property
    def nodes(self) -> list[str]:
        """For each worker of a real map, the name of its node. That is "" in a pool of one node."""
        return self._core.nodes()

    @property
    def advice(self) -> str:
        """For a real map, one sentence on what limits it, and what to change."""
        return self._core.advice() if self.is_measured else ""

    @functools.cached_property
    def recommended_chunksize(self) -> int:
        """The fixed size to use for these costs and this overhead."""
        return self._core.recommended_size()

    def slowest(self, count: int = 5) -> list[tuple[int, float]]:
        """The index and the seconds of that many items, the slowest first."""
        if not 0 <= operator.index(count) <= _MOST_SLOWEST:
            raise ValueError(f"slowest: count must be from 0 to {_MOST_SLOWEST}, not {count}.")
        return self._core.slowest(operator.index(count))

    def compare(self) -> dict[str, Schedule]:
        """Plans for the same costs and overhead: "naive", "stdlib" and "adaptive"."""
        plans = map(Schedule._of, self._core.compare())
        return {each.policy: each for each in plans if not each.is_measured}

    def picture(self, *others: Schedule) -> Picture:
        """A row for each worker. `others` are drawn below, on the same time axis."""
        if not all(isinstance(each, Schedule) for each in others):
            raise TypeError("picture: expected other schedules.")
        return Picture._of(*_core.timeline([each._core for each in (self, *others)]))

    def curves(self) -> Picture:
        """How "naive" and "stdlib" divide every number of equal items up to this one."""
        return Picture._of(*self._core.curves())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves its picture, as `Picture.save` does."""
        self.picture().save(path)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Schedule cannot be changed. Make another with shoal.plan().")

    def __str__(self) -> str:
        text = f"{self._core.report()}\n{self.picture()}"
        if not self.is_measured:
            return text
        return f"{text.rstrip()}\n\n{self._core.resources()}\n{self.advice}"

    def __repr__(self) -> str:
        names = ("workers", "items", "policy", "chunksize", "chunk_count", "last_chunk")
        exact = [f"{name}={getattr(self, name)!r}" for name in names]
        rounded = [f"{name}={getattr(self, name):.6g}" for name in ("makespan", "ade", "rde", "pe")]
        return f"<shoal.Schedule {' '.join(exact + rounded)}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a shoal.Schedule cannot be pickled. Keep its figures or its picture().")

    def _repr_svg_(self) -> str:
        return self.picture()._repr_svg_()
