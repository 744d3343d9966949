"""Finds what a call can get at, through its function's globals, closure and named attributes.

Stand-ins show only what is done to themselves. They cannot see a write to their array by another
name, and compiled code may refuse them. Both must therefore be known before the call.
"""

from __future__ import annotations

import collections
import enum
import functools
import gc
import math
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from shoal import _core
from shoal._tiles import known
from shoal._tiles.bytecode import Facts, facts_of


class Reach:
    def __init__(self, roots: Iterable[object], budget: int, *, is_survey: bool = False) -> None:
        """It looks at up to `budget` objects, and stops at the first obstacle. A survey goes on,
        but stays out of installed packages other than that of the first root."""
        self.obstacle: str | None = None
        """Something that stand-ins might not be safe with."""
        self.arrays: list[np.ndarray[Any, Any]] = []
        self.generators: list[object] = []
        """Of random numbers."""
        self.variables: list[tuple[object, str, object]] = []
        """Those of modules and classes: the module's namespace or the class, a name and a value."""
        self.stored_names: set[str] = set()
        self.names: set[str] = set()
        """Of the attributes that its code reads."""
        self.ufuncs: list[Any] = []
        self.operators = 0
        self._has_effects = False
        self._most_arguments, self._harmless_arguments = 0, math.inf
        self._keywords: set[str] = set()
        self._lookups: set[tuple[object, str]] = set()
        self._functions: set[str] = set()
        self._holders: list[tuple[Any, set[str]]] = []
        """Objects with attributes, and the names that have been looked up in them."""
        self._waiting = collections.deque(roots)
        self._seen: dict[int, object] = {}
        self._budget = budget
        self._is_survey = is_survey
        self._own_package = known.package_of(self._waiting[0]) if is_survey else ""
        self._walk()

    @property
    def is_pure(self) -> bool:
        """Whether it is certain that the call changes nothing, and catches no exception."""
        limit = min(self._harmless_arguments, known.harmless_arguments_of_methods(self.names))
        return not self._has_effects and self._most_arguments <= limit

    @property
    def may_use_buffers(self) -> bool:
        return not known.USERS_OF_BUFFERS.isdisjoint(self.names | self._keywords | self._functions)

    @property
    def has_objects(self) -> bool:
        """Whether a copy or a print could read attributes that no code names."""
        return any(not isinstance(each, type | types.ModuleType) for each, _ in self._holders)

    def mutable_objects(self) -> list[object]:
        """The containers, and the instances of classes other than Python's and NumPy's."""
        foreign = {id(x) for holder, _, x in self.variables if self._is_foreign(holder)}
        return [
            each
            for each in self._seen.values()
            if isinstance(each, (*known.CONTAINERS, *known.HOLDERS))
            or not (known.is_library(type(each).__module__) or isinstance(each, type | np.ndarray))
            if id(each) not in foreign
        ]

    def _is_foreign(self, holder: Any) -> bool:
        names = holder if type(holder) is dict else vars(sys.modules.get(holder.__module__, sys))
        return known.is_library(names.get("__name__")) or known.is_installed(
            names, self._own_package
        )

    def _walk(self) -> None:
        while self._waiting and (self._is_survey or self.obstacle is None):
            value = self._waiting.popleft()
            if type(value) not in known.ATOMS and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._budget -= 1
                self._visit(value)
            if self._budget < 0:
                self._block("too many objects")
                return
            if not self._waiting:
                self._follow_names()
        if names := self.names & known.TELLING_ATTRIBUTES:
            self._block(min(names))
        if "out" in self._keywords and (names := self.names & known.NEED_A_TRUE_OUT):
            self._block(f"{min(names)} and out")

    def _block(self, what: str) -> None:
        self.obstacle = self.obstacle or what

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, np.ndarray):
            self.arrays.append(value)
            if kind is not np.ndarray or value.dtype.hasobject:
                self._block(f"an array of the type {kind.__name__} and the dtype {value.dtype}")
        elif _core.is_stand_in(value):
            self._block("another call's array")
        elif kind is known.CachedFunction:
            self._visit_cached(value)
        elif kind is types.ModuleType:
            self._holders.append((value, set()))
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif kind in known.METHODS and not isinstance(value.__self__, types.ModuleType | None):
            self.names.add(value.__name__)
            self._waiting += (value.__self__, getattr(value, "__func__", None))
        elif kind in known.COMPILED_FUNCTIONS or kind.__module__.startswith("_cython"):
            self._visit_library(value, getattr(value, "__module__", None) or "")
        elif kind in known.WRAPPERS:
            self._waiting += (getattr(value, name, None) for name in known.WRAPPERS[kind])
            self._has_effects |= kind is not functools.partial or bool(
                value.args or "out" in value.keywords
            )
        elif issubclass(kind, type):
            self._visit_class(value)
        else:
            self._visit_instance(value)

    def _visit_library(self, function: Any, module: str) -> None:
        self._functions.add(name := getattr(function, "__name__", ""))
        if type(function) is np.ufunc:
            self.ufuncs.append(function)
        elif not known.is_trusted(module, name):
            self._block(f"{module}.{name}".removeprefix("builtins."))
        allowed = known.harmless_arguments(function, module, name)
        self._harmless_arguments = min(self._harmless_arguments, allowed)

    def _visit_cached(self, function: Any) -> None:
        """Only the garbage collector knows the results that it has kept."""
        for each in gc.get_referents(function):
            if each is not vars(function) and not isinstance(each, type):
                results = each.values() if type(each) is dict else [each]
                self._waiting += (x for x in results if type(x).__name__ != "_lru_list_elem")

    def _visit_function(self, function: types.FunctionType) -> None:
        names = function.__globals__
        module = str(names.get("__name__"))
        if known.is_library(module) or (self._is_survey and self._is_foreign(names)):
            # A decorator's wrapper, such as that of `np.errstate` or `singledispatch`.
            inner = [
                vars(function).get("__wrapped__"),
                *vars(function).get("registry", {}).values(),
            ]
            self._waiting += (
                x for x in inner if not known.is_library(getattr(x, "__module__", ""))
            )
            return self._visit_library(function, module)
        facts = facts_of(function.__code__)
        self._take_in(facts)
        builtins = vars(sys.modules["builtins"])
        for name in facts.loaded_globals:
            if name in names:
                self.variables.append((names, name, names[name]))
            self._waiting.append(names[name] if name in names else builtins.get(name))
        for cell in function.__closure__ or ():
            try:
                self._waiting.append(cell.cell_contents)
            except ValueError:  # It is not bound yet.
                continue
        self._waiting += (function.__defaults__, function.__kwdefaults__, function.__dict__ or None)
        return None

    def _take_in(self, facts: Facts) -> None:
        self.names |= facts.loaded_attributes
        self.operators += facts.operators
        self._keywords |= facts.keywords
        self._lookups |= facts.lookups
        if self._is_survey:  # For `getattr`.
            self.names |= facts.strings
        self.stored_names |= facts.stored_globals | facts.stored_attributes
        self._has_effects |= facts.has_effects
        self._most_arguments = max(self._most_arguments, facts.most_arguments)
        if names := known.names_that_tell(facts):
            self._block(min(names))
        for name in facts.imports:
            if name not in sys.modules:
                self._block(f"import {name}")
            self._waiting += (sys.modules.get(name), sys.modules.get(name.partition(".")[0]))

    def _visit_class(self, kind: type) -> None:
        if known.is_library(kind.__module__):
            self._visit_library(kind, kind.__module__)
        else:
            self._visit_methods(kind, known.NEVER_CALLED)
            self._holders.append((kind, set()))

    def _visit_methods(self, kind: type, unused: set[str]) -> None:
        """Those that Python calls without their being named."""
        for base in kind.__mro__:
            if known.is_library(base.__module__):
                if not known.is_plain_base(base):
                    self._block(f"{base.__module__}.{base.__name__}".removeprefix("builtins."))
                continue
            for name, value in vars(base).items():
                if name in unused or (
                    name in known.GENERATED_METHODS and known.is_generated(value)
                ):
                    continue
                if name.startswith("__") and callable(value):
                    self._waiting.append(value)

    def _visit_instance(self, value: Any) -> None:
        kind = type(value)
        if kind not in known.CONTAINERS:
            self._has_effects |= known.may_have_state(value)
            if known.is_generator(value):
                self.generators.append(value)
            self._visit_methods(kind, known.NOT_CALLED_ON_INSTANCES)
            if not known.is_library(kind.__module__) or kind in known.HOLDERS:
                self._holders.append((value, set()))
        for container in known.CONTAINERS:
            if issubclass(kind, container):
                self._budget -= container.__len__(value) // 16
                items = dict.values(value) if container is dict else container.__iter__(value)
                if self._budget >= 0:
                    self._add_all(list(items))

    def _add_all(self, items: list[object]) -> None:
        if not set(map(type, items)) <= known.ATOMS:
            self._waiting += items

    def _follow_names(self) -> None:
        for holder, done in self._holders:
            for name in self.names - done:
                self._follow(holder, name)
            done |= self.names

    def _may_look_up(self, module: types.ModuleType, name: str) -> bool:
        aliases = {alias for _, alias, value in self.variables if value is module}
        is_named = not aliases or any((each, name) in self._lookups for each in aliases)
        return is_named and not known.is_trusted(module.__name__, name)

    def _follow(self, holder: Any, name: str) -> None:
        """Runs none of the program's code, unlike getattr."""
        if type(holder) is types.ModuleType:
            if name in (names := vars(holder)):
                self.variables.append((names, name, names[name]))
                self._waiting.append(names[name])
            elif name in known.LAZY_MODULES and holder is np:
                self._waiting.append(getattr(np, name))
            elif "__getattr__" in names and self._may_look_up(holder, name):
                self._block(f"{holder.__name__}.{name}")
            return
        is_class = isinstance(holder, type)
        for base in (holder if is_class else type(holder)).__mro__:
            if known.is_library(base.__module__) or name not in vars(base):
                continue
            if type(value := vars(base)[name]) is types.MemberDescriptorType:
                value = None if is_class else getattr(holder, name, None)
            elif not isinstance(value, enum.Enum):
                self.variables.append((base, name, value))
            self._waiting.append(value)
        if not is_class and type(holder).__dictoffset__:
            self._waiting.append(vars(holder).get(name))


def survey(function: object) -> Reach:
    return Reach([function], 20_000, is_survey=True)
