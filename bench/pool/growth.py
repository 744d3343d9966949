"""Prints time and memory of one map in this fresh process. Usage: map|imap ITEMS WORKERS"""

import sys
import time

import shoal
from bench.common import own_memory
from bench.pool.work import square

if __name__ == "__main__":
    count, workers = map(int, sys.argv[2:])
    with shoal.Pool(workers) as pool:
        before, start = own_memory("VmRSS"), time.perf_counter()
        total = sum(getattr(pool, sys.argv[1])(square, range(count)))
        print(time.perf_counter() - start, own_memory("VmHWM") - before)
    assert total == (count - 1) * count * (2 * count - 1) // 6
