"""Notices the next use of a parameter, whatever it is.

Hooks on modules would miss a parameter that is used without its module: a tied weight, attention's
`out_proj`, or any read outside the forward pass. So a watched parameter has its class changed to
one with `__torch_function__`. TorchScript and calls like `torch.tensor` get past that, though not
past the dispatcher. But only a tensor that was made with `__torch_dispatch__` has it called. So a
parameter whose values are out of date also trades its C++ tensor for such an alias, its stand-in.
"""

from __future__ import annotations

import dataclasses
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Parameter

from shoal._errors import Error
from shoal.torch._holders import aliases

_set_class = vars(object)["__class__"].__set__


class _StandIn(torch.Tensor):  # type: ignore[misc]
    """Acts as a plain tensor, for a call that still holds it when its parameter is up to date."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        found = _find_watched([args, kwargs])
        _borrowed.extend(vars(each).get(_STAND_IN) for each in found)
        _notify(found)
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            return function(*args, **(kwargs or {}))


class _Watched(Parameter):  # type: ignore[misc]
    """A parameter whose next use calls its watcher, which makes it plain again."""

    __torch_dispatch__ = _StandIn.__torch_dispatch__

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not _notify([args, kwargs] if kwargs else args):
            _notify([each.params for each in _watches])  # It is in an unknown container.
        return function(*args, **(kwargs or {}))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks, which is all that `torch.jit` does before it keeps a parameter."""
        if torch._C._is_torch_function_enabled():
            _notify(self)
        return type(self)

    def detach(self) -> Any:
        # Having seen this class, `Parameter(self)` insists on getting the same type back.
        if sys._getframe(1).f_code is Parameter.__new__.__code__:
            _notify(self)
            return Parameter(self)
        return Parameter.detach(self)

    # These two would otherwise make a copy of this class.
    def __deepcopy__(self, memo: Any) -> Any:
        _notify(self)
        return self.__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        _notify(self)
        return self.__reduce_ex__(protocol)


@dataclasses.dataclass(eq=False)
class _Watch:
    params: list[Any]
    watcher: Callable[[], None]


# Attributes of a watched parameter, so that the garbage collector can free one that stays so. The
# stand-in's Python object has the parameter's own C++ tensor meanwhile.
_WATCH, _STAND_IN = "_shoal_watch", "_shoal_stand_in"

_watches: weakref.WeakSet[_Watch] = weakref.WeakSet()
# Stand-ins that a call in C++ may be using without a reference of its own.
_borrowed: list[Any] = []


def can_watch(param: Any) -> bool:
    return type(param) is Parameter or type(param) is _Watched


def is_watched(param: Any) -> bool:
    return type(param) is _Watched


def watch(params: list[Any], watcher: Callable[[], None]) -> None:
    """The next use of one calls `watcher`, which must `unwatch` it or raise."""
    _borrowed.clear()
    shared = _Watch(params, watcher)
    _watches.add(shared)
    for param in params:
        vars(param)[_WATCH] = shared
        _set_class(param, _Watched)


def unwatch(params: list[Any]) -> None:
    for param in params:
        if type(param) is _Watched:
            _set_class(param, Parameter)
        vars(param).pop(_WATCH, None)


def put_stand_ins(params: list[Any]) -> bool:
    """For watched parameters, with `__torch_function__` off and autograd on.

    Returns whether every use of their memory will now be noticed. Not so if somebody else holds it.
    """
    new = [each for each in params if _STAND_IN not in vars(each)]
    stand_ins = [each.as_subclass(_StandIn) for each in new]
    # A stand-in holds its parameter, the storage, and through its node the one for the gradient.
    if aliases(new) > sum(2 + each.requires_grad for each in new):
        return False
    for param, stand_in in zip(new, stand_ins, strict=True):
        try:
            torch._C._swap_tensor_impl(param, stand_in)
        except RuntimeError:  # C++ has a weak reference, as autocast's cache does.
            return False
        vars(param)[_STAND_IN] = stand_in
    return True


def remove_stand_ins(params: list[Any]) -> None:
    for param in params:
        if _STAND_IN in vars(param):
            try:
                torch._C._swap_tensor_impl(param, vars(param)[_STAND_IN])
            except RuntimeError:  # The tracer has a weak reference to each of its inputs.
                raise Error(
                    "DataParallel: a step is still to be taken. Call flush() before tracing."
                ) from None
            del vars(param)[_STAND_IN]


def _find_watched(value: Any) -> list[Any]:
    kind = type(value)  # `isinstance` would count as a use.
    if kind is _Watched:
        return [value]
    if issubclass(kind, (list, tuple, dict)):
        items = value.values() if issubclass(kind, dict) else value
        return [each for item in items for each in _find_watched(item)]
    return []


def _notify(value: Any) -> bool:
    """Returns whether `value` held a watched parameter."""
    found = _find_watched(value)
    for param in found:
        if (own := vars(param).get(_WATCH)) is not None:  # Unless another use was quicker.
            own.watcher()
    return bool(found)
