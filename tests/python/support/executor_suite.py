"""Runs CPython's own tests of ProcessPoolExecutor, with shoal's class in its place."""

import concurrent.futures
import importlib
import os
import sys
import sysconfig
import tempfile
from pathlib import Path

import outside_suite
import shoal

MODULE = "test_concurrent_futures"
REPLACE = "import concurrent.futures as _, shoal; _.ProcessPoolExecutor = shoal.ProcessPoolExecutor"

LEFT_OUT = {
    "The executor has no manager thread and no queue of calls, which is why a call is quick.": [
        "test_del_shutdown",
        "test_shutdown_deadlock_pickle",
        "test_shutdown_no_wait",
    ],
    "All workers start at the first call, so that no later call waits for one.": [
        "test_idle_process_reuse_multiple",
        "test_idle_process_reuse_one",
        "test_processes_terminate",
        "test_saturation",
    ],
    "A crash fails one future, and the executor goes on.": ["test_killed_child"],
    "What cannot be unpickled fails one future with its own error, and the executor goes on.": [
        "test_error_at_task_unpickle",
        "test_error_during_result_unpickle_in_result_handler",
        "test_exit_at_task_unpickle",
        "test_exit_during_result_unpickle_in_result_handler",
    ],
    "max_tasks_per_child works under fork too, so it need not change the start method.": [
        "test_max_tasks_per_child",
        "test_max_tasks_per_child_defaults_to_spawn_context",
    ],
}


def find_tests():
    """This Python's package `test`, or else the system's of the same version."""
    version = "python{}.{}".format(*sys.version_info)
    for library in sysconfig.get_path("stdlib"), f"/usr/lib/{version}", f"/usr/lib64/{version}":
        if any(Path(library, "test").glob(f"{MODULE}*")):
            return Path(library, "test")
    sys.exit(f"test.{MODULE} is not installed for {version}.")


def replace_in_programs():
    helper = importlib.import_module("test.support.script_helper")
    plain = helper.assert_python_ok

    def assert_python_ok(option, source, **variables):
        path = os.environ["PYTHONPATH"]
        return plain(option, f"{REPLACE}\n{source}", PYTHONPATH=path, **variables)

    helper.assert_python_ok = assert_python_ok


def main(directory):
    Path(directory, "test").symlink_to(find_tests())
    outside_suite.add_to_path(directory)
    concurrent.futures.ProcessPoolExecutor = shoal.ProcessPoolExecutor
    replace_in_programs()
    return outside_suite.run(
        [f"test.{MODULE}"], directory, lambda item: "ProcessPool" in item.parent.name, LEFT_OUT
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(temporary))
