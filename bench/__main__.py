"""Runs all benchmarks, which takes about an hour. `scripts/bench NAME --help` is about one."""

import argparse
import re
import subprocess
import sys

from bench.common import ROOT

PAGE = ROOT / "docs/performance.md"
RUNS = ["collectives", "launch", "torch", "cluster", "pool", "plan", "tiles"]
TABLE = re.compile(r"^(\|.*\n)(?:\|.*\n)+", re.MULTILINE)


def run(arguments: str) -> str:
    """Returns what the benchmark prints, and shows it as it comes."""
    print(f"## {arguments}\n", flush=True)
    lines = []
    command = [sys.executable, "-m", *f"bench.{arguments}".split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    if process.returncode != 0:
        sys.exit(f"scripts/bench {arguments} failed.")
    return "".join(lines)


def with_new_tables(page: str, printed: str) -> str:
    """A table is known by its first row. Targets and indented tables stay out of the page."""
    new = {table[1]: table[0] for table in TABLE.finditer(printed)}
    if odd := new.keys() ^ set(TABLE.findall(page)):
        sys.exit(
            f"These tables are in only one of the run and {PAGE.name}:\n{''.join(sorted(odd))}"
        )
    return TABLE.sub(lambda table: new[table[1]], page)


def main() -> None:
    names = ", ".join(each.split()[0] for each in RUNS)
    parser = argparse.ArgumentParser(
        "scripts/bench", description=__doc__, epilog=f"NAME is one of {names}."
    )
    parser.add_argument("--write", action="store_true", help=f"replace the tables of {PAGE.name}")
    options = parser.parse_args()
    printed = "".join(map(run, RUNS))
    if options.write:
        PAGE.write_text(with_new_tables(PAGE.read_text(), printed))


if __name__ == "__main__":
    main()
