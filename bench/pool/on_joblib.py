"""Prints time and memory of one use of joblib. Usage: shoal|loky calls|array WORKERS"""

import re
import sys
import time
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import shoal  # noqa: F401


def shared_memory() -> int:
    """Of the whole machine, in bytes. It counts /dev/shm, and memory files."""
    return int(re.findall(r"Shmem:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) << 10


def sum_rows(table: Any, part: int) -> tuple[float, int]:
    return float(table[part * 1000 : (part + 1) * 1000].sum()), shared_memory()


def small_calls() -> tuple[float, int]:
    from sklearn import datasets, model_selection, naive_bayes

    def score() -> float:
        return float(model_selection.cross_val_score(naive_bayes.GaussianNB(), *iris).mean())

    iris = datasets.load_iris(return_X_y=True)
    first = [score() for _ in range(5)][-1]
    start = time.perf_counter()
    assert all(score() == first for _ in range(50))
    return (time.perf_counter() - start) / 50, 0


def large_array() -> tuple[float, int]:
    table = np.ones((250_000, 100))
    joblib.Parallel()(joblib.delayed(sum_rows)(table[:1], 0) for _ in range(20))
    before, start = shared_memory(), time.perf_counter()
    found = joblib.Parallel()(joblib.delayed(sum_rows)(table, part) for part in range(100))
    seconds = time.perf_counter() - start
    assert all(total == 100_000 for total, _ in found)
    return seconds, max(memory for _, memory in found) - before


if __name__ == "__main__":
    with joblib.parallel_config(backend=sys.argv[1], n_jobs=int(sys.argv[3])):
        print(*(small_calls if sys.argv[2] == "calls" else large_array)())
