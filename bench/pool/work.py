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


def each_of(function: Any, items: Any) -> list[Any]:
    return list(map(function, items))


def square(x: int) -> int:
    return x * x


def conjugate(array: Any) -> Any:
    return np.conjugate(array)


def heavy_tail() -> list[float]:
    """Pareto times that add up to 1.2 s, none over a tenth of that, and the largest not last."""
    source = random.Random(0)
    costs = [min(source.paretovariate(1.2), 400) for _ in range(2000)]
    return [cost * 1.2 / sum(costs) for cost in costs]


def lasting_a_second(weights: list[float]) -> list[float]:
    total = sum(weights)
    return [weight / total for weight in weights]


def log_normal() -> list[float]:
    source = random.Random(0)
    return lasting_a_second([source.lognormvariate(0, 1.5) for _ in range(2000)])


SLOW_END = [100e-6] * 1900 + [10e-3] * 100
# The costs, and how far over the ideal time shoal may be.
SCHEDULES = {
    "10,000 of 100 µs": ([100e-6] * 10_000, 0.05),
    "1,900 of 100 µs, then 100 of 10 ms": (SLOW_END, 0.05),
    "The reverse": (SLOW_END[::-1], 0.05),
    "Heavy-tailed, shuffled": (heavy_tail(), 0.05),
    "Two neighbours of 400 ms among 14 of 1 ms": ([1e-3] * 6 + [0.4] * 2 + [1e-3] * 8, 0.05),
    "The same pair amid 5,000 instant items": ([0.0] * 2500 + [0.4] * 2 + [0.0] * 2500, 0.05),
    "200 that rise evenly": (lasting_a_second([*range(1, 201)]), 0.05),
    "Log-normal": (log_normal(), 0.05),
    "Ten bursts of 20 of 5 ms, between 3,000 instant items": (
        ([0.0] * 3000 + [5e-3] * 20) * 10,
        0.05,
    ),
    "200,000 instant items, then 20 of 50 ms": ([0.0] * 200_000 + [0.05] * 20, 0.05),
    "800 of 1 ms, then one of 200 ms": ([1e-3] * 800 + [0.2], 0.05),
}
