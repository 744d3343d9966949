"""Times shoal's collectives beside Open MPI and MPICH, and checks its other costs."""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.common import (
    MESSAGE_SIZES,
    MPICH,
    OPEN_MPI,
    ROOT,
    SHOAL,
    Row,
    Target,
    figures_of,
    format_bytes,
    format_seconds,
    output_of,
    print_machine,
    print_table,
)

HERE = Path(__file__).parent

# Operation: its sizes, and the targets for the geometric mean and for the worst size.
TARGETS = {
    "all_reduce": (MESSAGE_SIZES, 2.5, 1.3),
    "all_reduce_empty": (MESSAGE_SIZES[2:], 4.0, 2.0),
    "broadcast": (MESSAGE_SIZES, 1.5, 1.0),
    "all_gather": (MESSAGE_SIZES, 1.3, 1.0),
    "reduce_scatter": (MESSAGE_SIZES, 1.3, 1.0),
}

# With glibc's defaults, MPI would pay for fresh pages in its temporary buffers on every large call.
KEEP_FREED_MEMORY = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**32}"


class Result(NamedTuple):
    """Medians within one run, in seconds."""

    shoal: float
    peer: float

    @property
    def ratio(self) -> float:
        return self.peer / self.shoal


def contest(command: Sequence[object]) -> dict[int, Result]:
    """Runs a program that prints "operation bytes contender seconds". MPI's best form counts."""
    times: dict[int, dict[str, float]] = defaultdict(dict)
    for line in output_of(command, GLIBC_TUNABLES=KEEP_FREED_MEMORY).splitlines():
        _, size, contender, seconds = line.split()
        times[int(size)][contender] = float(seconds)
    return {size: Result(each.pop("shoal"), min(each.values())) for size, each in times.items()}


def compare(commands: Sequence[Sequence[object]], runs: int) -> list[Result]:
    """Per size, the median run of the peer that does best against shoal."""
    rounds = [[contest(command) for command in commands] for _ in range(runs)]

    def median_run(peer: int, size: int) -> Result:
        return sorted((each[peer][size] for each in rounds), key=lambda r: r.ratio)[(runs - 1) // 2]

    return [
        min((median_run(peer, size) for peer in range(len(commands))), key=lambda r: r.ratio)
        for size in rounds[0][0]
    ]


def program(mpi: str) -> Path:
    return ROOT / "build/bench" / f"collectives_{mpi}"


def main_rows(options: argparse.Namespace) -> Iterator[Row]:
    for operation, (sizes, mean_target, worst_target) in TARGETS.items():
        arguments = [options.seconds, operation, *sizes]
        results = compare(
            [
                [*OPEN_MPI, "-n", options.ranks, "--bind-to", "core", program("ompi"), *arguments],
                [*MPICH, "-n", options.ranks, "-bind-to", "core", program("mpich"), *arguments],
            ],
            options.runs,
        )
        ratios = [result.ratio for result in results]
        mean = statistics.geometric_mean(ratios)
        name = operation.replace("_empty", " on `empty`")
        yield [
            name,
            *[""] * (len(MESSAGE_SIZES) - len(sizes)),
            *(f"{result.ratio:.2f}x ({format_seconds(result.shoal)})" for result in results),
            f"**{mean:.2f}x**",
            Target(name, f"{mean_target}x MPI in the mean", mean >= mean_target),
            Target(name, f"{worst_target}x MPI at every size", min(ratios) >= worst_target),
        ]


def other_rows(options: argparse.Namespace) -> Iterator[Row]:
    def row(name: str, result: Result) -> Row:
        times = map(format_seconds, result)
        return [name, *times, f"{result.ratio:.2f}x", Target(name, "1x", result.ratio >= 1)]

    sizes = [8, 1 << 20]
    for ranks in (2 * options.ranks, 4 * options.ranks):
        launch = [*OPEN_MPI, "-n", ranks, "--oversubscribe", "--bind-to", "none", program("ompi")]
        results = compare([[*launch, options.seconds, "all_reduce", *sizes]], options.runs)
        for size, result in zip(sizes, results, strict=True):
            yield row(f"{ranks} ranks, {format_bytes(size)}", result)
    python = [*OPEN_MPI, "-n", options.ranks, sys.executable, HERE / "from_python.py"]
    yield row("Python, 8 B, against mpi4py", *compare([python], options.runs))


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
    parser.add_argument("--runs", type=int, default=5, help="per operation and MPI (default: 5)")
    parser.add_argument(
        "--seconds", type=float, default=0.3, help="per size and run (default: 0.3)"
    )
    options = parser.parse_args()
    print_machine()
    header = [f"{options.ranks} ranks", *map(format_bytes, MESSAGE_SIZES), "Geometric mean"]
    print_table(header, main_rows(options))
    print_table(["all_reduce", "shoal", "Open MPI", "Ratio"], other_rows(options))
    print_table([f"{2 * options.ranks} ranks", "Measured"], cost_rows(options))


if __name__ == "__main__":
    main()
