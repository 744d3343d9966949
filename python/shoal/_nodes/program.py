"""Runs the user's program as `python` would, in this process."""

from __future__ import annotations

import contextlib
import importlib.machinery
import io
import os
import runpy
import sys

from shoal import _trace


def run(words: list[str], trace: str) -> None:
    """`words` are a script or "-m" and a module, and then the arguments."""
    with _trace.trace(trace) if trace else contextlib.nullcontext():
        if words[0] == "-m":
            sys.argv[:] = "-m", *words[2:]
            sys.path.insert(0, os.getcwd())
            runpy._run_module_as_main(words[1])  # type: ignore[attr-defined]
        else:
            sys.argv[:] = words
            _run_script(os.path.abspath(words[0]))


# `runpy.run_path` would take the main module away again, before threads and pools have ended.
def _run_script(path: str) -> None:
    try:
        with io.open_code(path) as file:
            source = file.read()
    except OSError as error:
        print(f"shoal: cannot run {path}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    names = vars(sys.modules["__main__"])
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    names.update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(source, path, "exec", dont_inherit=True), names)
