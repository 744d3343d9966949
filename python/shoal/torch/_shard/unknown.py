"""Tells whether one rank can take an unknown optimizer's step for all of its node."""

from __future__ import annotations

import copy
import functools
import inspect
import io
import pickle
import re
import types
from collections.abc import Iterator
from typing import Any

import torch

_COLLECTIVES = re.compile(r"(all_(reduce|gather|to_all)|reduce_scatter)\w*|broadcast|barrier")
# PyTorch's own, and those that its GradScaler lends for a step.
_KNOWN = re.compile(r"defaults|state|param_groups|grad_scale|found_inf|_(optimizer|shoal)_.*")
_CONSTANTS = (type(None), bool, int, float, str, torch.dtype, torch.device)
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, types.MethodType)


def need_for_all_ranks(optimizer: Any, kind: type) -> str | None:
    if _calls_collectives(kind):
        return "calls collectives"
    held = (name for name, value in _attributes_of(optimizer).items() if not _is_data(value))
    return next((f"keeps tensors or objects in its attribute {name!r}" for name in held), None)


def _attributes_of(optimizer: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(optimizer).items()
        if not _KNOWN.fullmatch(name) and not isinstance(value, _FUNCTIONS)
    }


def _is_data(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_data, value.items()))
    if isinstance(value, list | tuple | set):
        return all(map(_is_data, value))
    return isinstance(value, _CONSTANTS)


@functools.cache
def _calls_collectives(kind: type) -> bool:
    """Going by the names in its methods, and in the functions of their modules that those name."""
    classes = [each for each in kind.__mro__ if not each.__module__.startswith("torch.optim")]
    waiting = [each for own in classes for each in vars(own).values()]
    seen = set()
    while waiting:
        each = waiting.pop()
        function = inspect.unwrap(each) if isinstance(each, (*_FUNCTIONS, staticmethod)) else None
        if isinstance(function, types.FunctionType) and function not in seen:
            seen.add(function)
            names = list(_names_in(function.__code__))
            if any(map(_COLLECTIVES.fullmatch, names)):
                return True
            waiting += map(function.__globals__.get, names)
    return False


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _names_in(each)


def copy_attributes(optimizer: Any) -> dict[str, Any]:
    return copy.deepcopy(_attributes_of(optimizer))


def pack_attributes(optimizer: Any, before: dict[str, Any], params: list[Any]) -> bytes:
    """Those that a step has changed. If one is now more than data, all ranks take the next step."""
    changed = {
        name: value
        for name, value in _attributes_of(optimizer).items()
        if name not in before or not _is_data(value) or value != before[name]
    }
    positions = {id(each): at for at, each in enumerate(params)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return positions.get(id(value))

    Pickler(file := io.BytesIO()).dump(changed)
    return file.getvalue()


def unpack_attributes(data: bytes, params: list[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return params[position]

    return Unpickler(io.BytesIO(data)).load()
