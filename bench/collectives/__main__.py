"""Times shoal's collectives and messages beside the strongest MPI, and checks its other costs."""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.collectives.peers import KEEP_FREED_MEMORY, Peer, all_peers, program
from bench.common import (
    MESSAGE_SIZES,
    OPEN_MPI,
    ROOT,
    SHOAL,
    Row,
    Target,
    figures_of,
    format_bytes,
    format_seconds,
    output_of,
    print_details,
    print_machine,
    print_table,
)

HERE = Path(__file__).parent
FINALISTS = 2
TWO_SOCKETS = "package:2 numa:1 l3:8 core:8 pu:1"


class Work(NamedTuple):
    """Its targets are ratios to the strongest peer."""

    name: str
    in_the_mean: float
    at_each_size: Sequence[float | None]
    """For `MESSAGE_SIZES`. A size with None is left out."""


WORKS = {
    "all_reduce": Work("all_reduce", 2, [1.25] * 6),
    "all_reduce_empty": Work("all_reduce on `empty`", 2, [None, None, 2, 2, 2, 2]),
    "broadcast": Work("broadcast", 1, [1, 1, 1.25, 1.25, 1.25, 1.25]),
    "all_gather": Work("all_gather", 2, [1] * 6),
    "reduce_scatter": Work("reduce_scatter", 2, [1] * 6),
    "background": Work("Background all_reduce", 1, [1] * 6),
    "exchange": Work("Exchange", 1, [1] * 6),
    "ping_pong": Work("Ping-pong", 1, [1] * 6),
}


class Result(NamedTuple):
    """Medians within one run, in seconds."""

    shoal: float
    peer: float

    @property
    def ratio(self) -> float:
        return self.peer / self.shoal


def contest(peer: Peer, arguments: Sequence[object]) -> dict[int, Result]:
    """Runs a program that prints "operation size contender seconds". MPI's best form counts."""
    times: dict[int, dict[str, float]] = defaultdict(dict)
    for line in output_of([*peer.command, *arguments], **peer.variables).splitlines():
        _, size, contender, seconds = line.split()
        times[int(size)][contender] = float(seconds)
    return {size: Result(each.pop("shoal"), min(each.values())) for size, each in times.items()}


