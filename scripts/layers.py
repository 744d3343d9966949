"""Checks that includes and imports point only the way that docs/architecture.md allows."""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
SYSTEM = re.compile(r"sys/|linux/|(unistd|fcntl|poll|dlfcn|pthread|sched|hwloc)\.h")
MOST_FILES = 26


class Table:
    """The rows for one root. A file belongs to the longest row that fits it."""

    def __init__(self, root: str) -> None:
        text = (ROOT / "docs/architecture.md").read_text()
        rows = re.findall(rf"^\| `{root}/(.+?)` \|.*\|(.*)\|$", text, re.M)
        self.root = root
        self.uses = {place: re.findall(r"`(.+?)`", parts) for place, parts in rows}

    def place_of(self, name: str) -> str | None:
        stem = name.rpartition(".")[0]
        fitting = [
            place
            for place in self.uses
            if (name.startswith(place) if place.endswith("/") else place.split(".")[0] == stem)
        ]
        return max(fitting, key=len, default=None)

    def allows(self, place: str, name: str) -> bool:
        """A row names a file, a row, or with a star all rows below a folder."""
        other = self.place_of(name) or ""
        return other == place or any(
            name.startswith(each[:-1])
            if each.endswith("*")
            else each in (name, other.removesuffix("/").split(".")[0])
            for each in self.uses[place]
        )

    def complaints(self, name: str, used: list[str], verb: str) -> Iterator[str]:
        if (place := self.place_of(name)) is None:
            yield f"{self.root}/{name} has no row in the table"
            return
        for each in used:
            if not self.allows(place, each):
                yield f"{self.root}/{name} must not {verb} {each}"


def includes_of(path: Path, mark: str) -> list[str]:
    return re.findall(rf'^#include {mark}(.+?)[>"]', path.read_text(), re.M)


def cpp_complaints() -> Iterator[str]:
    table = Table("src")
    for path in sorted((ROOT / "src").rglob("*.[ch]*")):
        name = str(path.relative_to(ROOT / "src"))
        yield from table.complaints(name, includes_of(path, '"'), "include")
        for included in includes_of(path, "<"):
            if not name.startswith("os/") and SYSTEM.match(included):
                yield f"src/{name} includes <{included}>, but system calls belong in src/os/"
    for path in sorted((ROOT / "include/shoal").glob("*.h")):
        for included in includes_of(path, "<") + [f'"{each}"' for each in includes_of(path, '"')]:
            is_standard = re.fullmatch(r"[a-z_]+", included) or included == path.name == "mpi.h"
            if not (is_standard or included.startswith("shoal/")):
                yield f"include/shoal/{path.name} must not include {included}"


def imports_of(path: Path) -> Iterator[str]:
    """The package's files that it imports when it runs, also inside functions."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            node.body = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules = [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules = [f"{node.module}.{each.name}" for each in node.names]
        else:
            continue
        for first, *rest in (each.split(".") for each in modules):
            stems = ["/".join(each) for each in (rest, rest[:-1])]
            files = [f"{stem}{end}" for stem in stems for end in (".py", ".pyi", "/__init__.py")]
            if first == "shoal":
                found = (each for each in files if (ROOT / f"python/shoal/{each}").is_file())
                yield next(found).removeprefix("/")


def python_complaints() -> Iterator[str]:
    table, package = Table("python/shoal"), ROOT / "python/shoal"
    graph = {
        str(path.relative_to(package)): sorted(set(imports_of(path)) - {"_core.pyi", "_errors.py"})
        for path in sorted(package.rglob("*.py"))
    }
    for name, imported in graph.items():
        yield from table.complaints(name, imported, "import")
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"these modules import each other in a circle: {', '.join(error.args[1])}"


def size_complaints() -> Iterator[str]:
    for top in ("include", "python", "src", "tests"):
        for folder in (ROOT / top).glob("**/"):
            count = sum(each.is_file() and each.suffix != ".pyc" for each in folder.iterdir())
            if count > MOST_FILES and folder != ROOT / "src/os":
                yield f"{folder.relative_to(ROOT)} has {count} files; the limit is {MOST_FILES}"


if __name__ == "__main__":
    sys.exit("\n".join([*cpp_complaints(), *python_complaints(), *size_complaints()]) or None)
