"""What all benchmarks use: launchers, runs, tables and targets."""

import argparse
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

ROOT = Path(__file__).parents[1]
SHOAL = str(Path(sys.executable).with_name("shoal"))
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root"]
MPICH = ["mpiexec.mpich"]
MESSAGE_SIZES = [8, 1 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20]

Part = Callable[[argparse.Namespace], None]
Name = TypeVar("Name")
Figure = TypeVar("Figure")


class Target(NamedTuple):
    """What a row's figures should reach. It goes with the row, and is printed below the table."""

    subject: str
    goal: str
    is_met: bool

    def __str__(self) -> str:
        return f"Target {'met' if self.is_met else 'missed'}: {self.subject}: {self.goal}"


Row = Sequence[str | Target]


def output_of(command: Sequence[object], **variables: str) -> str:
    result = subprocess.run(
        [str(each) for each in command],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def figures_of(command: Sequence[object]) -> list[float]:
    return [float(word) for word in output_of(command).split()]


def take_turns(
    names: Iterable[Name], measure: Callable[[Name], Figure], rounds: int
) -> dict[Name, list[Figure]]:
    """Each round starts with another contender."""
    found: dict[Name, list[Figure]] = {name: [] for name in names}
    order = list(found)
    for _ in range(rounds):
        for name in order:
            found[name].append(measure(name))
        order.append(order.pop(0))
    return found


def medians(
    names: Iterable[Name], measure: Callable[[Name], float], rounds: int
) -> dict[Name, float]:
    found = take_turns(names, measure, rounds)
    return {name: statistics.median(each) for name, each in found.items()}


def column_medians(rows: Iterable[Iterable[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def own_memory(field: str) -> int:
    """In bytes. `field` is one of /proc/self/status, such as VmRSS."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def print_machine() -> None:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{model[1] if model else os.uname().machine}, {len(os.sched_getaffinity(0))} CPUs\n")


def parser_for(name: str, description: str | None, *parts: Part) -> argparse.ArgumentParser:
    """For a benchmark on a pool, whose options then go to `run_parts`."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(prog=f"scripts/bench {name}", description=description)
    parser.add_argument("--only", choices=by_name, action="append")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.set_defaults(parts=by_name)
    return parser


def run_parts(options: argparse.Namespace) -> None:
    print_machine()
    for name in options.only or options.parts:
        options.parts[name](options)


def print_table(header: Sequence[str], rows: Iterable[Row], indent: str = "") -> None:
    """Prints a table of docs/performance.md, each row as soon as it is known, then its targets."""
    print(f"{indent}| {' | '.join(header)} |\n{indent}|{' --- |' * len(header)}")
    targets: list[Target] = []
    for row in rows:
        targets += (each for each in row if isinstance(each, Target))
        cells = (each for each in row if isinstance(each, str))
        print(f"{indent}| {' | '.join(cells)} |", flush=True)
    print()
    if targets:
        print(*targets, "", sep="\n")


def print_details(header: Sequence[str], rows: Iterable[Row]) -> None:
    """For a table that the page only summarises. `scripts/bench --write` skips indented ones."""
    print_table(header, rows, indent="    ")


def format_bytes(size: int) -> str:
    for unit, shift in (("MiB", 20), ("KiB", 10)):
        if size >> shift:
            return f"{size / (1 << shift):.3g} {unit}"
    return f"{size} B"


def format_seconds(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} µs"
