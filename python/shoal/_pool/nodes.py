"""Under `shoal pool`: spreads a new pool over the job's nodes."""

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
from shoal._pool.inherited.source import Kind, Source
from shoal._pool.interrupts import is_interruption
from shoal._pool.values import module_arrays
from shoal._pool.values.definitions import Definitions, is_in_main_block, main_namespace
from shoal._pool.values.pickling import Reduced

_head: _core.PoolHead | None = None
_first_variables: dict[str, str] = {}


def use(head: _core.PoolHead | None) -> None:
    global _head, _first_variables
    _head, _first_variables = head, dict(os.environ) if head else {}


os.register_at_fork(after_in_child=lambda: use(None))


def divide(processes: Any) -> list[int]:
    """Each node's workers. Empty if there are no other nodes, or if the core would refuse that."""
    is_valid = processes is None or (isinstance(processes, int) and 0 < processes < 2**31)
    if _head is None or not is_valid:
        return []
    return _head.divide(processes)


def default_workers() -> int:
    return sum(divide(None)) or _core.default_workers()


class Spread:
    """All that a pool's workers on other nodes need. Making it takes a copy of the main module."""

    def __init__(
        self,
        workers: list[int],
        method: str,
        initializer: worker.Initializer,
        shares_main: bool,
    ) -> None:
        assert _head is not None
        self._head, self._workers = _head, workers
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
        self._source = Source()
        first = pickler.dumps(Reduced(_with_variables, _changed_variables(), preparation))
        if is_fork:
            process, modules = _copy_as_a_fork(pickler, self._source, initializer, copies_main)
        else:
            process = pickler.dumps(Reduced(worker.WorkerProcess, method, initializer))
            modules = pickler.dumps(None)
        self._greeting = first, process, pickler.dumps(is_fork), modules
        self.has_standing_arrays = pickler.has_sent_shared_array
        self.only_here = pickler.withheld if copies_main else None
        """The main module's names that other nodes lack. None if they import it, or need none."""
        self._meeting_places = [f"the global {each!r}" for each in sorted(pickler.meeting_places)]
        if copies_main and (
            names := Definitions(()).named_by(initializer.function) & pickler.withheld
        ):
            raise TypeError(f"its initializer uses the global {min(names)!r}")

    def _find_meeting_place(self) -> str | None:
        """Something of this node's, through which one call may wait for another."""
        effects = self._source.effects_of_program()
        made = (f"what {x.line} makes" for x in effects if x.kind is Kind.MAKES_MEETING_PLACE)
        managers = ("a manager" for x in multiprocessing.active_children() if "Manager-" in x.name)
        return next(itertools.chain(self._meeting_places, made, managers), None)

    @classmethod
    def plan(cls, processes: Any, *arguments: Any) -> Spread | None:
        workers = divide(processes)
        if not any(workers[1:]):
            return None
        try:
            spread = cls(workers, *arguments)
        except Exception as error:
            if is_interruption(error):
                raise
            reason = f"its workers need something that cannot leave it ({error})"
        else:
            # Calls that stay here must have as many workers as they would on one node.
            if processes is None or not (place := spread._find_meeting_place()):
                return spread
            reason = (
                f"its {processes} workers may wait for each other through {place}. "
                "Give it no number of workers, to let calls without that use all nodes"
            )
        _warn("a pool runs on the first node alone", reason)
        return None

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


def _warn(what: str, reason: str) -> None:
    print(f"shoal: {what}, since {reason}.", file=sys.stderr)


def _changed_variables() -> dict[str, str | None]:
    """By the program. All others are each node's own."""
    names = os.environ.keys() | _first_variables.keys()
    return {
        each: os.environ.get(each)
        for each in names
        if os.environ.get(each) != _first_variables.get(each)
    }


def _with_variables(changes: dict[str, str | None], preparation: dict[str, Any]) -> dict[str, Any]:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    return preparation


def _copy_as_a_fork(
    pickler: MainPickler, source: Source, initializer: worker.Initializer, copies_main: bool
) -> tuple[Any, Any]:
    """The pickle of the workers' process, and that of the modules, which is loaded first."""
    for each in source.effects_of_imports():
        if each.kind is Kind.WRITES_FILE:
            raise TypeError(f"{each.line} writes a file, and another node's import would repeat it")
    effects = [x for x in source.effects_of_program() if copies_main or "__main__" not in x.place]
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
