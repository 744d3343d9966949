"""One rank of the contest between shoal and mpi4py on an 8-byte all_reduce."""

import statistics
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

import shoal

CALLS = 200

comm = MPI.COMM_WORLD
world = shoal.world()
x, y = np.zeros(2, np.float32), np.zeros(2, np.float32)
contenders = {
    "shoal": (lambda: world.all_reduce(x), x),
    "mpi-in-place": (lambda: comm.Allreduce(MPI.IN_PLACE, x), x),
    "mpi": (lambda: comm.Allreduce(x, y), y),
}


def time_calls(call: Callable[[], object], result: np.ndarray) -> float:
    comm.Barrier()
    start = time.perf_counter()
    for value in range(CALLS):
        x[0] = value
        call()
    seconds = time.perf_counter() - start
    if result[0] != (CALLS - 1) * world.size:
        raise AssertionError("wrong result")
    return comm.allreduce(seconds, MPI.MAX) / CALLS


turns = [{name: time_calls(*each) for name, each in contenders.items()} for _ in range(200)]
if world.rank == 0:
    for name in contenders:
        print("all_reduce 8", name, statistics.median(turn[name] for turn in turns))
