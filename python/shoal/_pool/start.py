"""Starts a pool's fork server, in the way of the program's start method."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import pickle
import sys
import types
from collections.abc import Iterable, Iterator
from multiprocessing import context, forkserver, resource_tracker, spawn, util
from typing import Any

from shoal import _core
from shoal._pool import worker
from shoal._pool.process import signals
from shoal._pool.values.definitions import (
    Definitions,
    main_namespace,
    names_after_import,
    names_in_frozen_app,
)
from shoal._pool.values.pickling import InitializerPickler


def start(
    engine: _core.PoolEngine, method: str, initializer: worker.Initializer, *, shares_main: bool
) -> Definitions:
    """Unless `shares_main`, workers are taken to know nothing of the main module."""
    method = known_method(method)
    process = worker.WorkerProcess(method, initializer)
    if method == "fork":
        fork(engine, process)
        return Definitions(main_namespace() if shares_main else (), initializer.function)
    preparation, same = preparation_for(method, process.name, shares_main=shares_main)
    definitions = Definitions(same, initializer.function)
    pickler = InitializerPickler(definitions)
    with _spawning() as passed:
        engine.greet((preparation, process), pickler.dumps)
    definitions.note_as_same(pickler.sent_names)
    _spawn(engine, passed, _preloaded() if method == "forkserver" else [])
    return definitions


def known_method(method: str) -> str:
    """A new interpreter does not know loky's."""
    return method if method in context._default_context.get_all_start_methods() else "spawn"


def preparation_for(
    method: str, name: str, *, shares_main: bool
) -> tuple[dict[str, Any], Iterable[str]]:
    """For a worker that is not forked from here. Also the main module's names that it gets."""
    preparation = spawn.get_preparation_data(name) | {"start_method": method}
    if shares_main and not _is_frozen() and _is_main_importable(preparation):
        return preparation, names_after_import()
    preparation = {key: value for key, value in preparation.items() if "init_main" not in key}
    return preparation, names_in_frozen_app() if shares_main and _is_frozen() else ()


def fork(engine: _core.PoolEngine, process: worker.WorkerProcess | None) -> None:
    """Without `process`, the workers take theirs from the engine's greeting."""
    util._flush_std_streams()  # type: ignore[attr-defined]
    _core.prepare_to_fork()
    blocked = signals.block_all()  # The child must not run this process's handlers.
    try:
        if (pid := worker.fork()) == 0:
            engine.close_parents_end()
            worker.guard_in_fork(engine.inherited(), process, blocked)
        engine.supervise(pid)
    finally:
        signals.block_only(blocked)


def _spawn(engine: _core.PoolEngine, passed: list[int], preload: list[str]) -> None:
    tracker = resource_tracker.getfd()
    assert tracker is not None
    arguments = (engine.inherited(), tracker, preload)
    launch = _launch_frozen_app if _is_frozen() else _launch_python
    engine.supervise(launch(arguments, list({*engine.inherited(), *passed, tracker})))


def _launch_python(arguments: tuple[Any, ...], fds: list[int]) -> int:
    path = [each for each in sys.path if isinstance(each, str)]
    program = (
        f"import sys; sys.path[:] = {path!r}; from shoal._pool import worker; "
        f"worker.guard_in_new_interpreter{arguments}"
    )
    python = spawn.get_executable()
    flags = util._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return util.spawnv_passfds(python, [python, *flags, "-c", program], fds)  # type: ignore[arg-type]


def _launch_frozen_app(arguments: tuple[Any, ...], fds: list[int]) -> int:
    """It takes no `-c`. Its `freeze_support` reads settings and a process from a descriptor."""
    guard = functools.partial(worker.guard_in_new_interpreter, *arguments)
    read_end, write_end = os.pipe()
    with open(read_end, "rb"):
        with open(write_end, "wb") as pipe:
            pickle.dump({}, pipe)
            pickle.dump(types.SimpleNamespace(_bootstrap=guard), pipe)
        command: Any = spawn.get_command_line(pipe_handle=read_end)
        return util.spawnv_passfds(os.fsencode(command[0]), command, [*fds, read_end])


def _is_frozen() -> bool:
    return bool(getattr(sys, "frozen", False))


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
