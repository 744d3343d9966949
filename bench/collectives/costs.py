"""One rank of a job that prints its staging memory, its idle CPU use and its time to see a kill."""

import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np

import shoal


def staging_bytes(world: shoal.Group) -> int:
    """The group's resident shared memory per rank, after every kind of large transfer."""
    x = np.zeros(world.size << 22, np.float32)
    for _ in range(2):
        world.all_reduce(x)
        world.all_gather(world.reduce_scatter(x), out=x)
        world.all_to_all(x)
    sends = [world.send(x, peer, async_op=True) for peer in range(world.size)]
    for _ in sends:
        world.recv(np.empty_like(x))
    world.barrier()
    fields = Path("/proc/self/smaps_rollup").read_text().split()
    share = np.array([1024.0 * int(fields[fields.index("Pss_Shmem:") + 1])])
    return int(world.all_reduce(share, "avg")[0])


def idle_share(world: shoal.Group) -> float:
    start = time.process_time()
    time.sleep(1 if world.rank == 0 else 0)
    world.barrier()
    return max(world.all_gather_object(time.process_time() - start))


def seconds_to_notice(world: shoal.Group) -> float:
    """Kills the last rank in the middle of a large all_reduce."""
    victim = world.size - 1
    survivors = world.split(int(world.rank == victim))
    x = np.zeros(32 << 20, np.float32)
    death = world.broadcast_object(time.monotonic() + 0.5)
    if world.rank == victim:
        threading.Timer(death - time.monotonic(), os.kill, (os.getpid(), signal.SIGKILL)).start()
    try:
        while True:
            world.all_reduce(x)
    except shoal.PeerError:
        return max(survivors.all_gather_object(time.monotonic() - death))


def measure() -> None:
    world = shoal.world()
    results = staging_bytes(world), idle_share(world), seconds_to_notice(world)
    if world.rank == 0:
        print(*results)


# In a child, so that the launcher does not see the killed rank and stop the job.
process = multiprocessing.get_context("fork").Process(target=measure)
process.start()
process.join()
