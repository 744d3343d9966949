import itertools
import signal
import sys
import textwrap

import pytest

pytest.register_assert_rewrite("jobs")
# A shell starts background jobs with Ctrl-C ignored, which the tests' programs would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

PRELUDE = """\
import os, signal, sys, time
def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())
"""
if sys.version_info >= (3, 14):  # Few of the programs have a main guard.
    PRELUDE += """\
import multiprocessing
multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Goes by the text of a file, since most tests import PyTorch only in other processes."""
    paths = {item.path for item in items}
    chosen = {
        path for path in paths if path.parent.name == "torch" or "torch" in path.read_text().lower()
    }
    for item in items:
        if item.path in chosen:
            item.add_marker("torch")


@pytest.fixture
def script(tmp_path):
    """Saves source code as a program. `say` prints a line in a single write."""
    numbers = itertools.count()

    def save(source):
        path = tmp_path / f"program_{next(numbers)}.py"
        path.write_text(PRELUDE + textwrap.dedent(source))
        return path

    return save


@pytest.fixture(scope="module")
def in_slurm(tmp_path_factory):
    import slurm

    with slurm.cluster(tmp_path_factory.mktemp("slurm")) as inside:
        yield inside


@pytest.fixture
def leaves_nothing():
    import pools

    with pools.leaving_nothing():
        yield
