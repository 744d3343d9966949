"""The calibrated schedule model beside the live pool, and what tracing costs."""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import shoal
from bench.common import (
    SHOAL,
    Target,
    column_medians,
    figures_of,
    format_seconds,
    medians,
    parser_for,
    print_details,
    print_table,
    run_parts,
)
from bench.pool import work

ALLOWED = 0.1
CHUNKINGS = ["Adaptive", "stdlib's size", "Chunk size 1"]
# The costs, and the bytes of each item.
JOBS = {
    **{label: (costs, 0) for label, (costs, _) in work.SCHEDULES.items() if min(costs) >= 100e-6},
    "37 of 20 ms": ([20e-3] * 37, 0),
    "5,000 of 100 µs, with 8 KiB each": ([100e-6] * 5000, 8 << 10),
    "200 of 5 ms, with 1 MiB each": ([5e-3] * 200, 1 << 20),
}


def spin_with(seconds: float, _payload: bytes) -> float:
    return work.spin(seconds)


def predictions(options: argparse.Namespace) -> None:
    overheads = {
        size: shoal.Overhead.measure(options.workers, item_bytes=size)
        for size in {size for _, size in JOBS.values()}
    }
    print(*(f"For {size} bytes: {each}" for size, each in overheads.items()), "", sep="\n")
    errors: list[list[float]] = [[] for _ in CHUNKINGS]

    def row(pool: shoal.Pool, label: str) -> list[str]:
        costs, size = JOBS[label]
        items = [(cost, b"x" * size) for cost in costs]
        model = {"costs": costs, "overhead": overheads[size], "item_bytes": size}
        plans = [shoal.plan(options.workers, policy=each, **model) for each in (None, "stdlib")]
        plans.append(shoal.plan(options.workers, chunksize=1, **model))

        def measure(which: int) -> float:
            start = time.perf_counter()
            results = pool.starmap(spin_with, items, plans[which].chunksize)
            seconds = time.perf_counter() - start
            if results != costs:
                sys.exit(f"{label} gave wrong results")
            return seconds

        cells = [label]
        for which, taken in medians(range(len(plans)), measure, options.rounds).items():
            errors[which].append(plans[which].makespan / taken - 1)
            cells.append(f"{format_seconds(taken)}, {errors[which][-1]:+.1%}")
        return cells

    with shoal.Pool(options.workers) as pool:
        print_details(["Items", *CHUNKINGS], (row(pool, label) for label in JOBS))
    best, worst = ([pick(each, key=abs) for each in errors] for pick in (min, max))
    target = Target("Predictions", f"within {ALLOWED:.0%}", max(map(abs, worst)) <= ALLOWED)
    print_table(
        ["Prediction error", *CHUNKINGS],
        [
            ["Smallest", *(f"{each:+.1%}" for each in best)],
            ["Largest", *(f"{each:+.1%}" for each in worst), target],
        ],
    )


def answers(options: argparse.Namespace) -> None:
    def rows() -> Iterator[list[str]]:
        uneven = work.heavy_tail() * 500
        for label, job in (
            ("15 million equal items", {"items": 15_000_000, "costs": 100e-6}),
            ("A million uneven items", {"costs": uneven}),
        ):
            times = []
            for _ in range(options.rounds):
                start = time.perf_counter()
                schedule = shoal.plan(24, **job)
                planned = time.perf_counter()
                str(schedule)
                times.append((planned - start, time.perf_counter() - planned))
            yield [label, *map(format_seconds, column_medians(times))]

    print_details(["On 24 workers", "`plan`", "Printing it"], rows())


def tracing(options: argparse.Namespace) -> None:
    command = [SHOAL, "run", "-n", options.workers, "-m", "bench.plan.tracing", options.rounds]
    off, on = figures_of(command)
    row = ["8 B `all_reduce` from Python", format_seconds(off), format_seconds(on)]
    print_details(["Call", "Not traced", "Traced"], [row])


def draw(workers: int, path: Path) -> None:
    standard = shoal.plan(workers, len(work.SLOW_END), "stdlib").chunksize
    schedules = []
    with shoal.Pool(workers) as pool:
        pool.map(work.spin, [1e-2] * 4 * workers)
        for chunksize in (standard, None):
            pool.map(work.spin, work.SLOW_END, chunksize)
            schedules.append(pool.schedule())
    schedules[0].picture(schedules[1]).save(path)


def main() -> None:
    parser = parser_for("plan", __doc__, predictions, answers, tracing)
    parser.add_argument("--picture", type=Path, help="Only draw the README's picture, to this file")
    options = parser.parse_args()
    if options.picture:
        draw(options.workers, options.picture)
    else:
        run_parts(options)


if __name__ == "__main__":
    main()
