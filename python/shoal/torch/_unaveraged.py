"""Parameters whose gradients are averaged only if somebody reads them.

A backward pass that follows no forward pass of the wrapper may be one rank's own, as for a saliency
map, or a part of training that all ranks take. Only what happens to the gradients tells which:
those of the first kind are dropped, and those of the second are read.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch

_GRAD = vars(torch._C.TensorBase)["grad"]

# These functions of PyTorch only move a gradient, as in `Module.to`, or describe it to a compiler.
_BLIND = frozenset(["_apply", "safe_grad", "safe_has_grad"])

# By the parameter's id.
_on_read: dict[int, Callable[[], None]] = {}


def _get_grad(param: Any) -> Any:
    reader = sys._getframe(1).f_code.co_name
    if reader == "zero_grad":
        unmark([param])
    # A hook in a backward pass expects the rank's own gradient.
    elif reader not in _BLIND and torch._C._current_graph_task_id() == -1:
        _on_read[id(param)]()
    return _GRAD.__get__(param)


def _set_grad(param: Any, gradient: Any = None) -> None:
    if sys._getframe(1).f_code.co_name not in _BLIND:
        unmark([param])
    _GRAD.__set__(param, gradient)


def _deep_copy(param: Any, memo: Any) -> Any:
    twin = type(param).__base__.__deepcopy__(param, memo)  # type: ignore[union-attr]
    twin.__class__ = type(param).__base__
    return twin


@functools.cache
def _marked(kind: type) -> type:
    grad = property(_get_grad, _set_grad, _set_grad)
    return type(kind.__name__, (kind,), {"grad": grad, "__deepcopy__": _deep_copy, "__slots__": ()})


def is_marked(param: Any) -> bool:
    return getattr(type(param).grad, "fget", None) is _get_grad


def mark(params: Iterable[Any], on_read: Callable[[], None]) -> None:
    """`on_read` runs before one of their gradients is read. They must be unmarked in the end."""
    for param in params:
        _on_read[id(param)] = on_read
        if not is_marked(param):
            kind: type = type(param)
            param.__class__ = _marked(kind)


def unmark(params: Iterable[Any]) -> None:
    for param in params:
        if is_marked(param):
            param.__class__ = type(param).__base__
        _on_read.pop(id(param), None)
