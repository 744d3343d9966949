"""Definitions that cloudpickle cannot send by value, or sends only in part."""

from __future__ import annotations

import functools
import importlib
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from shoal._pool.values.definitions import CachedFunction


def _reduce_cached(cached: Any) -> tuple[Any, ...]:
    """It arrives with an empty cache."""
    made_anew = ("cache_parameters", "__wrapped__", "__annotate__")
    attributes = {name: value for name, value in vars(cached).items() if name not in made_anew}
    return _cached, (cached.__wrapped__, cached.cache_parameters()), attributes


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_alias(alias: Any) -> tuple[Any, ...]:
    try:
        value = alias.__value__
    except NameError:  # It names something that is imported only under TYPE_CHECKING.
        value = Any
    if alias.__type_params__:
        return _generic_alias, (alias.__name__, value, alias.__type_params__)
    holder: list[Any] = []
    return _alias, (alias.__name__, holder), (holder, value), None, None, _fill_alias


def _generic_alias(name: str, value: Any, parameters: tuple[Any, ...]) -> Any:
    return vars(typing)["TypeAliasType"](name, value, type_params=parameters)


def _alias(name: str, holder: list[Any]) -> Any:
    """Only the statement makes an alias whose value comes later, and so may refer to it."""
    names = {"__name__": "__main__", "__holder__": holder}
    exec(f"type {name} = __holder__[0]", names)
    return names[name]


def _fill_alias(_: object, state: tuple[list[Any], Any]) -> None:
    state[0].append(state[1])


def _reduce_new_type(new: Any) -> tuple[Any, ...]:
    return typing.NewType, (new.__name__, new.__supertype__), vars(new)


REDUCERS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    CachedFunction: _reduce_cached,
    typing.NewType: _reduce_new_type,
    typing.ParamSpec: lambda spec: (typing.ParamSpec, (spec.__name__,)),
}
"""For what pickle would look up by its name."""
if sys.version_info >= (3, 11):
    REDUCERS[typing.TypeVarTuple] = lambda each: (typing.TypeVarTuple, (each.__name__,))
if sys.version_info >= (3, 12):
    REDUCERS[typing.TypeAliasType] = _reduce_alias


def _reduce_forward_reference(reference: Any) -> tuple[Any, ...]:
    """A dataclass's field may hold one, and that holds all globals of its module."""
    kind: Any = type(reference)
    make = functools.partial(kind, module=reference.__forward_module__)
    return make, (reference.__forward_arg__,)


REPLACED_REDUCERS: dict[type, Callable[[Any], tuple[Any, ...]]] = {}
"""For what pickle would send with too much."""
if sys.version_info >= (3, 14):
    REPLACED_REDUCERS[typing.ForwardRef] = _reduce_forward_reference


def annotations_of(definition: Any) -> dict[str, Any]:
    """From Python 3.14 on. They are strings if they name something that does not exist."""
    library = importlib.import_module("annotationlib")
    try:
        return dict(library.get_annotations(definition))
    except Exception:
        return dict(library.get_annotations(definition, format=library.Format.STRING))


def with_plain_annotations(function: types.FunctionType) -> types.FunctionType:
    """A copy whose annotations can be read."""
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for name in ("__name__", "__qualname__", "__module__", "__doc__", "__kwdefaults__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    copy.__annotations__ = annotations_of(function)
    return copy
