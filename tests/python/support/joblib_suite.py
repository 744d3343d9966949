"""Runs joblib's own tests with shoal's backend in the place of loky, its default one."""

import importlib
import runpy
import sys
import tempfile
from pathlib import Path

import outside_suite

MODULES = [f"joblib.test.test_{name}" for name in ("parallel", "config", "memmapping")]
MODULES += ["joblib.test.test_store_backends"]

# Workers run this too, and so do the programs that the tests start.
SITE = """\
from shoal._pool.joblib.imports import on_import

def replace_loky(parallel):
    parallel.BACKENDS["loky"] = parallel.BACKENDS.pop("shoal")

on_import(replace_loky)
"""

LEFT_OUT = {
    "Large arrays arrive writable through shared memory, and need no temporary file.": [
        "test_auto_memmap_on_arrays_from_generator",
        "test_managed_backend_reuse_temp_folder",
        "test_memmap_returned_as_regular_array",
        "test_memmapping_leaks",
        "test_memmapping_temp_folder_thread_safety",
        "test_multithreaded_parallel_termination_resource_tracker_silent",
        "test_parallel_config_no_backend",
        "test_parallel_isolated_temp_folders",
    ],
    "Dropping one call's generator does not break another call.": [
        "test_multiple_generator_call_separated_gc",
    ],
    "It looks for the name of loky's processes in a log.": [
        "test_parallel_with_interactively_defined_bound_method_loky",
    ],
}


def is_relevant(item):
    """Not those that name only other backends, or that make loky's executor themselves."""
    given = getattr(getattr(item, "callspec", None), "params", {})
    backends = [value for name, value in given.items() if name.endswith("backend")]
    others = ("multiprocessing", "threading", "sequential")
    return "factory" not in given and not (backends and all(each in others for each in backends))


def main(directory):
    site = Path(directory, "sitecustomize.py")
    site.write_text(SITE)
    outside_suite.add_to_path(directory)
    runpy.run_path(str(site))
    # Tests look at the class of the backend, and at its name.
    backends = importlib.import_module("joblib.parallel").BACKENDS
    backend = backends["loky"] = type("LokyBackend", (type(backends["loky"]()),), {})
    for name in MODULES:
        importlib.import_module(name).LokyBackend = backend
    return outside_suite.run(MODULES, directory, is_relevant, LEFT_OUT)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(temporary))
