"""`tiled` with no options, into new results."""

import argparse
import functools
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numexpr
import numpy as np

import shoal
from bench.common import (
    Row,
    Target,
    format_bytes,
    format_seconds,
    medians,
    own_memory,
    print_details,
    print_table,
)

SHAPE = (3000, 5000)
CHAIN = "(a * b + 3 * a - b) * (a - 0.5)"
INNER = "a[1:-1, 1:-1]"
NEIGHBOURS = {"n": "a[2:, 1:-1]", "s": "a[:-2, 1:-1]", "e": "a[1:-1, 2:]", "w": "a[1:-1, :-2]"}


class Work(NamedTuple):
    label: str
    source: str
    over_numpy: float
    over_numexpr: float = 0
    arrange: Callable[[Any, Any], Sequence[Any]] = lambda a, b: (a, b)
    for_numexpr: str | None = ""
    """If it differs from `source`. None if numexpr cannot do it."""


def as_complex(a: Any, b: Any) -> Sequence[Any]:
    return a.view(complex), b.view(complex)


WORKS = [
    Work(f"The chain, `{CHAIN}`", CHAIN, 3.3, 1.5),
    Work("Its sum", f"sum({CHAIN})", 3.3, 1.5),
    Work("Its means along axis 0", f"({CHAIN}).mean(0)", 3.3, for_numexpr=None),
    Work("In Fortran order", CHAIN, 3, arrange=lambda a, b: (a.T, b.T)),
    Work("With one row for `b`", CHAIN, 3, arrange=lambda a, b: (a, b[0])),
    Work(
        "In rows of 4, with a column for `b`",
        CHAIN,
        3,
        arrange=lambda a, b: (a.reshape(-1, 4), b[: len(b) // 4].reshape(-1, 1)),
    ),
    Work("With `b` in the other order", CHAIN, 3, arrange=lambda a, b: (a, np.asfortranarray(b))),
    Work("On complex numbers", CHAIN, 3.3, 1.5, as_complex),
    Work("`exp(-a * a) * cos(a) + a`", "exp(-a * a) * cos(a) + a", 2, 1),
    Work("`where(a > 0.5, a * b, a - b) + 1`", "where(a > 0.5, a * b, a - b) + 1", 2, 1),
    Work(
        "A stencil of five points",
        f"0.25 * ({' + '.join(NEIGHBOURS.values())}) - {INNER}",
        2,
        1,
        for_numexpr="0.25 * (n + s + e + w) - c",
    ),
    Work("`(a - a.mean(0)) / a.std(0)`", "(a - a.mean(0)) / a.std(0)", 0.9, for_numexpr=None),
    Work("One step, `a + b`", "a + b", 0.9),
    Work("Nothing to fuse, `a.cumsum(1)`", "a.cumsum(1)", 0.9, for_numexpr=None),
    Work(
        "A loop over rows", "array([row @ b[i] for i, row in enumerate(a)])", 0.9, for_numexpr=None
    ),
]


def function_of(source: str) -> Any:
    names = {name: getattr(np, name) for name in ("exp", "cos", "where", "sum", "array")}
    return eval(f"lambda a, b: {source}", names)


def contenders(work: Work, a: Any, b: Any) -> dict[str, Callable[[], Any]]:
    """All have given NumPy's result once."""
    f = function_of(work.source)
    calls = {"numpy": lambda: f(a, b), "tiled": lambda: shoal.tiled(f, a, b)}
    if work.for_numexpr is not None:
        names = {"a": a, "b": b}
        if work.for_numexpr:
            names = {k: function_of(v)(a, b) for k, v in (NEIGHBOURS | {"c": INNER}).items()}
        calls["numexpr"] = lambda: numexpr.evaluate(work.for_numexpr or work.source, names)
    expected = f(a, b)
    for name, call in calls.items():
        if not np.allclose(call(), expected, rtol=1e-10, atol=1e-12):
            sys.exit(f"{name} gave a wrong result for {work.source}")
    if np.size(expected) > len(a.T) and not np.array_equal(calls["tiled"](), expected):
        sys.exit(f"tiled did not give NumPy's bits for {work.source}")
    return calls


def seconds_of(calls: dict[str, Callable[[], Any]], repeats: int, name: str) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        calls[name]()
    return (time.perf_counter() - start) / repeats


def peak_of(call: Callable[[], Any]) -> int:
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before = own_memory("VmRSS")
    call()
    return own_memory("VmHWM") - before


def fused(options: argparse.Namespace) -> None:
    def rows() -> Iterator[Row]:
        for work in WORKS:
            calls = contenders(work, *work.arrange(*arrays))
            times = medians(calls, functools.partial(seconds_of, calls, 1), 2 * options.rounds + 1)
            numpy, peer = (
                times.get(name, math.nan) / times["tiled"] for name in ("numpy", "numexpr")
            )
            peaks = [peak_of(calls[name]) for name in ("numpy", "tiled")]
            targets = [
                Target(work.label, f"{work.over_numpy:g}x NumPy", numpy >= work.over_numpy),
                Target(work.label, "no more memory than NumPy", peaks[1] <= peaks[0] + (4 << 20)),
            ]
            if work.over_numexpr:
                goal = f"{work.over_numexpr:g}x numexpr"
                targets.append(Target(work.label, goal, peer >= work.over_numexpr))
            ratios = [f"{numpy:.2f}x", "" if math.isnan(peer) else f"{peer:.2f}x"]
            yield [
                work.label,
                format_seconds(times["tiled"]),
                *ratios,
                *map(format_bytes, peaks[::-1]),
                *targets,
            ]

    numexpr.set_num_threads(shoal.cpu_count())
    arrays = [np.random.default_rng(seed).random(SHAPE) for seed in range(2)]
    print_table(["Work", "`tiled`", "Over NumPy", "Over numexpr", "Peak memory", "NumPy's"], rows())


def smaller(options: argparse.Namespace) -> None:
    works = [
        Work("The chain", CHAIN, 0.9),
        Work("One step", "a + b", 0.9),
        Work("Nothing to fuse", "a.cumsum()", 0.9),
    ]

    def rows() -> Iterator[Row]:
        for size in (1000, 100_000, 300_000, 800_000, 2_000_000, 7_000_000):
            row: list[str | Target] = [f"{size:,}"]
            for work in works:
                calls = contenders(
                    work._replace(for_numexpr=None), *np.random.default_rng(0).random((2, size))
                )
                repeats = max(2, min(1000, 10_000_000 // size))
                times = medians(
                    calls, functools.partial(seconds_of, calls, repeats), 2 * options.rounds + 1
                )
                ratio, more = times["numpy"] / times["tiled"], times["tiled"] - times["numpy"]
                goal = Target(
                    f"{work.label}, {size:,}",
                    "0.9x NumPy, or 20 µs more",
                    ratio >= 0.9 or more <= 20e-6,
                )
                row += [f"{ratio:.2f}x ({more * 1e6:+.0f} µs)", goal]
            yield row

    print_details(["Elements", *(work.label for work in works)], rows())
