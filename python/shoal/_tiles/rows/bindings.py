"""What a function is bound to. A worker has only a copy of that, which may be an old one."""

from __future__ import annotations

import importlib
import sys
import types
import zlib
from typing import Any

import cloudpickle
import numpy as np

from shoal._pool.interrupts import ignoring_errors
from shoal._pool.values.arrays import is_shared
from shoal._pool.values.definitions import main_namespace
from shoal._tiles import known
from shoal._tiles.reach import Reach
from shoal._tiles.rows.results import Array

_MOST_OBJECTS = 20_000
_ABSENT = object()


def survey(function: object) -> Reach:
    return Reach([function], _MOST_OBJECTS, is_survey=True)


def _can_travel(value: object) -> bool:
    """A worker has its own of anything else, such as a lock or a mapped file."""
    if isinstance(value, types.ModuleType | np.memmap) or hasattr(type(value), "__get__"):
        return False
    if callable(value) and known.is_library(type(value).__module__):
        return False
    with ignoring_errors():
        return bool(cloudpickle.dumps(value, 5, buffer_callback=lambda _: None))
    return False


def _is_own(holder: Any) -> bool:
    """Whether it is the program's, and a worker can find it."""
    names = holder if type(holder) is dict else vars(sys.modules.get(holder.__module__, sys))
    module = names.get("__name__", "")
    is_found = names is main_namespace() or vars(sys.modules.get(module, sys)) is names
    return is_found and not known.is_library(module)


class Bindings:
    """Goes to the workers in one pickle with the function, so both refer to the same objects."""

    def __init__(self, function: object, reach: Reach, initializer: object) -> None:
        workers_own = survey(initializer)
        prepared = {
            id(value) for _, _, value in workers_own.variables if type(value) not in known.ATOMS
        }
        package = known.package_of(function)
        self._variables = [
            (holder["__name__"] if type(holder) is dict else holder, name, value)
            for holder, name, value in reach.variables
            if _is_own(holder)
            and not (type(holder) is dict and known.is_installed(holder, package))
            and name not in workers_own.stored_names
            and id(value) not in prepared
            and _can_travel(value)
        ]
        self._arrays = [
            each
            for each in ([] if reach.is_pure else reach.arrays)
            if type(each) is np.ndarray and not each.dtype.hasobject and not is_shared(each)
        ]
        self._sums: list[int] | None = None
        self._replaced: list[tuple[Any, str, object]] = []
        self._stretches = 0

    def __enter__(self) -> None:
        """In a worker, gives the variables the caller's values."""
        for holder, name, value in self._variables:
            names = _namespace_of(holder)
            self._replaced.append((holder, name, names.get(name, _ABSENT)))
            _set(holder, name, value)
        if self._sums is None:
            self._sums = [*map(_checksum, self._arrays)]

    def __exit__(self, failure: object, *_: object) -> None:
        while self._replaced:
            _set(*self._replaced.pop())
        self._stretches += 1
        # Large arrays are looked at less and less often.
        is_due = self._stretches.bit_count() == 1 or sum(x.nbytes for x in self._arrays) < 1 << 20
        if not failure and is_due and self._sums != [*map(_checksum, self._arrays)]:
            raise ValueError(
                "tiled: f changes an array that is bound to it, of which a pool's workers have "
                "copies. Make that array inside f, use a shared_array, or leave out the pool."
            )


def _namespace_of(holder: Any) -> Any:
    if not isinstance(holder, str):
        return vars(holder)
    return (
        main_namespace()
        if holder in ("__main__", "__mp_main__")
        else vars(importlib.import_module(holder))
    )


def _set(holder: Any, name: str, value: object) -> None:
    if not isinstance(holder, str):
        delattr(holder, name) if value is _ABSENT else setattr(holder, name, value)
    elif value is _ABSENT:
        _namespace_of(holder).pop(name, None)
    else:
        _namespace_of(holder)[name] = value


def _checksum(array: Array) -> int:
    return zlib.crc32(array.ravel("K").view(np.uint8).data)
