"""One rank of a job that multiplies matrices for a second, and prints the time per product."""

import sys
import time

import numpy as np

import shoal

world = shoal.world()
size = int(sys.argv[1])
a = np.ones((size, size), np.float32)
result = a @ a
world.barrier()
start, products = time.perf_counter(), 0
while time.perf_counter() - start < 1:
    np.matmul(a, a, out=result)
    products += 1
slowest = max(world.all_gather_object((time.perf_counter() - start) / products))
if not (result == size).all():
    sys.exit("wrong result")
if world.rank == 0:
    print(slowest)
