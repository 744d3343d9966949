"""Pickles what a fork would copy. What other nodes have of their own goes by its place."""

from __future__ import annotations

import threading
import types
from typing import Any, NoReturn

from shoal._pool.inherited import places
from shoal._pool.inherited.places import Place
from shoal._pool.values.definitions import Definitions
from shoal._pool.values.pickling import InitializerPickler, Reduced, _arrays

CONTAINERS = (list, dict, set, bytearray)
"""Pickle copies these without asking."""
# A forked worker has locks of its own too.
_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}


class NodeBoundError(TypeError):
    """Forked workers would have this in common, so a copy would not do."""


class ForkPickler(InitializerPickler):
    def __init__(self, definitions: Definitions, homes: dict[int, Place], *, is_fork: bool) -> None:
        """`homes` has the ids of the objects that are not copied."""
        super().__init__(definitions)
        self.homes = homes
        self.used_homes: set[Place] = set()
        self.has_sent_shared_array = False
        self.keep_here = _refuse
        self.last_memo: dict[int, tuple[int, Any]] = {}
        """All objects of the last pickle, by their ids."""
        self._is_fork = is_fork

    def clear_memo(self) -> None:
        self.last_memo = self.memo.copy()
        self.memo: Any = {}  # Clearing would take as long as the largest pickle so far.

    def reference_to(self, value: Any) -> Any:
        """The value itself, unless it is a container that has a home."""
        if type(value) not in CONTAINERS or id(value) not in self.homes:
            return value
        return Reduced(places.look_up, *self._refer_to(value))

    def _refer_to(self, value: Any) -> tuple[Place, str]:
        self.used_homes.add(self.homes[id(value)])
        return self.homes[id(value)], places.likeness(value)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self.homes:
            is_definition = kind is types.FunctionType or issubclass(kind, type)
            if not is_definition or not self._is_found_by_name(value):
                return places.look_up, self._refer_to(value)
        if self._is_fork and kind in _LOCKS:
            return _LOCKS[kind], ()
        return super().reducer_override(value)

    def _reduce_definition(self, definition: Any) -> Any:
        # A wrapper that has taken the place and the name of another module's function.
        if getattr(definition, "__globals__", None) is self._definitions.namespace:
            return self._dynamic_function_reduce(definition)
        return super()._reduce_definition(definition)

    def _reduce_array(self, array: Any) -> Any:
        if _arrays().is_shared(array):
            self.has_sent_shared_array = True
        elif self._is_fork and _arrays().may_be_seen_by_a_fork(array):
            return (not array.flags.writeable and _arrays().reduce_mapped(array)) or _refuse(
                "an array in memory that only this node shares"
            )
        return super()._reduce_array(array)


def _refuse(what: str) -> NoReturn:
    raise NodeBoundError(what)


def is_node_bound(error: Exception) -> bool:
    """multiprocessing's own objects, and mappings, have only their message to tell that by."""
    words = ("through inheritance", "mmap.mmap")
    return isinstance(error, NodeBoundError) or any(each in str(error) for each in words)
