"""Gives the program's own modules on another node the values that they have here.

That node imports them afresh. Variables that have an object in common form a bundle, which it keeps
if its own are all equal, and otherwise replaces as a whole. So what was one object stays one.
"""

from __future__ import annotations

import contextlib
import enum
import hashlib
import importlib.util
import logging
import marshal
import pickle
import re
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from shoal._pool.inherited import places
from shoal._pool.inherited.fork_pickler import CONTAINERS, ForkPickler, is_node_bound
from shoal._pool.inherited.places import PLAIN, Key, Place, find_all
from shoal._pool.inherited.variables import Variables
from shoal._pool.interrupts import is_interruption
from shoal._pool.values.definitions import Definitions, is_definition
from shoal._pool.values.pickling import Reduced

# Unpickling these finds the object that the node has, or makes one that is as good.
_FOUND_AGAIN = (
    *(*PLAIN, type, enum.Enum, logging.Logger, re.Pattern, Reduced),
    *(types.BuiltinFunctionType, types.CodeType, types.ModuleType),
)


class _Pickled(NamedTuple):
    data: bytes
    buffers: list[pickle.PickleBuffer]
    digest: bytes


class _Surveyor(ForkPickler):
    """It leaves out the main module's definitions."""

    def __init__(self, homes: dict[int, Place]) -> None:
        super().__init__(Definitions(()), homes, is_fork=True)
        self.needs_main = False

    def survey(self, values: list[Any]) -> _Pickled:
        self.needs_main = self.has_sent_shared_array = False
        data, buffers = self._dump_once(list(map(self.reference_to, values)))
        digest = hashlib.sha256(data)
        for each in buffers:
            digest.update(each)
        return _Pickled(data, list(map(pickle.PickleBuffer, buffers)), digest.digest())

    def parts(self) -> dict[int, Any]:
        """The objects of the last survey that a copy would tell from the originals."""
        found = {key: each for key, (_, each) in self.last_memo.items() if _has_identity(each)}
        return {key: each for key, each in found.items() if key not in self.homes}

    def reducer_override(self, value: Any) -> Any:
        main = self._definitions.namespace
        if is_definition(value) or (
            type(value) is types.FunctionType and value.__globals__ is main
        ):
            self.needs_main = True
            return object, ()
        if type(value) is types.CodeType:  # Later formats vary with the counts of references.
            return marshal.loads, (marshal.dumps(value, 2),)
        return super().reducer_override(value)


def _has_identity(value: Any) -> bool:
    kind = type(value)
    if kind is types.FunctionType:
        return "<" in value.__qualname__
    return not issubclass(kind, _FOUND_AGAIN) and kind.__module__ != "numpy.dtypes"


class _Bundle:
    def __init__(self) -> None:
        self.values: dict[Place, Any] = {}
        self.parts: dict[int, Any] = {}
        self.pickled: _Pickled | None = None
        self.goes_with_main = False


