"""`tiled` with `by_rows`, on a complex array of 128 MiB."""

import argparse
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bench.common import (
    SHOAL,
    Row,
    Target,
    column_medians,
    figures_of,
    format_bytes,
    format_seconds,
    print_details,
    take_turns,
)

LABELS = {"conjugate": "`a.conj()`", "longer": "The longer one"}
SIZES = [str(1 << shift) for shift in range(16, 23)]


class Run(NamedTuple):
    name: str
    cores: int = 1
    copies: int = 1


class Result(NamedTuple):
    first: float
    seconds: float
    extra_bytes: float


def measure(runs: Sequence[Run], expression: str, rounds: int) -> list[Result]:
    """They take turns, each time in a fresh process."""

    def once(run: Run) -> list[float]:
        program = ["-m", "bench.tiles.rows_contender", run.name, expression, run.cores]
        return figures_of([SHOAL, "run", "-n", run.copies, *program])

    found = take_turns(runs, once, rounds)
    return [Result(*column_medians(found[run])) for run in runs]


def by_rows(options: argparse.Namespace) -> None:
    memory = []

    def rows() -> Iterator[Row]:
        pooled = [
            (name, cores) for cores in (1, options.workers) for name in ("numexpr", "auto", "new")
        ]
        runs = [Run("numpy"), Run("numpy-out"), *(Run(*each) for each in pooled)]
        for expression, label in LABELS.items():
            plain, into, *rest = measure(runs, expression, options.rounds)
            numpy = min(plain, into, key=lambda each: each.seconds)
            for cores, target, (numexpr, tiled, new) in (
                (1, 1.8, rest[:3]),
                (options.workers, 3, rest[3:]),
            ):
                ratio = numpy.seconds / tiled.seconds
                times = (numpy.seconds, numexpr.seconds, tiled.seconds, tiled.first, new.seconds)
                goal = Target(f"{label}, cores: {cores}", f"{target:g}x NumPy", ratio >= target)
                goals = [goal] if expression == "longer" else []
                ratios = [f"{ratio:.2f}x", f"{numexpr.seconds / tiled.seconds:.2f}x"]
                yield [label, str(cores), *map(format_seconds, times), *ratios, *goals]
            memory.append(
                [label, *(format_bytes(int(each.extra_bytes)) for each in (numpy, *rest[:2]))]
            )

    header = [
        "Expression",
        "Cores",
        "NumPy",
        "numexpr",
        "`tiled`",
        "Its first call",
        "Without `out`",
    ]
    print_details([*header, "Over NumPy", "Over numexpr"], rows())
    print_details(["Peak extra memory", "NumPy", "numexpr", "`tiled`"], memory)


def row_sizes(options: argparse.Namespace) -> None:
    def rows() -> Iterator[Row]:
        for expression, label in LABELS.items():
            for cores in (1, options.workers):
                runs = [Run(name, cores) for name in (*SIZES, "auto")]
                *fixed, auto = (each.seconds for each in measure(runs, expression, options.rounds))
                over = auto / min(fixed) - 1
                goal = '"auto" is at most 10% over the best'
                target = Target(f"{label}, cores: {cores}", goal, over <= 0.1)
                times = map(format_seconds, [*fixed, auto])
                yield [label, str(cores), *times, f"{over:+.1%}", target]

    labels = [format_bytes(int(each)) for each in SIZES]
    print_details(["Expression", "Cores", *labels, '"auto"', "Over the best"], rows())


def neighbours(options: argparse.Namespace) -> None:
    def rows() -> Iterator[Row]:
        runs = [
            Run(name, 1, copies)
            for name in ("numpy-out", "auto")
            for copies in (1, options.workers)
        ]
        for expression, label in LABELS.items():
            plain, crowded, alone, together = (
                each.seconds for each in measure(runs, expression, options.rounds)
            )
            ratio = together / alone
            goal = Target(label, "a slowdown of at most 1.15x", ratio <= 1.15)
            yield [
                label,
                *map(format_seconds, (alone, together)),
                f"{ratio:.2f}x",
                f"{crowded / plain:.2f}x",
                *([goal] if expression == "longer" else []),
            ]

    header = [
        "Expression",
        "`tiled` alone",
        f"In each of {options.workers}",
        "Slowdown",
        "NumPy's slowdown",
    ]
    print_details(header, rows())
