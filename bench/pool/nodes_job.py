"""One contender's job on several nodes. It prints its figures as JSON.

Arguments: the contender, the kind of load, the workers on each node, the other nodes' CPUs, and the
number of nodes, which only shoal's job can have more than two of.
"""

import contextlib
import functools
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from bench.common import ROOT
from bench.pool import work

# A function, its items and a chunk size, which shoal is never given.
Map = Callable[[Any, Sequence[Any], int], list[Any]]
LOADS = {
    "1,000 of 1 ms": [1e-3] * 1000,
    "10,000 of 100 µs": [100e-6] * 10_000,
    **{
        name: work.SCHEDULES[name][0]
        for name in (
            "1,900 of 100 µs, then 100 of 10 ms",
            "Heavy-tailed, shuffled",
            "Log-normal",
            "200 that rise evenly",
            "The same pair amid 5,000 instant items",
        )
    },
}
ARRAYS, ARRAY_BYTES, ARRAY_SECONDS = 100, 8_000_000, 0.03


@contextlib.contextmanager
def on_shoal(workers: int) -> Iterator[Map]:
    import shoal

    with shoal.Pool(int(sys.argv[5]) * workers) as pool:
        yield lambda function, items, _: pool.map(function, items)


@contextlib.contextmanager
def on_mpi4py(_: int) -> Iterator[Map]:
    from mpi4py.futures import MPIPoolExecutor

    with MPIPoolExecutor(use_pkl5=True) as pool:
        yield lambda function, items, size: list(pool.map(function, items, chunksize=size))


@contextlib.contextmanager
def on_dask(workers: int) -> Iterator[Map]:
    from distributed import Client, LocalCluster

    def run(function: Any, items: Sequence[Any], size: int) -> list[Any]:
        chunks = [items[start : start + size] for start in range(0, len(items), size)]
        futures = client.map(functools.partial(work.each_of, function), chunks, pure=False)
        return [each for chunk in client.gather(futures) for each in chunk]

    near, other = map(socket.gethostbyname, ("node0", "node1"))
    options = dict(threads_per_worker=1, host=near, dashboard_address=None, memory_limit=0)
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        far = f"taskset -c {sys.argv[4]} {sys.executable} -m distributed.cli.dask_worker"
        settings = f"--nworkers {workers} --nthreads 1 --memory-limit 0 --no-dashboard"
        command = [ROOT / "scripts/on-node", "node1", "exec", far, settings]
        with subprocess.Popen([*command, "--host", other, cluster.scheduler_address]) as process:
            try:
                client.wait_for_workers(2 * workers, 60)
                yield run
            finally:
                process.terminate()


CONTENDERS = {"shoal": on_shoal, "mpi4py.futures": on_mpi4py, "Dask": on_dask}


def time_loads(run: Map, has_sizes: bool) -> Iterator[tuple[str, int, float]]:
    for label, costs in LOADS.items():
        sizes = {-(-len(costs) // chunks) for chunks in (2, 4, 8, 16, 32, 64, 256)}
        for size in sorted(sizes) if has_sizes else [0]:
            start = time.perf_counter()
            results = run(work.spin, costs, size)
            yield label, size, time.perf_counter() - start
            assert results == costs


def sum_of(array: Any) -> tuple[str, float]:
    time.sleep(ARRAY_SECONDS)
    return socket.gethostname(), float(array[0] + array[-1])


def array_of(value: int) -> tuple[str, Any]:
    time.sleep(ARRAY_SECONDS)
    return socket.gethostname(), np.full(ARRAY_BYTES // 8, value, float)


def time_arrays(run: Map) -> Iterator[tuple[str, int, float]]:
    """The bytes a second of those that crossed."""
    arrays = [np.full(ARRAY_BYTES // 8, index, float) for index in range(ARRAYS)]
    for label, function, items in ("Items", sum_of, arrays), ("Results", array_of, range(ARRAYS)):
        start = time.perf_counter()
        results = run(function, items, 1)
        seconds = time.perf_counter() - start
        for index, (_, result) in enumerate(results):
            assert np.all(result == index * (2 if function is sum_of else 1))
        yield label, 1, sum(node == "node1" for node, _ in results) * ARRAY_BYTES / seconds


def node_after(seconds: float) -> str:
    time.sleep(seconds)
    return socket.gethostname()


def time_first_node(run: Map, workers: int) -> Iterator[tuple[str, int, float]]:
    """The CPU seconds of the program's process, for each item that crossed. Items only sleep."""
    for seconds in (1.0, 0.1, 0.01, 0.001):
        items = [seconds] * min(round(3 * workers / seconds), 300_000)
        start = time.process_time()
        near = run(node_after, items, 0).count("node0")
        yield str(seconds), 0, (time.process_time() - start) / (len(items) - near)


def main() -> None:
    name, kind, workers, nodes = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[5])
    with CONTENDERS[name](workers) as run:
        while len(set(run(node_after, [0.05] * 4 * workers * nodes, 1))) < nodes:
            pass
        figures = {
            "loads": time_loads(run, name != "shoal"),
            "arrays": time_arrays(run),
            "first_node": time_first_node(run, workers * nodes),
        }
        print(json.dumps(list(figures[kind])))


if __name__ == "__main__":
    from bench.pool import nodes_job  # Workers then find its functions by name.

    nodes_job.main()