def compare(
    peers: Sequence[Peer], arguments: Sequence[object], sizes: Sequence[int], runs: int
) -> list[tuple[Result, str]]:
    """Per size, the median run of the peer that does best against shoal, and that peer's name.

    One run of each peer finds the finalists for each size, and only those run again.
    """
    finalists = {size: list(range(len(peers))) for size in sizes}
    if len(peers) > FINALISTS:
        heats = [contest(peer, [*arguments, *sizes]) for peer in peers]
        for size, numbers in finalists.items():
            ranked = sorted((heats[number][size].ratio, number) for number in numbers)
            finalists[size] = [number for _, number in ranked[:FINALISTS]]
    found: dict[tuple[int, int], list[Result]] = defaultdict(list)
    for _ in range(runs):
        for number, peer in enumerate(peers):
            if own := [size for size in sizes if number in finalists[size]]:
                for size, result in contest(peer, [*arguments, *own]).items():
                    found[size, number].append(result)

    def median_run(size: int, number: int) -> tuple[Result, str]:
        in_order = sorted(found[size, number], key=lambda result: result.ratio)
        return in_order[(runs - 1) // 2], peers[number].name

    return [
        min((median_run(size, number) for number in numbers), key=lambda run: run[0].ratio)
        for size, numbers in finalists.items()
    ]


def main_rows(options: argparse.Namespace, strongest: list[Row]) -> Iterator[Row]:
    peers = list(all_peers(options.ranks))
    for operation in options.only or WORKS:
        name, mean_target, targets = WORKS[operation]
        goals = {size: goal for size, goal in zip(MESSAGE_SIZES, targets, strict=True) if goal}
        found = compare(peers, [options.seconds, operation], list(goals), options.runs)
        results = dict(zip(goals, (result for result, _ in found), strict=True))
        mean = statistics.geometric_mean(result.ratio for result in results.values())
        gaps = [""] * (len(MESSAGE_SIZES) - len(goals))
        strongest.append([name, *gaps, *(peer for _, peer in found)])
        short = [format_bytes(size) for size, each in results.items() if each.ratio < goals[size]]
        at_each = " to ".join(f"{goal}x" for goal in sorted(set(goals.values())))
        yield [
            name,
            *gaps,
            *(f"{each.ratio:.2f}x ({format_seconds(each.shoal)})" for each in results.values()),
            f"**{mean:.2f}x**",
            Target(name, f"{mean_target}x in the mean", mean >= mean_target),
            Target(name, f"{at_each} at {', '.join(short) or 'every size'}", not short),
        ]


def other_rows(options: argparse.Namespace) -> Iterator[Row]:
    def rows(
        names: Sequence[str],
        launch: Sequence[object],
        arguments: Sequence[object],
        sizes: list[int],
    ) -> Iterator[Row]:
        peer = Peer("Open MPI", [*OPEN_MPI, *launch], KEEP_FREED_MEMORY | {"PYTHONPATH": str(ROOT)})
        found = compare([peer], arguments, sizes, options.runs)
        for name, (result, _) in zip(names, found, strict=True):
            times = map(format_seconds, result)
            yield [name, *times, f"{result.ratio:.2f}x", Target(name, "1x", result.ratio >= 1)]

    sizes = [8, 1 << 20]
    for ranks in (2 * options.ranks, 4 * options.ranks):
        names = [f"all_reduce, {ranks} ranks, {format_bytes(size)}" for size in sizes]
        launch = ["-n", ranks, "--oversubscribe", "--bind-to", "none", program("ompi")]
        yield from rows(names, launch, [options.seconds, "all_reduce"], sizes)
    python = ["-n", options.ranks, "--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    python.append(sys.executable)
    yield from rows(["Python: all_reduce, 8 B"], python, [HERE / "from_python.py"], [8])
    edges = [64, 512, 2048]
    names = [f"Python: the heat solver's exchange, {edge} by {edge}" for edge in edges]
    yield from rows(names, python, [HERE / "heat.py"], edges)


def traffic_rows() -> Iterator[Row]:
    """Small calls are counted in lines for each rank, and large ones in multiples of their size."""
    ranks, large = 128, 1 << 20
    calls = [("barrier", 0), ("all_reduce", 8), ("all_reduce", large), ("broadcast", large)]
    calls += [("reduce_scatter", large), ("all_gather", large)]
    arguments = [word for call in calls for word in call]
    fitted, flat = (
        output_of([program("traffic"), TWO_SOCKETS, ranks, kind, *arguments]).splitlines()
        for kind in ("fitted", "flat")
    )
    for (operation, size), *lines in zip(calls, fitted, flat, strict=True):
        unit, scale = ("N", 64 / size) if size == large else ("lines a rank", 1 / ranks)
        now, before = ([int(word) * scale for word in line.split()] for line in lines)
        name = f"{operation}, N = {format_bytes(size)}" if size else operation
        cells = [f"{now[level]:.3g} ({before[level]:.3g})" for level in (0, 1, 3)]
        row: list[str | Target] = [name, unit, *cells]
        if operation == "barrier":
            row.append(Target(name, "4 lines a rank", now[0] <= 4))
        if (operation, size) == ("all_reduce", large):
            row.append(Target(name, "4 N between sockets", now[3] <= 4))
        yield row


def cost_rows(options: argparse.Namespace) -> Iterator[Row]:
    staging, idle, notice = figures_of([SHOAL, "run", "-n", 2 * options.ranks, HERE / "costs.py"])
    for name, figure, goal, is_met in (
        ("Shared buffers per rank", format_bytes(int(staging)), "under 8 MiB", staging < 8 << 20),
        ("CPU use in a one-second wait", f"{idle:.2%}", "under 5%", idle < 0.05),
        (
            "From a kill to the last `PeerError`",
            format_seconds(notice),
            "under 200 ms",
            notice < 0.2,
        ),
    ):
        yield [name, figure, Target(name, goal, is_met)]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench collectives", description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="one per core (default: 2)")
    parser.add_argument("--runs", type=int, default=3, help="of each finalist (default: 3)")
    parser.add_argument(
        "--seconds", type=float, default=0.3, help="per size and run (default: 0.3)"
    )
    parser.add_argument("--only", choices=WORKS, action="append", help="a row of the first table")
    options = parser.parse_args()
    print_machine()
    sizes = [format_bytes(size) for size in MESSAGE_SIZES]
    strongest: list[Row] = []
    print_table([f"{options.ranks} ranks", *sizes, "Geometric mean"], main_rows(options, strongest))
    print_details(["The strongest peer", *sizes], strongest)
    if options.only:
        return
    print_table(["Work", "shoal", "Open MPI", "Ratio"], other_rows(options))
    print_table([f"{2 * options.ranks} ranks", "Measured"], cost_rows(options))
    print_table(
        ["128 ranks", "Unit", "Between cores", "Between L3s", "Between sockets"], traffic_rows()
    )


if __name__ == "__main__":
    main()
