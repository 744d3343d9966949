"""What a function is bound to. A worker has only a copy of that, which may be an old one."""

from __future__ import annotations

import contextlib
import importlib
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from shoal._pool.interrupts import ignoring_errors
from shoal._pool.values.definitions import main_namespace
from shoal._tiles import known
from shoal._tiles.bytecode import facts_of
from shoal._tiles.reach import Reach, survey
from shoal._tiles.rows.changes import Watch, fingerprint

_ABSENT = object()


class _Variable(NamedTuple):
    holder: Any
    """A module's name, or a class."""
    name: str
    value: object
    fingerprint: int | None


def _can_travel(value: object) -> bool:
    """A worker has its own of anything else, such as a lock or a mapped file."""
    if isinstance(value, types.ModuleType | np.memmap) or hasattr(type(value), "__get__"):
        return False
    if callable(value) and known.is_library(type(value).__module__):
        return False
    with ignoring_errors():
        return bool(cloudpickle.dumps(value, 5, buffer_callback=lambda _: None))
    return False


def _is_own(holder: Any, package: str) -> bool:
    """Whether it is the program's, and a worker can find it."""
    names = holder if type(holder) is dict else vars(sys.modules.get(holder.__module__, sys))
    module = names.get("__name__", "")
    is_found = names is main_namespace() or vars(sys.modules.get(module, sys)) is names
    return is_found and not known.is_library(module) and not known.is_installed(names, package)


def _is_placeholder(holder: Any, name: str, value: object) -> bool:
    """Whether it is None until a function sets it, which each worker may do for itself."""
    if value is not None:
        return False
    nearby = (
        *(holder if type(holder) is dict else vars(holder)).values(),
        *main_namespace().values(),
    )
    functions = (x.__func__ if type(x) is classmethod else x for x in nearby)
    facts = (facts_of(each.__code__) for each in functions if type(each) is types.FunctionType)
    return any(name in each.stored_globals | each.stored_attributes for each in facts)


class Bindings:
    """The caller's values of the variables that the function reads."""

    def __init__(self, function: object, reach: Reach, initializer: object) -> None:
        workers_own = survey(initializer)
        prepared = {id(x) for _, _, x in workers_own.variables if type(x) not in known.ATOMS}
        package = known.package_of(function)
        self._function = function
        self._variables = [
            _Variable(
                holder["__name__"] if type(holder) is dict else holder,
                name,
                value,
                None if type(value) is np.ndarray else fingerprint(value),
            )
            for holder, name, value in reach.variables
            if _is_own(holder, package)
            and name not in workers_own.stored_names
            and id(value) not in prepared
            and not _is_placeholder(holder, name, value)
            and _can_travel(value)
        ]
        self._watch: Watch | None = None

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        """In a worker. Raises if the function has changed what the caller would never see."""
        if self._watch is None:  # A value that is the same stays, since `is` may look at it.
            self._variables = [each for each in self._variables if _is_stale(each)]
        before = [(x.holder, x.name, _own_value(x)) for x in self._variables]
        try:
            for holder, name, value, _ in self._variables:
                _set(holder, name, value)
            self._watch = self._watch or Watch(self._function)
            with self._watch.watching():
                yield
        finally:
            for each in before:
                _set(*each)


def _namespace_of(holder: Any) -> Any:
    if holder in ("__main__", "__mp_main__"):
        return main_namespace()
    return vars(importlib.import_module(holder) if isinstance(holder, str) else holder)


def _own_value(variable: _Variable) -> object:
    return _namespace_of(variable.holder).get(variable.name, _ABSENT)


def _is_stale(variable: _Variable) -> bool:
    own = _own_value(variable)
    return (
        own is _ABSENT or variable.fingerprint is None or variable.fingerprint != fingerprint(own)
    )


def _set(holder: Any, name: str, value: object) -> None:
    if isinstance(holder, str) and value is _ABSENT:
        _namespace_of(holder).pop(name, None)
    elif isinstance(holder, str):
        _namespace_of(holder)[name] = value
    elif value is not _ABSENT:
        setattr(holder, name, value)
    elif name in vars(holder):
        delattr(holder, name)
