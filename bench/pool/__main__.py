"""shoal.Pool beside multiprocessing.Pool, ProcessPoolExecutor, joblib and mpire."""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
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
    parser_for,
    print_details,
    print_table,
    run_parts,
)
from bench.pool import on_nodes, switching, work
from bench.pool.contenders import CONTENDERS, Map

Times = dict[str, float]


def timed(run: Map, function: Any, items: Sequence[Any], is_right: Callable[[Any], bool]) -> float:
    start = time.perf_counter()
    results = run(function, items)
    seconds = time.perf_counter() - start
    if not is_right(results):
        sys.exit(f"{function.__name__} gave wrong results")
    return seconds


def lasting(
    options: argparse.Namespace,
    names: Sequence[str],
    function: Any,
    items: Sequence[Any],
    is_right: Callable[[Any], bool],
    warm_up: Sequence[Any],
) -> Times:
    """On pools that have run `warm_up`. One exists at a time, since some poll when idle."""

    def measure(name: str) -> float:
        with CONTENDERS[name](options.workers) as run:
            run(function, warm_up)
            return timed(run, function, items, is_right)

    return medians(names, measure, options.rounds)


def cells(times: Times) -> list[str]:
    return [format_seconds(times[name]) if name in times else "" for name in CONTENDERS]


def schedules(options: argparse.Namespace) -> None:
    def rows() -> Iterator[Row]:
        for label, (costs, allowed) in work.SCHEDULES.items():
            names = list(CONTENDERS)[: 2 if len(costs) > 10_000 else None]  # The rest take minutes.
            times = lasting(options, names, work.spin, costs, costs.__eq__, [1e-3] * 8)
            ideal = max(sum(costs) / options.workers, max(costs))
            over = times["shoal"] / ideal - 1
            target = Target(label, f"at most {allowed:.0%} over the ideal", over <= allowed)
            yield [label, format_seconds(ideal), *cells(times), f"{over:.1%}", target]

    print_table(["Items", "Ideal", *CONTENDERS, "shoal over ideal"], rows())


def speed_row(label: str, times: Times, peer: str | None, target: float) -> Row:
    peer = peer or min((name for name in times if name != "shoal"), key=times.__getitem__)
    ratio = times[peer] / times["shoal"]
    goal = Target(label, f"{target:g}x {peer}", ratio >= target)
    return [label, *cells(times), f"{ratio:.2f}x {peer}", goal]


def tiny_items(options: argparse.Namespace) -> Row:
    items = range(1_000_000)
    is_right = [work.square(each) for each in items].__eq__
    # The executor sends each item alone, which takes minutes.
    names = [name for name in CONTENDERS if name != "ProcessPoolExecutor"]
    times = lasting(options, names, work.square, items, is_right, items[:100])
    return speed_row("`x * x` over a million integers", times, "Pool", 1.5)


def arrays(options: argparse.Namespace, *, first: bool) -> Row:
    items = [np.full(1 << 20, complex(index, 1)) for index in range(32)]

    def is_right(results: Any) -> bool:
        return all((a == b.conj()).all() for a, b in zip(results, items, strict=True))

    warm_up = [np.ones(1, complex)] * 8 if first else items
    times = lasting(options, list(CONTENDERS), work.conjugate, items, is_right, warm_up)
    label = f"32 arrays of 16 MiB, {'first call' if first else 'earlier results dropped'}"
    return speed_row(label, times, None, 2 if first else 4)


def round_trip(options: argparse.Namespace) -> Row:
    def measure(name: str) -> float:
        with (shoal.Pool if name == "shoal" else multiprocessing.Pool)(options.workers) as pool:
            times = []
            for number in range(2000):
                start = time.perf_counter()
                result = pool.apply(work.square, (number,))
                times.append(time.perf_counter() - start)
                assert result == number * number
            return statistics.median(times)

    return speed_row("One `apply`", medians(["shoal", "Pool"], measure, options.rounds), "Pool", 4)


def speed(options: argparse.Namespace) -> None:
    def rows() -> Iterator[Row]:
        yield tiny_items(options)
        yield arrays(options, first=False)
        yield arrays(options, first=True)
        yield round_trip(options)

    print_table(["Work", *CONTENDERS, "shoal is"], rows())


def cpu_seconds(pid: int) -> float:
    """Of a process and all its descendants, but for the thread that does the counting."""
    total = 0.0
    for task in Path(f"/proc/{pid}/task").iterdir():
        if int(task.name) != os.getpid():
            total += int((task / "schedstat").read_text().split()[0]) * 1e-9
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"PPid:\t{pid}\n" in status.read_text():
                total += cpu_seconds(int(status.parent.name))
    return total


def idle(options: argparse.Namespace) -> None:
    def row(workers: int) -> Row:
        with shoal.Pool(workers) as pool:
            pool.map(work.spin, [1e-3] * 4 * workers)
            time.sleep(2)
            before = cpu_seconds(os.getpid())
            time.sleep(10)
            share = (cpu_seconds(os.getpid()) - before) / 10
        target = Target(f"{workers} idle workers", "under 1% of one core", share < 0.01)
        return [str(workers), f"{share:.2%}", target]

    print_details(["Idle workers", "Of one core"], map(row, (options.workers, 128)))


def growth(options: argparse.Namespace) -> None:
    def rows() -> Iterator[list[str]]:
        for count in (1_000_000, 3_000_000, 10_000_000):
            row = [f"{count:,}"]
            for method in ("map", "imap"):
                command = [
                    sys.executable,
                    "-m",
                    "bench.pool.growth",
                    method,
                    count,
                    options.workers,
                ]
                seconds, size = column_medians(figures_of(command) for _ in range(options.rounds))
                row += [format_seconds(seconds), format_bytes(int(size))]
            yield row

    print_details(["Items", "`map`", "Its memory", "`imap`", "Its memory"], rows())


def main() -> None:
    parts = (idle, schedules, speed, *switching.PARTS, growth, *on_nodes.PARTS)
    run_parts(parser_for("pool", __doc__, *parts).parse_args())


if __name__ == "__main__":
    main()
