"""Times the start of a job beside torchrun and mpirun, and shows what the thread limit gains."""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from bench.common import (
    MPICH,
    OPEN_MPI,
    ROOT,
    SHOAL,
    Row,
    Target,
    format_seconds,
    medians,
    output_of,
    print_details,
    print_machine,
    print_table,
)

HERE = Path(__file__).parent
RANKS = 4

# Each script joins, passes one barrier, and prints the size of its world.
WITH_SHOAL = "import shoal; g = shoal.world(); g.barrier(); print(g.size)"
WITH_MPI4PY = "from mpi4py import MPI; c = MPI.COMM_WORLD; c.Barrier(); print(c.size)"
WITH_GLOO = (
    "import torch.distributed as d; d.init_process_group('gloo'); d.barrier();"
    "print(d.get_world_size()); d.destroy_process_group()"
)


def warm_medians(contenders: Mapping[str, Callable[[], float]], runs: int) -> dict[str, float]:
    for run in contenders.values():
        run()
    return medians(contenders, lambda name: contenders[name](), runs)


def start(launcher: list[object], source: str, **variables: str) -> Callable[[], float]:
    def run() -> float:
        began = time.perf_counter()
        out = output_of([*launcher, sys.executable, "-c", source], **variables)
        seconds = time.perf_counter() - began
        if "".join(out.split()) != str(RANKS) * RANKS:
            sys.exit(f"{launcher[0]} did not make one job of {RANKS} ranks: {out!r}")
        return seconds

    return run


def mpich_for_mpi4py() -> dict[str, str]:
    """mpi4py's wheel looks for MPICH's library under a name that Debian does not give it."""
    directory = output_of(["pkg-config", "--variable=libdir", "mpich"]).strip()
    alias = ROOT / "build/bench/libmpi.so.12"
    alias.unlink(missing_ok=True)
    alias.symlink_to(f"{directory}/libmpich.so.12")
    return {"LD_LIBRARY_PATH": str(alias.parent), "MPI4PY_MPIABI": "mpich"}


def start_rows(runs: int) -> Iterator[Row]:
    torchrun = [
        "torchrun",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    # Left to choose, Open MPI spends a fifth of a second looking for fast networks.
    open_mpi = [*OPEN_MPI, "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    peers = {
        "torchrun with Gloo": (
            5,
            start(
                [*torchrun, "--no-python", "--nproc-per-node", RANKS],
                WITH_GLOO,
                GLOO_SOCKET_IFNAME="lo",
            ),
        ),
        "Open MPI with mpi4py": (1, start([*open_mpi, "-n", RANKS], WITH_MPI4PY)),
        "MPICH with mpi4py": (
            1,
            start([*MPICH, "-n", RANKS], WITH_MPI4PY, **mpich_for_mpi4py()),
        ),
    }
    own = start([SHOAL, "run", "-n", RANKS], WITH_SHOAL)
    times = warm_medians({"shoal": own} | {name: run for name, (_, run) in peers.items()}, runs)
    yield ["`shoal run`", format_seconds(times["shoal"]), ""]
    for name, (target, _) in peers.items():
        ratio = times[name] / times["shoal"]
        yield [
            name,
            format_seconds(times[name]),
            f"{ratio:.2f}x",
            Target(name, f"shoal is {target}x as fast", ratio >= target),
        ]


def thread_rows(runs: int) -> Iterator[list[str]]:
    def product(size: int, **variables: str) -> Callable[[], float]:
        return lambda: float(
            output_of([SHOAL, "run", "-n", 2, HERE / "product.py", size], **variables)
        )

    every_cpu = str(len(os.sched_getaffinity(0)))
    for size in (256, 2048):
        times = warm_medians(
            {"share": product(size), "all": product(size, OMP_NUM_THREADS=every_cpu)}, runs
        )
        yield [
            f"{size} by {size}",
            *map(format_seconds, times.values()),
            f"{times['all'] / times['share']:.2f}x",
        ]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench launch", description=__doc__)
    parser.add_argument("--runs", type=int, default=7, help="per contender (default: 7)")
    runs = parser.parse_args().runs
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        del os.environ[name]
    print_machine()
    print_table([f"{RANKS} ranks, start to end", "Time", "shoal is faster by"], start_rows(runs))
    print_details(
        ["Matrix product, 2 ranks", "Limited", "A thread per CPU on each", "Gain"],
        thread_rows(runs),
    )


if __name__ == "__main__":
    main()
