"""A pool on two made-up nodes, beside mpi4py.futures and Dask distributed."""

import argparse
import collections
import json
import math
import os
import statistics
import sys
from collections.abc import Iterator

import shoal
from bench.common import (
    OPEN_MPI,
    ROOT,
    SHOAL,
    Row,
    Target,
    format_seconds,
    output_of,
    print_table,
    take_turns,
)
from bench.pool.nodes_job import CONTENDERS, LOADS

LINK_BYTES = 1e9 / 8
CLUSTER = 64 * 64
Figures = dict[str, dict[int, float]]


def run_job(
    name: str, kind: str, rate: str, workers: int, nodes: int = 2
) -> list[tuple[str, int, float]]:
    """The first node gets half of the CPUs."""
    cpus = [str(each) for each in sorted(os.sched_getaffinity(0))]
    half = max(len(cpus) // 2, 1)
    near, far = ",".join(cpus[:half]), ",".join(cpus[-half:])
    bind = f'[ $(hostname) = node0 ] && cpus={near} || cpus={far}; exec taskset -c $cpus "$@"'
    settings = dict(
        plm_rsh_agent=ROOT / "scripts/on-node",
        pml="ob1",
        btl="self,vader,tcp",
        btl_tcp_if_include="eth0",
        plm_rsh_no_tree_spawn=1,
        mpi_yield_when_idle=1,
    )
    mpirun = [*OPEN_MPI, *(word for pair in settings.items() for word in ("--mca", *pair))]
    mpirun += ["--bind-to", "none", "--host"]
    pinned = ["sh", "-c", bind, "sh"]
    start = {
        "shoal": [
            *mpirun,
            ",".join(f"node{each}" for each in range(nodes)),
            *pinned,
            SHOAL,
            "pool",
        ],
        "mpi4py.futures": [
            *(*mpirun, f"node0:{workers + 1},node1:{workers}", *pinned),
            *(sys.executable, "-m", "mpi4py.futures"),
        ],
        "Dask": [*pinned, sys.executable],
    }[name]
    program = ["-m", "bench.pool.nodes_job", name, kind, workers, far, nodes]
    out = output_of([ROOT / "scripts/nodes", nodes, rate, *start, *program])
    return [tuple(each) for each in json.loads(out.splitlines()[-1])]


def medians_of(rounds: list[list[tuple[str, int, float]]]) -> Figures:
    """By the load and the chunk size."""
    found: dict[str, dict[int, list[float]]] = collections.defaultdict(dict)
    for label, size, figure in (each for one in rounds for each in one):
        found[label].setdefault(size, []).append(figure)
    return {
        label: {size: statistics.median(each) for size, each in sizes.items()}
        for label, sizes in found.items()
    }


def contest(options: argparse.Namespace, kind: str, rate: str) -> dict[str, Figures]:
    workers = max(options.workers // 2, 1)
    found = take_turns(CONTENDERS, lambda name: run_job(name, kind, rate, workers), options.rounds)
    return {name: medians_of(rounds) for name, rounds in found.items()}


def two_nodes(options: argparse.Namespace) -> None:
    found = contest(options, "loads", "1gbit")

    def rows() -> Iterator[Row]:
        for label, costs in LOADS.items():
            own, *peers = (min(found[name][label].values()) for name in CONTENDERS)
            ideal = max(sum(costs) / max(options.workers // 2 * 2, 2), max(costs))
            allowed, is_even = 0.15 if max(costs) < 1e-3 else 0.1, min(costs) == max(costs)
            yield [
                label,
                *map(format_seconds, (ideal, own, *peers)),
                f"{own / ideal - 1:.1%}",
                f"{min(peers) / own:.2f}x",
                Target(
                    label, f"at most {allowed:.0%} over the ideal", own <= ideal * (1 + allowed)
                ),
                *([] if is_even else [Target(label, "ahead of both peers", own < min(peers))]),
            ]

    print_table(["On two nodes", "Ideal", *CONTENDERS, "shoal over ideal", "shoal is"], rows())


def link(options: argparse.Namespace) -> None:
    found = contest(options, "arrays", "1gbit")

    def row(label: str) -> Row:
        shares = [found[name][label][1] / LINK_BYTES for name in CONTENDERS]
        target = Target(label, "85% of the link's rate", shares[0] >= 0.85)
        return [label, *(f"{each:.0%}" for each in shares), target]

    print_table(["Arrays of 8 MB, in % of 1 Gbit/s", *CONTENDERS], map(row, found["shoal"]))


def saturation(_: argparse.Namespace) -> None:
    """The model gives the workers' time for a map. The first node needs its own for each item."""
    overhead = shoal.Overhead.measure()
    found = {
        f"{nodes} nodes of {workers}": medians_of(
            [run_job("shoal", "first_node", "full", workers, nodes)]
        )
        for nodes, workers in ((2, 8), (2, 64), (16, 64))
    }

    def row(label: str) -> Row:
        seconds, costs = float(label), [each[label][0] for each in found.values()]
        items = CLUSTER * math.ceil(60 / seconds)
        plan = shoal.plan(CLUSTER, items, costs=seconds, overhead=overhead)
        efficiency = plan.pe * min(plan.makespan / (items * costs[-1]), 1)
        return [format_seconds(seconds), *map(format_seconds, costs), f"{efficiency:.0%}"]

    header = ["First node's CPU time for an item of", *found, "Predicted `pe` on 64 nodes of 64"]
    print_table(header, map(row, next(iter(found.values()))))


PARTS = (two_nodes, link, saturation)
