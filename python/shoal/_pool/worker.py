"""A pool's fork server and workers. This side runs in them."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import multiprocessing
import multiprocessing.process
import os
import random
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from multiprocessing import resource_tracker, spawn, util
from typing import Any, NoReturn

from shoal import _core
from shoal._base import thread_limits as _thread_limits
from shoal._pool import failures, nested_loky
from shoal._pool.definitions import main_namespace
from shoal._pool.pickling import ResultPickler, initialized_names

Initializer = tuple[Callable[..., object] | None, Sequence[Any]]


class WorkerProcess(multiprocessing.process.BaseProcess):
    """Is never started. It gives each worker what multiprocessing gives its own children."""

    def __init__(self, start_method: str, initializer: Initializer) -> None:
        super().__init__(daemon=False)
        self._start_method = start_method
        self._initializer = initializer

    def become(self, worker: _core.PoolWorker) -> int:
        """Returns the exit status."""
        self._worker = worker
        self._identity = (*self._identity[:-1], worker.number + 1)
        self.name = f"ShoalPoolWorker-{':'.join(map(str, self._identity))}"
        # A worker dies with its parent, so nothing need ever close this pipe.
        status = int(self._bootstrap(parent_sentinel=os.pipe()[0]))  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        util._flush_std_streams()  # type: ignore[attr-defined]
        return status

    def run(self) -> None:
        _start_own_random_streams()
        nested_loky.prepare()
        initialized_names.clear()
        function, arguments = self._initializer
        try:
            if function is not None:
                _initialize(function, arguments)
        except BaseException as error:
            _fail_to_start(self._worker, error)
            return
        vars(sys.modules["__main__"]).update(main_namespace())
        dumps = ResultPickler().dumps
        self._worker.serve(dumps, functools.partial(failures.pack, dumps))


def fork() -> int:
    """As `multiprocessing` does, it keeps the child's line to the parent's resource tracker.

    From Python 3.13 on, a plain fork closes that. The child's own tracker would then remove the
    shared memory that the child had used.
    """
    intent = getattr(resource_tracker, "_fork_intent", types.SimpleNamespace())
    intent.preserve_fd = True
    try:
        return os.fork()
    finally:
        intent.preserve_fd = False


def guard(inherited: list[int], process: WorkerProcess | None) -> NoReturn:
    """Becomes the fork server, and in each of its children a worker.

    Without `process`, this is a new interpreter, and each worker is sent one.
    """
    status = 1
    try:
        if process is not None:  # The parent's exit handlers are not a worker's.
            atexit._clear()
            atexit.register(util._exit_function)  # type: ignore[attr-defined]
        worker = _core.guard_pool(inherited, fork)
        try:
            changes, exact = worker.thread_plan()
            _thread_limits.follow_core(changes, exactly=exact)
            process = process or _receive_process(worker)
        except BaseException as error:
            _fail_to_start(worker, error)
        else:
            status = process.become(worker)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def guard_in_new_interpreter(inherited: list[int], tracker: int, preload: list[str]) -> NoReturn:
    resource_tracker._resource_tracker._fd = tracker  # type: ignore[attr-defined]
    for name in preload:
        with contextlib.suppress(ImportError):  # As the standard fork server does.
            importlib.import_module(name)
    guard(inherited, None)


def _receive_process(worker: _core.PoolWorker) -> WorkerProcess:
    # With this mark, a main module that makes a pool as it is imported gets the usual advice.
    vars(multiprocessing.current_process())["_inheriting"] = True
    spawn.prepare(worker.greeting(0))
    process: WorkerProcess = worker.greeting(1)
    del vars(multiprocessing.current_process())["_inheriting"]
    return process


def _initialize(function: Callable[..., object], arguments: Sequence[Any]) -> None:
    before = dict(names := main_namespace())
    function(*arguments)
    initialized_names.update(name for name in list(names) if names[name] is not before.get(name))


def _fail_to_start(worker: _core.PoolWorker, error: BaseException) -> None:
    dumps = ResultPickler().dumps
    worker.fail_to_start(failures.pack(dumps, error), dumps)


def _start_own_random_streams() -> None:
    """Python does this for `random` on every fork."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def seed_item(seed: int, first_index: int, index: int) -> None:
    import numpy as np

    random.seed(f"{seed}/{first_index + index}")
    np.random.seed([random.getrandbits(32) for _ in range(4)])  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        # Drawn apart, so that `random` does not depend on what has been imported.
        torch.default_generator.manual_seed(
            random.Random(f"torch/{seed}/{first_index + index}").getrandbits(63)
        )
