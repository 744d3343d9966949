"""The type of stand-ins, and what turns them into arrays."""

from __future__ import annotations

import copy
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shoal import _core
from shoal._tiles.bytecode import operator_offsets
from shoal._tiles.fused import functions, operators
from shoal._tiles.fused.caller import calling_frame
from shoal._tiles.fused.indexing import get_item, set_item
from shoal._tiles.fused.opaque import by_numpy, reveal
from shoal._tiles.fused.recording import Recording

_CONVERSIONS: dict[str, Callable[..., Any]] = {
    "bool": bool,
    "int": int,
    "float": float,
    "complex": complex,
    "index": operator.index,
    "repr": repr,
    "str": str,
    "format": format,
    "contains": operator.contains,
    "copy": copy.copy,
    "delitem": operator.delitem,
    "dir": dir,
}
_MOST_UNPACKED = 16
# `np.asarray` tries the buffer protocol and these first, and would make a view. It must get as far
# as `__array__`, which gives the array itself.
_PROTOCOLS = ("__array_struct__", "__array_interface__")


def _hook(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a method of a function that takes the recording first."""

    def method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        recording = self._view.buffer.recording
        with recording.lock:
            return function(recording, self, *arguments, **keywords)

    return method


def _convert(function: Any, recording: Recording, *operands: Any) -> Any:
    return by_numpy(recording, function, operands, only_reads=function is not operator.delitem)


class _UfuncHook:
    """To an array on the left of an operator, None says to leave that to the stand-in. Only its own
    slot can tell which operands are temporaries."""

    _method = staticmethod(_hook(functions.array_ufunc))

    def __get__(self, instance: Any, _: object = None) -> Any:
        if instance is not None:
            return functools.partial(self._method, instance)
        frame = sys._getframe(1)
        return None if frame.f_lasti in operator_offsets(frame.f_code) else self._method


def _get_attribute(recording: Recording, self: Any, name: str) -> Any:
    if name in _PROTOCOLS and name not in calling_frame().f_code.co_names:
        raise AttributeError(name)
    if not hasattr(np.ndarray, name):
        return getattr(np.empty(0), name)
    if name.startswith("__"):  # Such as __array_interface__, which gives the memory away.
        reveal(self)
        return getattr(self, name)
    if callable(getattr(np.ndarray, name)):
        return functools.partial(functions.call_method, name, recording, self)
    if name == "real" and self.dtype.kind != "c":
        return self
    return by_numpy(recording, getattr, [self, name], only_reads=True)


def _set_attribute(self: Any, name: str, value: Any) -> None:
    reveal(self)
    setattr(self, name, value)


def _revealing(name: str) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        reveal(self)
        return getattr(np.ndarray, name)(self, *arguments, **keywords)

    return method


def _as_array(self: Any, *arguments: Any, **keywords: Any) -> Any:
    """A cast is left to NumPy, and a copy keeps the order, as if it had been given the array."""
    if "__array__" in calling_frame().f_code.co_names:
        return _revealing("__array__")(self, *arguments, **keywords)
    dtype = arguments[0] if arguments else keywords.get("dtype")
    reveal(self)
    is_copied = keywords.get("copy") and (dtype is None or dtype == self.dtype)
    return self.copy("K") if is_copied else self


def _length(self: Any) -> Any:
    return len(self._view.corner) and self._view.shape[0]


def _iterate(self: Any) -> Any:
    if len(self.shape) > 1 and len(self) <= _MOST_UNPACKED:
        return (self[place] for place in range(len(self)))
    reveal(self)
    return iter(self)


def _prepare_buffer(stand_in: Any) -> None:
    if not stand_in._view.buffer.recording.may_use_buffers:
        raise BufferError("tiled: pass np.asarray(x) to a function that takes the bytes of x.")
    reveal(stand_in)


def _members() -> Iterator[tuple[str, Any]]:
    partial = functools.partial
    for name, function in operators.methods():
        yield name, _hook(function)
    for name, function in _CONVERSIONS.items():
        yield f"__{name}__", _hook(partial(_convert, function))
    for name in ("__reduce__", "__reduce_ex__", "__sizeof__"):
        yield name, _revealing(name)
    yield from {
        "__array__": _as_array,
        "__array_ufunc__": _UfuncHook(),
        "__array_function__": _hook(functions.array_function),
        "__array_priority__": 0.0,
        "__getattr__": _hook(_get_attribute),
        "__setattr__": _set_attribute,
        "__getitem__": _hook(get_item),
        "__setitem__": _hook(set_item),
        "__len__": _length,
        "__iter__": _iterate,
        "__hash__": None,
        "shape": property(lambda self: self._view.shape),
        "dtype": property(lambda self: self._view.corner.dtype),
        "ndim": property(lambda self: len(self._view.shape)),
        "size": property(lambda self: math.prod(self._view.shape)),
        "itemsize": property(lambda self: self._view.corner.itemsize),
        "nbytes": property(lambda self: self._view.nbytes),
    }.items()


def _make_type() -> type:
    made = _core.make_stand_in_type(operators.operate, _prepare_buffer)
    for name, member in _members():
        setattr(made, name, member)
    return made


StandIn = _make_type()
