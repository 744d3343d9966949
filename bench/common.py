"""What all benchmarks use: launchers, runs and tables."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]
SHOAL = str(Path(sys.executable).with_name("shoal"))
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root"]
MPICH = ["mpiexec.mpich"]

Part = Callable[[argparse.Namespace], None]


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


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints Markdown, each row as soon as it is known."""
    print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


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


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else 'missed'}"
