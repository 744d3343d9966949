"""Times two made-up nodes over a 1 Gbit link and an unthrottled one, beside Open MPI and Gloo."""

import argparse
import collections
import json
import os
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bench.collectives.peers import KEEP_FREED_MEMORY, program
from bench.common import (
    OPEN_MPI,
    ROOT,
    Row,
    Target,
    column_medians,
    format_bytes,
    format_seconds,
    output_of,
    print_details,
    print_table,
    run_parts,
)

PLACEMENTS = {"block": "slot", "round robin": "node"}
SUM_BYTES = 16 << 20
SLOW, FAST = "1gbit", "full"
SMALL_SIZES, LARGE_SIZES = [8, 1 << 10, 16 << 10], [64 << 10, 1 << 20, 16 << 20]


class Figures(NamedTuple):
    seconds: float
    sent: float
    received: float
    shared: float


Results = Mapping[tuple[str, int], Figures]


def on_two_nodes(rate: str, ranks_each: int, placement: str, *command: object) -> str:
    """Each node gets half of the CPUs."""
    cpus = [str(each) for each in sorted(os.sched_getaffinity(0))]
    half = max(len(cpus) // 2, 1)
    bind = (
        f"[ $(hostname) = node0 ] && cpus={','.join(cpus[:half])} || cpus={','.join(cpus[-half:])}"
    )
    settings = {
        "plm_rsh_agent": ROOT / "scripts/on-node",
        "pml": "ob1",
        "btl": "self,vader,tcp",
        "btl_tcp_if_include": "eth0",
        "mpi_yield_when_idle": int(ranks_each > half),
    }
    return output_of(
        [
            *(ROOT / "scripts/nodes", 2, rate, *OPEN_MPI),
            *(word for pair in settings.items() for word in ("--mca", *pair)),
            *("--bind-to", "none", "--map-by", PLACEMENTS[placement]),
            *("--host", f"node0:{ranks_each},node1:{ranks_each}"),
            *("sh", "-c", f'{bind}; exec taskset -c $cpus "$@"', "sh", *command),
        ],
        GLOO_SOCKET_IFNAME="eth0",
        **KEEP_FREED_MEMORY,
    )


def against_mpi(placement: str, runs: int, sizes: Sequence[int]) -> Results:
    calls = collections.defaultdict(list)
    out = on_two_nodes(SLOW, 2, placement, ROOT / "build/bench/cluster_ompi", runs, *sizes)
    for name, size, *figures in (line.split(",") for line in out.splitlines()):
        calls[name, int(size)].append(map(float, figures))
    return {key: Figures(*column_medians(each)) for key, each in calls.items()}


def against_gloo(
    rate: str, ranks_each: int, placement: str, seconds: float, what: str
) -> dict[str, float]:
    command = (sys.executable, "-m", "bench.cluster.with_gloo", seconds, what)
    return dict(json.loads(on_two_nodes(rate, ranks_each, placement, *command)))


def broadcast_row(placement: str, size: int, results: Results) -> Row:
    flat, leaders, own, share = (
        results[name, size] for name in ("flat", "leaders", "broadcast", "share")
    )
    label = f"{size // 10**6} MB, {placement}"
    behind = max(own.seconds, share.seconds) / min(flat.seconds, leaders.seconds)
    moved = max(own.sent, share.sent) / size
    copies = share.shared / size / 2
    return [
        label,
        *(format_seconds(each.seconds) for each in (flat, leaders, own, share)),
        f"{behind:.3f}x",
        f"{moved:.3f}x",
        f"{copies:.2f}",
        Target(
            label,
            "at most 1.05x the best MPI's time, the payload on the link and one copy per node",
            max(behind, moved, copies) <= 1.05,
        ),
    ]


def print_broadcasts(sizes: Sequence[int], results: Mapping[str, Results]) -> None:
    """The page has the times of the smallest and the largest size."""
    rows = {
        (each, size): broadcast_row(each, size, results[each])
        for each in PLACEMENTS
        for size in sizes
    }
    header = ["Broadcast", "Flat MPI", "Leaders", "`broadcast`", "`share`"]
    ratios = ["Slower of ours over best MPI", "On the link", "Copies per node"]
    print_details([*header, *ratios], rows.values())
    ends = (sizes[0], sizes[-1])
    print_table(header, (rows[each, size][: len(header)] for each in PLACEMENTS for size in ends))


def all_reduce_row(placement: str, results: Results, gloo: Mapping[str, float]) -> Row:
    flat, own = results["flat_sum", SUM_BYTES], results["all_reduce", SUM_BYTES]
    gain, moved = gloo["gloo"] / gloo["shoal"], max(own.sent, own.received) / SUM_BYTES
    goal = "1.3x flat Gloo, and at most 1.05x the payload on the link"
    return [
        placement,
        *map(format_seconds, (flat.seconds, own.seconds, gloo["gloo"], gloo["shoal"])),
        f"{gain:.2f}x",
        f"{moved:.3f}x",
        Target(placement, goal, gain >= 1.3 and moved <= 1.05),
    ]


def training_rows(times: Mapping[str, float], work: str) -> Iterator[Row]:
    gloo = min(seconds for name, seconds in times.items() if name.startswith("gloo"))

    for network in ("MPI", "Gloo"):
        label = f"{work}, shoal on {network}"
        steps = [times[f"{network} {way}"] for way in ("at the end", "backward", "overlap")]
        plain, backward, forward = steps
        cut = f"{label}, {1 - backward / plain:.0%} shorter during backward than after it"
        yield [
            label,
            *map(format_seconds, (times["no sync"], gloo)),
            *(f"{format_seconds(each)} ({gloo / each:.2f}x)" for each in steps),
            Target(cut, "20%", backward <= 0.8 * plain),
            Target(f"{label}, with `overlap`", "1.15x DDP on Gloo", gloo >= 1.15 * forward),
        ]


def fast_mpi_row(ranks_each: int, operation: str, runs: int, goals: Sequence[float | None]) -> Row:
    """`goals` are for the worst of the small sizes and of the large ones."""
    sizes = SMALL_SIZES + LARGE_SIZES
    found = collections.defaultdict(list)
    for _ in range(runs):
        times: dict[int, dict[str, float]] = collections.defaultdict(dict)
        out = on_two_nodes(FAST, ranks_each, "block", program("ompi"), 0.3, operation, *sizes)
        for _, size, contender, seconds in map(str.split, out.splitlines()):
            times[int(size)][contender] = float(seconds)
        for size, each in times.items():
            own = each.pop("shoal")
            found[size].append((min(each.values()) / own, own))
    ratios = {size: statistics.median_low(each) for size, each in found.items()}
    label = f"{operation}, {ranks_each} per node"
    row: list[str | Target] = [label]
    row += (f"{ratio:.2f}x ({format_seconds(seconds)})" for ratio, seconds in ratios.values())
    for goal, span, name in zip(goals, (SMALL_SIZES, LARGE_SIZES), ("under", "from"), strict=True):
        if goal is not None:
            is_met = min(ratios[size][0] for size in span) >= goal
            row.append(Target(label, f"{goal}x {name} 64 KiB", is_met))
    return row


def fast_gloo_rows(seconds: float) -> Iterator[Row]:
    times = against_gloo(FAST, 1, "block", seconds, "backend")
    for work in dict.fromkeys(name.partition(": ")[0] for name in times):
        own, gloo = times[f"{work}: shoal"], times[f"{work}: gloo"]
        figures = format_seconds(own), format_seconds(gloo), f"{gloo / own:.2f}x"
        yield [work, *figures, Target(work, "1x Gloo", gloo >= own)]


def fast_link(options: argparse.Namespace) -> None:
    rows = [(1, "all_reduce", (0.85, 0.95)), (1, "broadcast", (None, 0.95))]
    rows += [(2, "all_reduce", (1, 1.1)), (2, "broadcast", (None, 1.1))]
    print_table(
        ["Against flat Open MPI", *map(format_bytes, SMALL_SIZES + LARGE_SIZES)],
        (fast_mpi_row(ranks, operation, options.runs, goals) for ranks, operation, goals in rows),
    )
    print_table(
        ["The backend, 1 per node", "shoal", "Gloo", "Ratio"], fast_gloo_rows(options.seconds)
    )


def slow_link(options: argparse.Namespace) -> None:
    sizes = [each * 10**6 for each in [8, 80, 200, 400, 800][: 5 if options.long else 3]]
    results = {each: against_mpi(each, options.runs, sizes) for each in PLACEMENTS}
    print_broadcasts(sizes, results)
    header = "all_reduce, 16 MiB|Flat MPI|shoal on MPI|Flat Gloo|shoal on Gloo|Gain over Gloo"
    print_table(
        [*header.split("|"), "On the link"],
        (
            all_reduce_row(each, results[each], against_gloo(SLOW, 2, each, options.seconds, "sum"))
            for each in PLACEMENTS
        ),
    )


def training(options: argparse.Namespace) -> None:
    print_table(
        ["Step", "No sync", "DDP on Gloo", "After backward", "During backward", "With `overlap`"],
        (
            row
            for work in ("Computing", "Sleeping")
            for row in training_rows(against_gloo(SLOW, 1, "block", options.seconds, work), work)
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench cluster", description=__doc__)
    parser.add_argument("--long", action="store_true", help="also broadcast 400 and 800 MB")
    parser.add_argument("--runs", type=int, default=3, help="of each call on MPI (default: 3)")
    parser.add_argument("--seconds", type=float, default=2, help="per contender of Gloo's")
    parts = {part.__name__: part for part in (fast_link, slow_link, training)}
    parser.add_argument("--only", choices=parts, action="append")
    parser.set_defaults(parts=parts)
    run_parts(parser.parse_args())


if __name__ == "__main__":
    main()
