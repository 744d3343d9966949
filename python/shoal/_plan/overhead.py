"""What a pool costs beside its items."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import numbers
import time
from collections.abc import Callable, Sequence
from typing import Any

from shoal import _core


@dataclasses.dataclass(frozen=True)
class Overhead:
    """The seconds that a worker spends beside the items' own costs."""

    __module__ = "shoal"

    per_chunk: float = 0.0
    per_item: float = 0.0
    per_byte: float = 0.0
    """Of an item's argument or result."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, numbers.Real):
                raise TypeError(f"the overhead {name} must be a number of seconds, not {value!r}.")
            if not 0 <= float(value) < math.inf:
                raise ValueError(f"the overhead {name} must be finite and not negative: {value}.")

    @classmethod
    def measure(
        cls,
        workers: int | None = None,
        *,
        item_bytes: float = 0,
        pool_class: Callable[[int], Any] | None = None,
    ) -> Overhead:
        """Times empty maps on small new pools, for about a second.

        Args:
            workers: Of the pool that it is for. One that fills the CPUs, as by default, has more
                overhead, since the parent takes its time from the workers.
            item_bytes: If known. A byte costs more in some sizes of item than in others.
            pool_class: `shoal.Pool` by default. `multiprocessing.Pool` and executors work too.
        """
        from shoal._pool.pool import Pool  # A plan alone does not need it.

        make_pool = Pool._without_main if pool_class in (None, Pool) else pool_class
        with contextlib.ExitStack() as stack:
            make_items = functools.lru_cache(maxsize=1)(_items)

            @functools.cache
            def pool_of(size: int) -> Any:
                return stack.enter_context(make_pool(size))

            def time_map(size: int, count: int, chunksize: int, length: int) -> float:
                pool, items = pool_of(size), make_items(count, length)
                start = time.perf_counter()
                list(pool.map(bool, items, chunksize=chunksize))
                return time.perf_counter() - start

            cpus = _core.default_workers()
            workers = cpus if workers is None else workers
            return cls(*_core.calibrate(workers, cpus, float(item_bytes), time_map))


def _items(count: int, length: int) -> Sequence[object]:
    return [b"x" * length for _ in range(count)] if length else range(count)
