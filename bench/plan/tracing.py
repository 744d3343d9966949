"""One rank. Prints the seconds of the smallest collective, without a trace and with one."""

import os
import statistics
import sys
import time

import numpy as np

import shoal

CALLS = 20_000


def seconds_per_call(world: shoal.Group) -> float:
    x = np.zeros(1)
    world.barrier()
    start = time.perf_counter()
    for _ in range(CALLS):
        world.all_reduce(x)
    return (time.perf_counter() - start) / CALLS


def main() -> None:
    world = shoal.world()
    off, on = [], []
    for _ in range(3 * int(sys.argv[1])):
        off.append(seconds_per_call(world))
        with shoal.trace(os.devnull):
            on.append(seconds_per_call(world))
    if world.rank == 0:
        print(statistics.median(off), statistics.median(on))


if __name__ == "__main__":
    main()
