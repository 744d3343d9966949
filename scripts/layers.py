"""Checks that includes point only the way that the table in docs/architecture.md allows."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
SYSTEM = re.compile(r"sys/|linux/|(unistd|fcntl|poll|dlfcn|pthread|sched|hwloc)\.h")


def allowed_by_place() -> dict[str, set[str] | None]:
    """For each row's path in src/, the parts that it may include. None stands for all."""
    table = (ROOT / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `src/(.+?)` \|.*\|(.*)\|$", table, re.M)
    return {
        place: None if "all" in parts.split() else set(re.findall(r"`(.+?)`", parts))
        for place, parts in rows
    }


def includes_of(path: Path) -> list[tuple[str, str]]:
    """Each one's opening mark and its name."""
    return re.findall(r'^#include ([<"])(.+?)[>"]', path.read_text(), re.M)


def complaints() -> Iterator[str]:
    allowed = allowed_by_place()
    for path in sorted((ROOT / "src").rglob("*.[ch]*")):
        name = str(path.relative_to(ROOT / "src"))
        stem = name.removesuffix(".h").removesuffix(".cpp")
        places = [
            each for each in allowed if stem == each.removesuffix(".cpp") or name.startswith(each)
        ]
        if not places:
            yield f"src/{name} has no row in the table"
            continue
        parts = allowed[max(places, key=len)]
        own = stem.split("/")[0]
        for mark, included in includes_of(path):
            part = included.split("/")[0].removesuffix(".h")
            if mark == '"' and parts is not None and not {part, included} & {own, *parts}:
                yield f"src/{name} must not include {included}"
            elif mark == "<" and own != "os" and SYSTEM.match(included):
                yield f"src/{name} includes <{included}>, but system calls belong in src/os/"
    for path in sorted((ROOT / "include/shoal").glob("*.h")):
        for mark, included in includes_of(path):
            is_standard = re.fullmatch(r"[a-z_]+", included) or included == path.name == "mpi.h"
            if mark == '"' or not (is_standard or included.startswith("shoal/")):
                yield f"include/shoal/{path.name} must not include {included}"


if __name__ == "__main__":
    sys.exit("\n".join(complaints()) or None)
