"""A pool's fork server and workers. This side runs in them."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import logging
import multiprocessing
import multiprocessing.process
import os
import random
import signal
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from multiprocessing import resource_tracker, spawn, util
from typing import Any, NamedTuple, NoReturn

from shoal import _core
from shoal._base import thread_limits as _thread_limits
from shoal._pool import failures
from shoal._pool.process import nested_loky, signals
from shoal._pool.process.open_files import OpenFiles
from shoal._pool.values import module_arrays, tensor_writes
from shoal._pool.values.definitions import main_namespace
from shoal._pool.values.pickling import ResultPickler, initialized_names

# The messages of a greeting. Only other nodes get the last two.
_PREPARATION, _PROCESS, _IS_FORK, _MODULES = range(4)


class Initializer(NamedTuple):
    function: Callable[..., object] | None
    arguments: Sequence[Any]
    logger: str | None


class WorkerProcess(multiprocessing.process.BaseProcess):
    """Is never started. It gives each worker what multiprocessing gives its own children."""

    def __init__(self, start_method: str, initializer: Initializer) -> None:
        super().__init__(daemon=False)
        self._start_method = start_method
        self._initializer = initializer
        self.parents_arrays = {} if start_method == "fork" else module_arrays.names()

    def become(self, worker: _core.PoolWorker, files: OpenFiles) -> int:
        """Returns the exit status."""
        self._worker = worker
        self._identity = (*self._identity[:-1], worker.number + 1)
        self.name = f"ShoalPoolWorker-{':'.join(map(str, self._identity))}"
        # A worker dies with its parent, so nothing need ever close this pipe.
        status = int(self._bootstrap(parent_sentinel=os.pipe()[0]))  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        util._flush_std_streams()  # type: ignore[attr-defined]
        files.finish()
        util._flush_std_streams()  # type: ignore[attr-defined]
        return status

    def run(self) -> None:
        # The pool sends at most one SIGINT, and that must not cut the worker's exit short.
        try:
            self._serve()
            signals.disregard(signal.SIGINT)
        except KeyboardInterrupt:
            raise SystemExit(128 + signal.SIGINT) from None

    def _serve(self) -> None:
        module_arrays.refuse_more(sys._getframe())
        _start_own_random_streams()
        nested_loky.prepare()
        initialized_names.clear()
        function, arguments, logger = self._initializer
        try:
            if function is not None:
                _initialize(function, arguments)
        except BaseException as error:
            if logger is not None:
                logging.getLogger(logger).critical("Exception in initializer:", exc_info=True)
            _fail_to_start(self._worker, error)
            return
        vars(sys.modules["__main__"]).update(main_namespace())
        pickler = ResultPickler()
        pack_error = functools.partial(failures.pack, pickler.dumps)
        self._worker.serve(pickler, pack_error, tensor_writes.watched, tensor_writes.check)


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


def guard_in_fork(
    inherited: list[int], process: WorkerProcess | None, blocked: set[int]
) -> NoReturn:
    """All signals must be blocked. In the workers, only those in `blocked` stay so."""
    status = 1
    try:
        _drop_parents_handlers()
        status = _guard(inherited, process, blocked)
    finally:
        os._exit(status)


def _drop_parents_handlers() -> None:
    atexit._clear()
    atexit.register(util._exit_function)  # type: ignore[attr-defined]
    signals.drop_parents_handlers()


def guard_in_new_interpreter(
    inherited: list[int], tracker: int, preload: list[str], *_: object
) -> NoReturn:
    resource_tracker._resource_tracker._fd = tracker  # type: ignore[attr-defined]
    for name in preload:
        with contextlib.suppress(ImportError):  # As the standard fork server does.
            importlib.import_module(name)
    util._flush_std_streams()  # type: ignore[attr-defined]
    status = 1
    try:
        status = _guard(inherited, None, signals.block_all())
    finally:
        _core.exit_child(status)  # Here the C library's buffers hold nothing of the parent's.


class _Inheritance:
    """What a worker has from its fork server."""

    def __init__(self, process: WorkerProcess | None) -> None:
        self.process = process
        self.error: BaseException | None = None
        self.programs_variables: set[str] = set()
        self.files = OpenFiles()

    def receive(self, greeting: Callable[[int], Any]) -> None:
        """On another node. Under fork, the fork server stands for the program, so that its workers
        share one copy of the globals."""
        module_arrays.are_copies = True
        if not greeting(_IS_FORK):
            return
        before = dict(os.environ)
        try:
            self.process = _receive_process(greeting, with_modules=True)
        except BaseException as error:
            self.error = error
        self.programs_variables = {name for name, _ in os.environ.items() - before.items()}
        _drop_parents_handlers()
        util._flush_std_streams()  # type: ignore[attr-defined]
        _core.prepare_to_fork()
        self.files = OpenFiles()

    def enter(self, worker: _core.PoolWorker) -> WorkerProcess:
        if self.error is not None:
            raise self.error
        changes, exact = worker.thread_plan()
        kept = () if exact else self.programs_variables
        _thread_limits.follow_core(
            {name: changes[name] for name in changes.keys() - kept}, exactly=exact
        )
        return self.process or _receive_process(worker.greeting)


def _guard(inherited: list[int], process: WorkerProcess | None, blocked: set[int]) -> int:
    """Becomes the fork server, and in each of its children a worker, whose exit status it returns.

    Without `process`, each worker is sent one.
    """
    try:
        inheritance = _Inheritance(process)
        worker = _core.guard_pool(inherited, fork, inheritance.receive)
        signals.block_only(blocked - {signal.SIGTERM})
        try:
            process = inheritance.enter(worker)
        except BaseException as error:
            _fail_to_start(worker, error)
        else:
            return process.become(worker, inheritance.files)
    except KeyboardInterrupt:
        pass
    except BaseException:
        traceback.print_exc()
    return 1


def _receive_process(greeting: Callable[[int], Any], with_modules: bool = False) -> WorkerProcess:
    # With this mark, a main module that makes a pool as it is imported gets the usual advice.
    vars(multiprocessing.current_process())["_inheriting"] = True
    spawn.prepare(greeting(_PREPARATION))
    if with_modules:
        greeting(_MODULES)
    process: WorkerProcess = greeting(_PROCESS)
    module_arrays.share(process.parents_arrays)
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
