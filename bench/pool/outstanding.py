"""Prints time and memory of many calls that wait. Usage: shoal|standard METHOD CALLS WORKERS"""

import concurrent.futures
import multiprocessing
import sys
import time
from typing import Any

import shoal
from bench.common import own_memory
from bench.pool.work import square

KINDS: dict[tuple[str, str], Any] = {
    ("shoal", "apply_async"): shoal.Pool,
    ("shoal", "submit"): shoal.ProcessPoolExecutor,
    ("standard", "apply_async"): multiprocessing.Pool,
    ("standard", "submit"): concurrent.futures.ProcessPoolExecutor,
}

if __name__ == "__main__":
    count, workers = map(int, sys.argv[3:])
    with KINDS[sys.argv[1], sys.argv[2]](workers) as pool:
        list(pool.map(square, range(10)))
        before, start = own_memory("VmRSS"), time.perf_counter()
        if sys.argv[2] == "submit":
            total = sum(each.result() for each in [pool.submit(square, x) for x in range(count)])
        else:
            calls = [pool.apply_async(square, (x,)) for x in range(count)]
            total = sum(each.get() for each in calls)
        print(time.perf_counter() - start, own_memory("VmHWM") - before)
    assert total == (count - 1) * count * (2 * count - 1) // 6
