"""What programs really pass, on shoal and on the tool that it replaces."""

import argparse
import functools
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import shoal
from bench.common import (
    Row,
    Target,
    column_medians,
    figures_of,
    format_bytes,
    format_seconds,
    medians,
    print_details,
    print_table,
    take_turns,
)
from bench.pool import objects, work

POOLS: dict[str, Any] = {"shoal": shoal.Pool, "Pool": multiprocessing.Pool}
Use = Callable[[Any], Any]


def seconds_on(options: argparse.Namespace, uses: dict[str, Use], right: Any) -> dict[str, float]:
    """A use's name begins with that of its pool, which has run a small map."""

    def measure(name: str) -> float:
        with POOLS[name.split()[0]](options.workers) as pool:
            pool.map(work.spin, [1e-3] * 8)
            start = time.perf_counter()
            results = uses[name](pool)
            seconds = time.perf_counter() - start
        if not (np.array_equal(results, right) if np.ndim(right[0]) else results == right):
            sys.exit(f"{name} gave wrong results")
        return seconds

    return medians(uses, measure, options.rounds)


def row_of(label: str, ours: float, theirs: float, target: float) -> Row:
    goal = Target(label, f"{target:g}x its peer", theirs / ours >= target)
    return [label, format_seconds(ours), format_seconds(theirs), f"{theirs / ours:.2f}x", goal]


def short_objects(options: argparse.Namespace) -> None:
    ratios: dict[str, float] = {}

    def rows() -> Iterator[Row]:
        for label, make in objects.SHORT.items():
            items = [make(index) for index in range(50_000)]
            use = functools.partial(lambda items, pool: pool.map(objects.same, items), items)
            times = seconds_on(options, dict.fromkeys(POOLS, use), items)
            ratios[label] = times["Pool"] / times["shoal"]
            yield row_of(label, times["shoal"], times["Pool"], 1)

    print_details(["50,000 items", "shoal", "Pool", "shoal is"], rows())
    mean = statistics.geometric_mean(ratios.values())
    ends = [f"{ratios[each]:.2f}x, {each}" for each in sorted(ratios, key=ratios.__getitem__)]
    target = Target("Short objects", "1.2x Pool on the mean", mean >= 1.2)
    row = [f"{len(ratios)} kinds", f"{mean:.2f}x", ends[0], ends[-1], target]
    print_table(["Short objects, against Pool", "Geometric mean", "Worst", "Best"], [row])


def repeats(options: argparse.Namespace) -> None:
    def row(label: str, table: Any, count: int) -> Row:
        items = [(table, index) for index in range(count)]
        uses = dict.fromkeys(POOLS, lambda pool: pool.starmap(objects.measure, items))
        times = seconds_on(options, uses, [len(table) + index for index in range(count)])
        return row_of(f"{label}, {count:,} times", times["shoal"], times["Pool"], 2)

    rows = (row(label, make(), count) for label, (make, count) in objects.REPEATED.items())
    print_table(["In every item of a `starmap`", "shoal", "Pool", "shoal is"], rows)


def streams(options: argparse.Namespace) -> None:
    count = 500_000
    sources: dict[str, Callable[[], Any]] = {
        "A range": lambda: range(count),
        "A generator": lambda: (index for index in range(count)),
    }

    def use(source: Callable[[], Any], *chunksize: int) -> Use:
        return lambda pool: list(pool.imap(work.square, source(), *chunksize))

    def rows() -> Iterator[Row]:
        for label, source in sources.items():
            uses = {f"Pool {size}": use(source, size) for size in (300, 1000, 3000, 10_000, 30_000)}
            uses |= {"shoal": use(source), "shoal 1000": use(source, 1000)}
            times = seconds_on(options, uses, [work.square(index) for index in range(count)])
            best = min(seconds for name, seconds in times.items() if name.startswith("Pool"))
            yield row_of(label, times["shoal"], best, 1)
            yield row_of(f"{label}, in chunks of 1,000", times["shoal 1000"], best, 1)

    header = [f"`imap` of {count:,} integers", "shoal", "Pool at its best chunk size", "shoal is"]
    print_table(header, rows())


def in_processes(
    options: argparse.Namespace, label: str, peer: str, target: float, program: str, *rest: object
) -> Row:
    """`program` prints its time and its memory, which is zero if that does not matter."""

    def measure(name: str) -> list[float]:
        command = [sys.executable, "-m", f"bench.pool.{program}", name, *rest, options.workers]
        return figures_of(command)

    found = take_turns(["shoal", peer], measure, options.rounds)
    (ours, our_bytes), (theirs, their_bytes) = map(column_medians, found.values())
    row = row_of(label, ours, theirs, target)
    if their_bytes == 0:
        return [*row, "", ""]
    goal = Target(label, "no more memory than its peer", our_bytes <= their_bytes + (1 << 20))
    return [*row, format_bytes(int(our_bytes)), format_bytes(int(their_bytes)), goal]


def calls(options: argparse.Namespace) -> None:
    def rows() -> Iterator[Row]:
        for method in ("apply_async", "submit"):
            label = f"100,000 `{method}` calls at once, against the standard library"
            yield in_processes(options, label, "standard", 1, "outstanding", method, 100_000)
        label = "A small `cross_val_score`, against loky"
        yield in_processes(options, label, "loky", 1.2, "on_joblib", "calls")
        label = "An array of 200 MB in each of 100 joblib tasks, against loky"
        yield in_processes(options, label, "loky", 1.2, "on_joblib", "array")

    print_table(["Work", "shoal", "Its peer", "shoal is", "Memory", "The peer's"], rows())


PARTS = (short_objects, repeats, streams, calls)
