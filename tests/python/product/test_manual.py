"""Runs the examples of the README and the docs as they stand there, and follows their links."""

import os
import re
import shlex
import sys
from typing import NamedTuple

import pytest

from jobs import ROOT, SHOAL, mpirun, output_of, require

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
WITHOUT_A_PROGRAM = {"install", "architecture", "performance", "python-api", "cpp-api"}
USER_PAGES = [
    ROOT / "README.md",
    *(page for page in sorted(ROOT.glob("docs/*.md")) if page.stem not in WITHOUT_A_PROGRAM),
]


class FirstProgram(NamedTuple):
    code: str
    file_name: str
    command: tuple[str, ...]
    output: str


def first_program(page):
    """A page's first block of Python, and the command and the output in the next two blocks."""
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S)
    languages = [language for language, _ in found]
    start = languages.index("python")
    assert languages[start : start + 3] == ["python", "sh", "text"], page.name
    code, command, output = (text for _, text in found[start : start + 3])
    words = tuple(shlex.split(command, comments=True))
    (file_name,) = (word for word in words if word.endswith(".py"))
    return FirstProgram(code, file_name, words, output)


def output_of_command(words, folder):
    command = [*mpirun(), *words[1:]] if words[0] == "mpirun" else words
    path = f"{os.path.dirname(SHOAL)}:{os.environ['PATH']}"
    return output_of(*command, cwd=folder, env=dict(PATH=path))


@pytest.mark.parametrize("page", USER_PAGES, ids=lambda page: page.stem)
def test_the_first_program_prints_what_its_page_shows(page, tmp_path):
    program = first_program(page)
    (tmp_path / program.file_name).write_text(program.code)
    printed = output_of_command(program.command, tmp_path).splitlines()
    shown = program.output.splitlines()
    if program.command[0] == "python":
        assert printed == shown
    else:  # Ranks print in any order.
        assert sorted(printed) == sorted(shown)


def blocks(language):
    for page in PAGES:
        found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        for number, code in enumerate(found, 1):
            yield pytest.param(code, id=f"{page.stem}-{number}")


@pytest.mark.parametrize("code", list(blocks("python")))
def test_a_python_example_runs_on_two_ranks(code, tmp_path):
    (tmp_path / "example.py").write_text(code)
    launcher = mpirun() if "mpi4py" in code else [SHOAL, "run"]
    output_of(*launcher, "-n", 2, sys.executable, "example.py", cwd=tmp_path)


def test_the_cpp_examples_compile_and_run_on_two_ranks(tmp_path):
    lines = [line for each in blocks("cpp") for line in f"{{\n{each.values[0]}}}".splitlines()]
    includes = [line for line in lines if line.startswith("#")]
    body = [line for line in lines if line not in includes]
    start = (
        "int main() { int level; MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);"
    )
    (tmp_path / "examples.cpp").write_text(
        "\n".join([*includes, start, *body, "MPI_Finalize(); }"])
    )
    library = ROOT / "build/src"
    flags = ["-std=c++20", f"-I{ROOT}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lshoal"]
    output_of(require("mpicxx.openmpi"), "examples.cpp", *flags, cwd=tmp_path)
    output_of(*mpirun(), "-n", 2, "./a.out", cwd=tmp_path)


def commands():
    """Those for one machine. The tests of launchers, clusters and installs have the rest."""
    lines = {line for each in blocks("sh") for line in each.values[0].splitlines()}
    words = {tuple(shlex.split(line, comments=True)) for line in lines if line[-1:] != "\\"}
    wanted = (
        each
        for each in words
        if each[:1] in [("shoal",), ("python",)]
        or each[:2] in [("torchrun", "--nproc-per-node"), ("mpirun", "-n")]
    )
    return sorted(wanted)


@pytest.mark.parametrize("words", commands(), ids=" ".join)
def test_a_command_runs_and_prints_what_the_manual_shows(words, tmp_path):
    (tmp_path / "train.py").write_text("import shoal; shoal.world().barrier()")
    for program in map(first_program, USER_PAGES):
        if program.file_name in words:
            (tmp_path / program.file_name).write_text(program.code)
    out = output_of_command(words, tmp_path)
    manual = "".join(page.read_text() for page in PAGES)
    if words[1] == "plan":
        assert f"{' '.join(words)}\n```\n\n```text\n{out}```" in manual


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = "".join(page.read_text().split("```")[::2])
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
