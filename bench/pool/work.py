"""The items that the pools are given."""

import random
import time
from typing import Any

import numpy as np


def spin(seconds: float) -> float:
    """Uses that much of its process's CPU time, so time that a pool takes from it counts."""
    if seconds:
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass
    return seconds


def square(x: int) -> int:
    return x * x


def conjugate(array: Any) -> Any:
    return np.conjugate(array)


def heavy_tail() -> list[float]:
    """Pareto times that add up to 1.2 s, none over a tenth of that, and the largest not last."""
    source = random.Random(0)
    costs = [min(source.paretovariate(1.2), 400) for _ in range(2000)]
    return [cost * 1.2 / sum(costs) for cost in costs]


SLOW_END = [100e-6] * 1900 + [10e-3] * 100
# The costs, and how far over the ideal time shoal may be.
SCHEDULES = {
    "10,000 of 100 µs": ([100e-6] * 10_000, 0.05),
    "1,900 of 100 µs, then 100 of 10 ms": (SLOW_END, 0.07),
    "The reverse": (SLOW_END[::-1], 0.07),
    "Heavy-tailed, shuffled": (heavy_tail(), 0.07),
    "Two neighbours of 400 ms among 14 of 1 ms": ([1e-3] * 6 + [0.4] * 2 + [1e-3] * 8, 0.07),
    "The same pair amid 5,000 instant items": ([0.0] * 2500 + [0.4] * 2 + [0.0] * 2500, 0.07),
}
