"""Finds all that the program's own modules hold, also in their classes and their functions."""

from __future__ import annotations

import enum
import types
from collections.abc import Iterator
from typing import Any

from shoal._pool.inherited.places import Key, Place, find_all
from shoal._pool.values.definitions import CachedFunction

_METHODS = (types.FunctionType, staticmethod, classmethod, property)


class Variables:
    def __init__(self, modules: dict[str, types.ModuleType], assigned: set[int]) -> None:
        self.values: dict[Place, Any] = {}
        self.definitions: dict[Place, Any] = {}
        """The functions and classes that an import makes again, each where it was defined."""
        self._modules, self._assigned = modules, assigned
        self._seen: set[int] = set()
        for name, module in modules.items():
            for attribute, value in list(vars(module).items()):
                is_imported = isinstance(value, types.ModuleType) and attribute in (
                    value.__name__.split(".")
                )
                if not attribute.endswith("__") and not is_imported:
                    self._add((name, attribute), value)

    def _add(self, place: Place, value: Any) -> None:
        if id(value) in self._seen or not self._is_defined_at(place, value):
            self.values[place] = value
            return
        self._seen.add(id(value))
        self.definitions[place] = value
        if not issubclass(type(value), type):
            self.values.update(self._held_by(place, value))
            return
        for name, held in list(vars(value).items()):
            if _is_programs(value, name, held):
                self._add((*place, name), held)

    def _is_defined_at(self, place: Place, value: Any) -> bool:
        kind = type(value)
        if issubclass(kind, type):
            home = (value.__module__, *value.__qualname__.split("."))
            # One that a factory has named otherwise is found here just as well.
            is_misnamed = (
                find_all([home]).get(home) is not value and id(value) not in self._assigned
            )
            return home == place or (is_misnamed and home[0] == place[0])
        if kind is property:
            value = value.fget
        if kind not in (*_METHODS, CachedFunction) and "__wrapped__" not in _names_of(value):
            return False
        module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
        # Other nodes do not run the main module, so they lack the wrappers that it has made.
        is_mains = getattr(value, "__globals__", {}).get("__name__") == "__main__"
        return (module, name) == (place[0], ".".join(place[1:])) and not is_mains

    def _held_by(self, place: Place, function: Any) -> Iterator[tuple[Place, Any]]:
        if type(function) is not types.FunctionType or (
            function.__globals__.get("__name__") not in self._modules
        ):
            if type(function) is not property and hasattr(function, "__wrapped__"):
                yield from self._held_by((*place, "__wrapped__"), function.__wrapped__)
            return
        for name in ("__defaults__", "__kwdefaults__"):
            if value := getattr(function, name):
                yield (*place, name), value
        for name, value in list(vars(function).items()):
            if not name.endswith("__"):
                yield (*place, name), value
        for index, cell in enumerate(function.__closure__ or ()):
            if cell != types.CellType():
                yield (*place, "__closure__", Key(index), "cell_contents"), cell.cell_contents


def _names_of(value: Any) -> Any:
    """Without running code of its class."""
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return ()


def _is_programs(owner: type, name: str, value: Any) -> bool:
    """Of a class's attributes: not what a metaclass or the interpreter keeps there."""
    if type(value) in (*_METHODS, CachedFunction):
        return not name.startswith("__annotate")
    is_reserved = name == "_abc_impl" or (name.startswith("_") and name.endswith("_"))
    return not (is_reserved or issubclass(owner, enum.Enum) or hasattr(type(value), "__get__"))
