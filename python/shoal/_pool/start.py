"""Starts a pool's fork server, in the way of the program's start method."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator
from multiprocessing import context, forkserver, resource_tracker, spawn, util
from typing import Any

from shoal import _core
from shoal._pool import worker
from shoal._pool.definitions import Definitions, main_namespace, names_after_import
from shoal._pool.pickling import InitializerPickler


def start(
    engine: _core.PoolEngine, method: str, initializer: worker.Initializer, *, shares_main: bool
) -> Definitions:
    """Unless `shares_main`, workers are taken to know nothing of the main module."""
    if method not in context._default_context.get_all_start_methods():
        method = "spawn"  # A new interpreter does not know loky's.
    process = worker.WorkerProcess(method, initializer)
    if method == "fork":
        _fork(engine, process)
        return Definitions(main_namespace() if shares_main else (), initializer[0])
    preparation = spawn.get_preparation_data(process.name) | {"start_method": method}
    if shares_main and _is_main_importable(preparation):
        definitions = Definitions(names_after_import(), initializer[0])
    else:
        preparation = {key: value for key, value in preparation.items() if "init_main" not in key}
        definitions = Definitions((), initializer[0])
    pickler = InitializerPickler(definitions)
    with _spawning() as passed:
        engine.greet((preparation, process), pickler.dumps)
    definitions.note_as_same(pickler.sent_names)
    _spawn(engine, passed, _preloaded() if method == "forkserver" else [])
    return definitions


def _fork(engine: _core.PoolEngine, process: worker.WorkerProcess) -> None:
    util._flush_std_streams()  # type: ignore[attr-defined]
    _core.prepare_to_fork()
    if (pid := worker.fork()) == 0:
        engine.close_parents_end()
        worker.guard(engine.inherited(), process)
    engine.supervise(pid)


def _spawn(engine: _core.PoolEngine, passed: list[int], preload: list[str]) -> None:
    tracker = resource_tracker.getfd()
    assert tracker is not None
    path = [each for each in sys.path if isinstance(each, str)]
    program = (
        f"import sys; sys.path[:] = {path!r}; from shoal._pool import worker; "
        f"worker.guard_in_new_interpreter({engine.inherited()}, {tracker}, {preload})"
    )
    python = spawn.get_executable()
    flags = util._args_from_interpreter_flags()  # type: ignore[attr-defined]
    fds = list({*engine.inherited(), *passed, tracker})
    engine.supervise(util.spawnv_passfds(python, [python, *flags, "-c", program], fds))  # type: ignore[arg-type]


def _is_main_importable(preparation: dict[str, Any]) -> bool:
    if name := preparation.get("init_main_from_name"):
        return bool(name.rpartition(".")[2] != "__main__")
    path = preparation.get("init_main_from_path", "")
    return os.path.isfile(path) and os.path.basename(path) != "ipython"


def _preloaded() -> list[str]:
    modules = forkserver._forkserver._preload_modules  # type: ignore[attr-defined]
    return [each for each in modules if each != "__main__"]


@dataclasses.dataclass
class _InheritedFd:
    fd: int

    def detach(self) -> int:
        return self.fd


class _Spawner:
    """What locks, queues and shared values ask for as they are pickled for a new process."""

    DupFd = _InheritedFd

    def __init__(self) -> None:
        self.fds: list[int] = []

    def duplicate_for_child(self, fd: int) -> int:
        self.fds.append(fd)
        return fd


@contextlib.contextmanager
def _spawning() -> Iterator[list[int]]:
    """Yields the descriptors that the new process must inherit."""
    spawner: Any = _Spawner()
    context.set_spawning_popen(spawner)
    try:
        yield spawner.fds
    finally:
        context.set_spawning_popen(None)
