"""Spreads a new pool over several nodes, unless its workers must stay on the first."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Any

from shoal import _core
from shoal._pool import start, worker
from shoal._pool.inherited.main_copy import MainPickler
from shoal._pool.inherited.module_state import ModuleState
from shoal._pool.inherited.package_state import PackageState
from shoal._pool.inherited.source import Effect, Kind, Source
from shoal._pool.interrupts import is_interruption
from shoal._pool.values import module_arrays
from shoal._pool.values.definitions import Definitions, is_in_main_block, main_namespace
from shoal._pool.values.pickling import Reduced


class Spread:
    """All that a pool's workers on other nodes need. Making it takes a copy of the main module."""

    def __init__(
        self,
        head: _core.PoolHead,
        workers: list[int],
        variables: dict[str, str | None],
        method: str,
        initializer: worker.Initializer,
        shares_main: bool,
    ) -> None:
        self._head, self._workers = head, workers
        self._has_warned = False
        method = start.known_method(method)
        preparation, same = start.preparation_for(
            method, "ShoalPoolWorker", shares_main=shares_main and method != "fork"
        )
        preparation["authkey"] = bytes(preparation["authkey"])
        imports_main = any("init_main" in key for key in preparation)
        for place in module_arrays.names():
            if place.module != "__main__" or (imports_main and not is_in_main_block(place.line)):
                raise TypeError(f"module {place.module} makes a shared array as it is imported")
        is_fork = method == "fork"
        copies_main = shares_main and is_fork
        pickler = MainPickler(Definitions(same, initializer.function), is_fork=is_fork)
        source = Source()
        effects = source.effects_of_program()
        first = pickler.dumps(Reduced(_with_variables, variables, preparation))
        if is_fork:
            process, modules = _copy_as_a_fork(pickler, source, effects, initializer, copies_main)
        else:
            process = pickler.dumps(Reduced(worker.WorkerProcess, method, initializer))
            modules = pickler.dumps(None)
        self._greeting = first, process, pickler.dumps(is_fork), modules
        self.has_standing_arrays = pickler.has_sent_shared_array
        self.only_here = pickler.withheld if copies_main else None
        """The main module's names that other nodes lack. None if they import it, or need none."""
        self.meeting_place = _find_meeting_place(pickler.meeting_places, effects)
        if copies_main and (
            names := Definitions(()).named_by(initializer.function) & pickler.withheld
        ):
            raise TypeError(f"its initializer uses the global {min(names)!r}")

    def make_engine(self, *options: Any) -> _core.PoolEngine:
        return self._head.make_engine(self._workers, *options)

    def start(self, engine: _core.PoolEngine) -> None:
        self._head.spread(engine, self._workers, self._greeting, lambda pickled: pickled)
        del self._greeting

    def keep_here(self, tether: _core.Tether, what: str) -> None:
        tether.tie()
        if not self._has_warned:
            self._has_warned = True
            place = f"on the first node's {self._workers[0]} of {sum(self._workers)} workers"
            _warn(f"a call of a pool runs only {place}", f"it uses {what}")


def plan(processes: int | None, *arguments: Any) -> Spread | None:
    try:
        spread = Spread(*arguments)
    except Exception as error:
        if is_interruption(error):
            raise
        reason = f"its workers need something that cannot leave it ({error})"
    else:
        # Calls that stay here must have as many workers as they would on one node.
        if processes is None or spread.meeting_place is None:
            return spread
        reason = (
            f"its {processes} workers may wait for each other through {spread.meeting_place}. "
            "Give it no number of workers, to let calls without that use all nodes"
        )
    _warn("a pool runs on the first node alone", reason)
    return None


def _find_meeting_place(names: set[str], effects: list[Effect]) -> str | None:
    """Something of this node's, through which one call may wait for another."""
    held = (f"the global {each!r}" for each in sorted(names))
    made = (f"what {x.line} makes" for x in effects if x.kind is Kind.MAKES_MEETING_PLACE)
    managers = ("a manager" for x in multiprocessing.active_children() if "Manager-" in x.name)
    return next(itertools.chain(held, made, managers), None)


def _warn(what: str, reason: str) -> None:
    print(f"shoal: {what}, since {reason}.", file=sys.stderr)


def _with_variables(changes: dict[str, str | None], preparation: dict[str, Any]) -> dict[str, Any]:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    return preparation


def _copy_as_a_fork(
    pickler: MainPickler,
    source: Source,
    effects: list[Effect],
    initializer: worker.Initializer,
    copies_main: bool,
) -> tuple[Any, Any]:
    """The pickle of the workers' process, and that of the modules, which is loaded first."""
    for each in source.effects_of_imports():
        if each.kind is Kind.WRITES_FILE:
            raise TypeError(f"{each.line} writes a file, and another node's import would repeat it")
    effects = [x for x in effects if copies_main or "__main__" not in x.place]
    packages = PackageState(effects, source.effects_of(initializer.function))
    modules = ModuleState(list(main_namespace().values()), packages.assigned)
    definitions = pickler.definitions() if copies_main else {}
    while True:
        pickler.homes = modules.homes()
        process = pickler.dumps(
            Reduced(_make_process, modules.with_main(), definitions, packages.calls, initializer)
        )
        if not modules.take_along(pickler.last_memo):
            pickler.homes = {}
            return process, pickler.dumps(modules.before_main())


def _make_process(
    _modules: None,
    definitions: dict[str, Any],
    settings: list[Callable[[], object]],
    initializer: worker.Initializer,
) -> worker.WorkerProcess:
    vars(sys.modules["__main__"]).update(definitions)
    for repeat in settings:
        repeat()
    return worker.WorkerProcess("fork", initializer)
