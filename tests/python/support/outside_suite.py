"""Runs another project's installed tests under pytest, with this program's arguments."""

import gc
import os
import sys

import pytest


class _Selection:
    def __init__(self, is_relevant, left_out):
        self._is_relevant = is_relevant
        self._reasons = {name: reason for reason, names in left_out.items() for name in names}

    def pytest_collection_modifyitems(self, items):
        items[:] = filter(self._is_relevant, items)
        for item in items:
            if reason := self._reasons.get(item.originalname):
                item.add_marker(pytest.mark.skip(reason=f"Left out. {reason}"))
        gc.freeze()  # Some tests collect garbage hundreds of times.


def add_to_path(directory):
    """Also for the programs that tests start."""
    sys.path.insert(0, directory)
    known = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = f"{directory}:{known}" if known else directory


def run(modules, directory, is_relevant, left_out):
    """`left_out` maps each reason to the names of its tests. Returns the exit status."""
    os.chdir(directory)
    options = ["-c", os.devnull, f"--rootdir={directory}", "-p", "no:cacheprovider"]
    options += ["--quiet", "--disable-warnings", "-rfEs", "--timeout=120"]
    selection = _Selection(is_relevant, left_out)
    return pytest.main([*options, "--pyargs", *modules, *sys.argv[1:]], [selection])
