"""One rank of the contest between shoal and mpi4py on the example's heat solver."""

import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

import shoal
from examples import heat

STEPS = 20

comm = MPI.COMM_WORLD
world = shoal.world()


def with_shoal(block: heat.Block) -> Callable[[], None]:
    return lambda: heat.exchange(world, block)


def with_mpi(block: heat.Block) -> Callable[[], None]:
    """The same calls. Columns travel as a vector type, which is made once."""
    column = MPI.DOUBLE.Create_vector(len(block.inside), 1, block.u.shape[1]).Commit()

    def message(points: np.ndarray) -> object:
        if points.flags.contiguous:
            return points
        first = (points.ctypes.data - block.u.ctypes.data) // points.itemsize
        return [block.u.ravel()[first:], 1, column]

    sides = [
        (MPI.PROC_NULL if rank == shoal.NO_RANK else rank, message(rim), message(halo))
        for rank, rim, halo in block.sides
    ]

    def exchange() -> None:
        receives = [comm.Irecv(halo, rank) for rank, _, halo in sides]
        sends = [comm.Isend(rim, rank) for rank, rim, _ in sides]
        MPI.Request.Waitall(receives + sends)

    return exchange


def time_exchanges(block: heat.Block, exchange: Callable[[], None]) -> list[float]:
    """A barrier keeps the ranks' uneven computing out of the time."""
    times = []
    for _ in range(STEPS):
        comm.Barrier()
        start = time.perf_counter()
        exchange()
        times.append(time.perf_counter() - start)
        block.step()
    return times


def contest(points: int) -> None:
    blocks = {name: heat.Block(world.rank, world.size, points) for name in ("shoal", "mpi")}
    start = np.random.default_rng(world.rank).random(blocks["shoal"].inside.shape)
    for block in blocks.values():
        block.inside[...] = start
    exchanges = {"shoal": with_shoal(blocks["shoal"]), "mpi": with_mpi(blocks["mpi"])}
    times: dict[str, list[float]] = {name: [] for name in blocks}
    for _ in range(max(3, 4000 // points)):
        for name, block in blocks.items():
            times[name] += time_exchanges(block, exchanges[name])
    np.testing.assert_array_equal(blocks["shoal"].u, blocks["mpi"].u)
    for name, own in times.items():
        slowest = world.all_reduce(np.array(own), "max")
        if world.rank == 0:
            print("heat", points, name, statistics.median(slowest))


for argument in sys.argv[1:]:
    contest(int(argument))
