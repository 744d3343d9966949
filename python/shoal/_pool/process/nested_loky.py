"""Lets a worker's tasks use loky, as `n_jobs` does in joblib and scikit-learn."""

import sys
import threading
from multiprocessing import util
from types import ModuleType

from shoal._pool.joblib.imports import on_import

_PACKAGES = ("joblib.externals.loky", "loky")
_BEFORE_ALL_FINALIZERS = sys.maxsize

# Freeing one would take a lock that a thread of the parent may have held.
_inherited: list[object] = []


def prepare() -> None:
    """For a new worker."""
    for package in _PACKAGES:
        if reusable := sys.modules.get(f"{package}.reusable_executor"):
            _forget_executor(reusable, sys.modules[f"{package}.process_executor"])
    if sys.modules["__main__"].__name__ == "__mp_main__":
        on_import(_share_main_module)
    util.Finalize(None, _finish, exitpriority=_BEFORE_ALL_FINALIZERS)


def _finish() -> None:
    """Stops the executors that tasks have left running, in the order of a program's exit.

    Before Python 3.13, a child of `multiprocessing` first waits for its own children, and only
    then runs the hooks that would stop them.
    """
    threading._shutdown()  # type: ignore[attr-defined]


def _forget_executor(reusable: ModuleType, executors: ModuleType) -> None:
    """A fork copies the parent's lasting executor, but not the threads that serve it."""
    _inherited.append(reusable._executor)
    vars(reusable).update(_executor=None, _executor_kwargs=None, _executor_lock=threading.RLock())
    vars(executors).update(_global_shutdown=False, _global_shutdown_lock=threading.Lock())


def _share_main_module(_: ModuleType) -> None:
    """loky sends the functions of `__mp_main__` by name, so its workers must import that too."""
    context = sys.modules["joblib.externals.loky.backend.context"]
    if context.get_start_method() is None:
        vars(context)["_DEFAULT_START_METHOD"] = "loky_init_main"
