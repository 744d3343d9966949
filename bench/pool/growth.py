"""One measurement of time and memory, in a process of its own. Usage: growth.py map|imap ITEMS"""

import re
import sys
import time
from pathlib import Path

import shoal
from bench.pool.work import square


def kibibytes(name: str) -> int:
    found = re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1])


if __name__ == "__main__":
    count = int(sys.argv[2])
    with shoal.Pool(2) as pool:
        before, start = kibibytes("VmRSS"), time.perf_counter()
        total = sum(getattr(pool, sys.argv[1])(square, range(count)))
        print(time.perf_counter() - start, 1024 * (kibibytes("VmHWM") - before))
    assert total == (count - 1) * count * (2 * count - 1) // 6
