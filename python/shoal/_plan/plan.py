"""The prediction of a map."""

from __future__ import annotations

import dataclasses
import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from shoal import _core
from shoal._base.arguments import encode_path
from shoal._plan.overhead import Overhead
from shoal._schedule.schedule import Schedule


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
