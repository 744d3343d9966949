"""What a pool costs beside its items."""

from __future__ import annotations

import dataclasses
import math
import numbers
import time
from collections.abc import Callable
from typing import Any

import shoal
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
    def measure(cls, pool_class: Callable[[int], Any] | None = None) -> Overhead:
        """Times empty maps for about half a second, on a new pool of one worker.

        Args:
            pool_class: `shoal.Pool` by default. `multiprocessing.Pool` and executors work too.
        """
        with (pool_class or shoal.Pool)(1) as pool:

            def time_map(count: int, chunksize: int, size: int) -> float:
                function: Any = len if size else abs
                items = [b"x" * size for _ in range(count)] if size else range(count)
                start = time.perf_counter()
                list(pool.map(function, items, chunksize=chunksize))
                return time.perf_counter() - start

            return cls(*_core.calibrate(time_map))