class ModuleState:
    def __init__(self, named_by_main: Iterable[Any], assigned: Iterable[Any]) -> None:
        """The program has put the values in `assigned` where they are, so no import would."""
        modules = places.own_modules()
        self._files = {name: str(each.__file__) for name, each in modules.items()}
        self._assigned = set(map(id, assigned))
        variables = Variables(modules, self._assigned)
        named = set(map(id, (*named_by_main, *variables.values.values())))
        homes = places.in_packages(named)
        for key in self._assigned:
            homes.pop(key, None)
        homes.update((id(value), place) for place, value in variables.definitions.items())
        self._checked = {place: places.likeness(it) for place, it in variables.definitions.items()}
        self._surveyor = _Surveyor(homes)
        self._by_part: dict[int, _Bundle] = {}
        self._bundles: dict[_Bundle, None] = {}
        for place, value in variables.values.items():
            self._add(place, value)

    def _add(self, place: Place, value: Any) -> None:
        pickled = self._try(place, value)
        if pickled is None:
            self._find_handles(place, value, set())
            pickled = self._try(place, value)
        if pickled is None or self._surveyor.homes.get(id(value)) == place:
            self._checked[place] = places.likeness(value)
            return
        bundle = _Bundle()
        bundle.values[place], bundle.pickled = value, pickled
        bundle.goes_with_main = self._surveyor.needs_main or self._surveyor.has_sent_shared_array
        bundle.parts = self._surveyor.parts()
        self._bundles[bundle] = None
        linked = [self._by_part[key] for key in bundle.parts.keys() & self._by_part.keys()]
        self._by_part.update(dict.fromkeys(bundle.parts, bundle))
        for other in dict.fromkeys(linked):
            bundle = self._join(bundle, other)

    def _join(self, one: _Bundle, other: _Bundle) -> _Bundle:
        small, large = sorted((one, other), key=lambda each: len(each.parts))
        large.values |= small.values
        large.parts |= small.parts
        large.goes_with_main |= small.goes_with_main
        large.pickled = None
        self._by_part.update(dict.fromkeys(small.parts, large))
        del self._bundles[small]
        return large

    def _try(self, place: Place, value: Any) -> _Pickled | None:
        """Raises if forked workers would share it, since an import gives each node its own."""
        try:
            return self._surveyor.survey([value])
        except Exception as error:
            if is_interruption(error):
                raise
            if is_node_bound(error):
                where = places.describe(place)
                raise TypeError(f"{where} is shared between this node's processes") from error
            return None

    def _find_handles(self, place: Place, value: Any, seen: set[int]) -> None:
        """A connection that the import has made serves as well as the program's."""
        seen.add(id(value))
        for steps, part in _contents_of(value):
            if id(part) not in seen and self._try((*place, *steps), part) is None:
                self._find_handles((*place, *steps), part, seen)
        if type(value) in (*CONTAINERS, tuple) or self._try(place, value) is not None:
            return
        if id(value) in self._assigned:
            raise TypeError(f"{places.describe(place)} was set to a {places.likeness(value)}")
        self._surveyor.homes[id(value)] = place

    def homes(self) -> dict[int, Place]:
        """Of all that is on the other node before the main module's copy is unpickled."""
        early = (each.values.items() for each in self._bundles if not each.goes_with_main)
        held = {id(value): place for items in early for place, value in items}
        return {key: held[key] for key in held.keys() & self._by_part.keys()} | self._surveyor.homes

    def take_along(self, memo: dict[int, tuple[int, Any]]) -> bool:
        """Whether that pickle has copied a part of a further bundle, which must then go with it."""
        homes = self.homes()
        copied = [
            self._by_part[key]
            for key in memo.keys() & self._by_part.keys()
            if key not in homes or type(memo[key][1]) in CONTAINERS
        ]
        further = [each for each in copied if not each.goes_with_main]
        for each in further:
            each.goes_with_main = True
        return bool(further)

    def before_main(self) -> Reduced:
        bundles = [
            (list(each.values), each.pickled or self._surveyor.survey(list(each.values.values())))
            for each in self._bundles
            if not each.goes_with_main
        ]
        return Reduced(_restore, self._files, self._checked, self._surveyor.used_homes, bundles)

    def with_main(self) -> Reduced:
        late = (each.values.items() for each in self._bundles if each.goes_with_main)
        return Reduced(_set_all, {place: value for items in late for place, value in items})


def _contents_of(value: Any) -> Iterator[tuple[Place, Any]]:
    """A package's object may have parts that others refer to, so it is not looked into."""
    kind = type(value)
    if issubclass(kind, dict):
        yield from (((Key(key),), each) for key, each in value.items() if type(key) in PLAIN[:-2])
    elif issubclass(kind, list | tuple):
        yield from (((Key(index),), each) for index, each in enumerate(value))
    elif kind.__module__ in ("argparse", "types") or places.is_own(
        sys.modules.get(kind.__module__)
    ):
        for name, each in getattr(value, "__dict__", {}).items():
            yield ("__dict__", Key(name)), each


def _restore(
    files: dict[str, str],
    checked: dict[Place, str],
    homes: set[Place],
    bundles: list[tuple[list[Place], _Pickled]],
) -> None:
    for name, path in files.items():
        with contextlib.suppress(ImportError):  # An item that needs it will say so.
            _import(name, path)
    for place in find_all(checked):
        places.look_up(place, checked[place])
    surveyor = _Surveyor({id(value): place for place, value in find_all(homes).items()})
    changed: dict[Place, Any] = {}
    for held, sent in bundles:
        if held[0][0] in sys.modules and not _is_equal(surveyor, held, sent):
            changed.update(zip(held, pickle.loads(sent.data, buffers=sent.buffers), strict=True))
    _set_all(changed)


def _import(name: str, path: str) -> None:
    """The program may have loaded it by its path."""
    spec = None
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(name)
    if name in sys.modules or (spec is not None and spec.origin == path):
        importlib.import_module(name)
        return
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(name)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def _is_equal(surveyor: _Surveyor, held: list[Place], sent: _Pickled) -> bool:
    try:
        return surveyor.survey(list(find_all(held).values())).digest == sent.digest
    except Exception:
        return False


def _set_all(values: dict[Place, Any]) -> None:
    owners = find_all(place[:-1] for place in values)
    for place, value in values.items():
        if place[:-1] in owners:
            places.put(owners[place[:-1]], place[-1], value)
