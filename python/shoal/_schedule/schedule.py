"""Schedules, planned and measured."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NoReturn

from shoal import _core
from shoal._base.arguments import encode_path
from shoal._plan.overhead import Overhead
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
        return f"{self._core.report()}\n{self.picture()}"

    def __repr__(self) -> str:
        names = ("workers", "items", "policy", "chunksize", "chunk_count", "last_chunk")
        exact = [f"{name}={getattr(self, name)!r}" for name in names]
        rounded = [f"{name}={getattr(self, name):.6g}" for name in ("makespan", "ade", "rde", "pe")]
        return f"<shoal.Schedule {' '.join(exact + rounded)}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a shoal.Schedule cannot be pickled. Keep its figures or its picture().")

    def _repr_svg_(self) -> str:
        return self.picture()._repr_svg_()


def plan(
    workers: int | None = None,
    items: int | None = None,
    policy: Literal["naive", "stdlib", "adaptive", "fixed"] | None = None,
    *,
    costs: Iterable[float] | float | str | os.PathLike[str] | None = None,
    chunksize: int | None = None,
    factor: int = 4,
    overhead: Overhead | float | Literal["auto"] = 0.0,
    item_bytes: float = 0,
    column: str | int | None = None,
    decimal: Literal[".", ","] | None = None,
    separator: str | None = None,
) -> Schedule:
    """Predicts a map: items go out in order, in chunks, each to the first free worker.

    Args:
        workers: By default, as many as a `Pool` would have.
        items: How many. Not needed if `costs` lists them.
        policy: By default "fixed" with a `chunksize`, and else "adaptive".
        costs: The seconds of each item, one number for all, or a file of them. By default 1.
        factor: How many chunks "stdlib" makes for each worker.
        overhead: Seconds for each chunk, an `Overhead`, or "auto" for `Overhead.measure()`.
        item_bytes: Of each item's argument and result together.
        column: Of the file: a name, or a number from 1.
        decimal: The file's decimal mark, if its numbers do not show it.
        separator: The character between the file's columns, if its lines do not show it.
    """
    if not isinstance(policy, str | None):
        raise TypeError(f"plan: policy must be a string, not {policy!r}.")
    if not isinstance(item_bytes, numbers.Real):
        raise TypeError(f"plan: item_bytes must be a number, not {item_bytes!r}.")
    return Schedule._of(
        _core.Schedule(
            _parse_costs(costs, items, (column, decimal, separator)),
            _core.default_workers() if workers is None else workers,
            factor,
            dataclasses.astuple(_parse_overhead(overhead, workers, item_bytes)),
            float(item_bytes),
            policy,
            chunksize,
        )
    )


def _parse_overhead(overhead: Any, workers: int | None, item_bytes: float) -> Overhead:
    if isinstance(overhead, str):
        if overhead != "auto":
            raise ValueError(f'plan: the only word for overhead is "auto", not {overhead!r}.')
        return Overhead.measure(workers, item_bytes=item_bytes)
    return overhead if isinstance(overhead, Overhead) else Overhead(per_chunk=overhead)


def _parse_costs(costs: Any, items: Any, file_format: tuple[object, ...]) -> _core.Costs:
    if isinstance(costs, str | bytes | os.PathLike):
        options = (None if each is None else str(each) for each in file_format)
        parsed = _core.Costs.read(encode_path("plan", costs), *options)
    elif any(each is not None for each in file_format):
        raise ValueError("plan: column, decimal and separator are for a file of costs.")
    elif getattr(getattr(costs, "dtype", None), "kind", None) in ("m", "M"):
        raise TypeError('plan: costs must be seconds. Divide them by numpy.timedelta64(1, "s").')
    elif costs is None or isinstance(costs, numbers.Real):
        if items is None:
            raise TypeError("plan: give items, or a list of costs.")
        return _core.Costs.equal(items, 1.0 if costs is None else float(costs))
    elif isinstance(costs, Iterable) and not isinstance(costs, Mapping | set | frozenset):
        parsed = _core.Costs.listed(costs)
    else:
        raise TypeError(f"plan: costs must be numbers in order, not a {type(costs).__name__}.")
    if items is not None and items != parsed.count:
        raise ValueError(f"plan: items is {items!r}, but there are {parsed.count} costs.")
    return parsed
