"""What stand-ins do with each of an array's operators, methods and functions."""

from __future__ import annotations

import copy
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shoal import _core
from shoal._tiles.bytecode import operator_offsets, words
from shoal._tiles.fused import reductions, steps
from shoal._tiles.fused.caller import calling_frame
from shoal._tiles.fused.elision import ELIDING, is_elided
from shoal._tiles.fused.indexing import get_item, set_item
from shoal._tiles.fused.opaque import adopt, by_numpy
from shoal._tiles.fused.operands import view_of
from shoal._tiles.fused.recording import Recording

_BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.true_divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_WITHOUT_OTHER_FORMS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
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
# Methods and functions that write only to an `out`.
_READERS = words(
    "sum mean std var min max amin amax any all prod ptp argmin argmax cumsum cumprod reshape "
    "ravel transpose swapaxes moveaxis squeeze expand_dims broadcast_to view flatten item "
    "tolist astype copy nansum nanmean nanstd nanmin nanmax count_nonzero nonzero norm roll "
    "diff gradient pad round real imag empty_like zeros_like ones_like full_like"
)
_SHAPE_ONLY = {np.shape: "shape", np.ndim: "ndim", np.size: "size"}
_DTYPE_ONLY = (np.result_type, np.iscomplexobj, np.isrealobj)
_NAMES_OF_SLOTS = tuple(ELIDING)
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


def _binary(name: str, recording: Recording, left: Any, right: Any) -> Any:
    function = getattr(operator, f"__{name}__")
    if name == "pow":
        result = steps.note_as_numpy_would(recording, function, [left, right])
    else:
        result = steps.note_ufunc(recording, _BINARY[name], [left, right])
    return (
        by_numpy(recording, function, [left, right], only_reads=True) if result is None else result
    )


def _in_place(name: str, recording: Recording, left: Any, right: Any) -> Any:
    function = getattr(operator, f"__i{name}__")
    if name == "pow":
        result = steps.note_as_numpy_would(recording, operator.pow, [left, right], left)
    else:
        result = steps.note_ufunc(recording, _BINARY[name], [left, right], left)
    return by_numpy(recording, function, [left, right]) if result is None else result


def _reflected(function: Callable[..., Any], recording: Recording, right: Any, left: Any) -> Any:
    return function(recording, left, right)


def _operate(slot: int, left: Any, right: Any, *are_temporary: bool) -> Any:
    name, recording = _NAMES_OF_SLOTS[slot], (view_of(left) or right._view).buffer.recording
    with recording.lock:
        for place, (temporary, other) in enumerate([(left, right), (right, left)]):
            if are_temporary[place] and is_elided(name, temporary, other, place == 1):
                result = _in_place(name, recording, temporary, other)
                return adopt(recording, result)
        return _binary(name, recording, left, right)


def _simple(function: Any, ufunc: Any, recording: Recording, *operands: Any) -> Any:
    result = steps.note_ufunc(recording, ufunc, operands)
    return by_numpy(recording, function, operands, only_reads=True) if result is None else result


def _convert(function: Any, recording: Recording, *operands: Any) -> Any:
    return by_numpy(recording, function, operands, only_reads=function is not operator.delitem)


def _reduce(
    recording: Recording, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    if not 1 <= len(arguments) <= 2 - ("axis" in keywords):
        return None
    options = {"axis": arguments[1], **keywords} if len(arguments) > 1 else keywords
    return adopt(recording, reductions.reduce(recording, name, arguments[0], options))


def _array_ufunc(
    recording: Recording, _: Any, ufunc: Any, method: str, /, *inputs: Any, **keywords: Any
) -> Any:
    result = None
    if (
        method == "__call__"
        and keywords.keys() <= {"out"}
        and len(outs := keywords.get("out", [None])) == 1
    ):
        result = steps.note_ufunc(recording, ufunc, inputs, outs[0])
    elif method == "reduce" and ufunc in reductions.BY_UFUNC:
        result = _reduce(recording, reductions.BY_UFUNC[ufunc], inputs, {"axis": 0, **keywords})
    if result is not None:
        return result
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    only_reads = method != "at" and "out" not in keywords
    return by_numpy(recording, function, inputs, keywords, only_reads=only_reads)


class _UfuncHook:
    """To an array on the left of an operator, None says to leave that to the stand-in. Only its own
    slot can tell which operands are temporaries."""

    _method = staticmethod(_hook(_array_ufunc))

    def __get__(self, instance: Any, _: object = None) -> Any:
        if instance is not None:
            return functools.partial(self._method, instance)
        frame = sys._getframe(1)
        return None if frame.f_lasti in operator_offsets(frame.f_code) else self._method


def _clip(recording: Recording, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    def clip(array: Any, *bounds: Any) -> Any:
        count = len(arguments) - 1
        return array.clip(*bounds[:count], **dict(zip(names, bounds[count:], strict=True)))

    names = [name for name in keywords if name != "out"]
    if not 1 <= len(arguments) <= 3 or not view_of(arguments[0]) or not {*names} <= {"min", "max"}:
        return None
    operands = [*arguments, *(keywords[name] for name in names)]
    if any(isinstance(each, float | np.floating) and np.isnan(each) for each in operands):
        return None  # Older releases warn of that.
    return steps.note_as_numpy_would(recording, clip, operands, keywords.get("out"))


def _only_reads(name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    others = (*arguments[1:], *keywords.values())
    return name in _READERS and not any(
        isinstance(each, np.ndarray | tuple) and _holds_array(each) for each in others
    )


def _holds_array(value: Any) -> bool:
    return not isinstance(value, tuple) or any(isinstance(each, np.ndarray) for each in value)


def _array_function(
    recording: Recording,
    self: Any,
    function: Any,
    _: object,
    arguments: Sequence[Any],
    keywords: dict[str, Any],
) -> Any:
    result = None
    if len(arguments) == 1 and not keywords and arguments[0] is self:
        if function in _SHAPE_ONLY:
            return getattr(self, _SHAPE_ONLY[function])
        if function in _DTYPE_ONLY:
            return function(self._view.corner)
    if function is np.where and len(arguments) == 3 and not keywords:
        result = steps.note_where(recording, arguments)
    elif function is np.clip and len(arguments) == 3 and keywords.keys() <= {"out"}:
        result = _clip(recording, arguments, keywords)
    elif function in reductions.BY_FUNCTION:
        result = _reduce(recording, reductions.BY_FUNCTION[function], arguments, keywords)
    if result is not None:
        return result
    if not _is_among(self, [*arguments, *keywords.values()]):  # NumPy would come back here.
        _reveal(self)
    only_reads = _only_reads(function.__name__, arguments, keywords)
    return by_numpy(recording, function, arguments, keywords, only_reads=only_reads)


def _is_among(wanted: Any, values: Sequence[Any]) -> bool:
    return any(x is wanted or (type(x) in (list, tuple) and _is_among(wanted, x)) for x in values)


def _astype(
    recording: Recording, self: Any, dtype: Any = ..., order: Any = "K", *rest: Any, **others: Any
) -> Any:
    if rest or dtype is ... or not others.keys() <= {"copy"}:
        return None
    if not isinstance(dtype, type | str | np.dtype):
        return None
    dtype, copies = np.dtype(dtype), others.get("copy", True)
    if copies is False and dtype == self.dtype:
        return self if order == "K" else None
    return (
        steps.note_astype(recording, self, dtype, order, "astype") if type(copies) is bool else None
    )


def _fused_method(
    name: str, recording: Recording, arguments: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    self, is_bare = arguments[0], len(arguments) == 1 and not keywords
    if name in reductions.METHODS:
        return _reduce(recording, name, arguments, keywords)
    if name == "astype":
        return _astype(recording, *arguments, **keywords)
    if name == "clip":
        return _clip(recording, arguments, keywords)
    if name == "copy" and is_bare:
        return steps.note_astype(recording, self, self.dtype, "C", "copy")
    if name in ("conj", "conjugate") and is_bare and self.dtype.kind in "biufc":
        return steps.note_ufunc(recording, np.conjugate, [self]) if self.dtype.kind == "c" else self
    return None


def _method(name: str, recording: Recording, /, *arguments: Any, **keywords: Any) -> Any:
    if (result := _fused_method(name, recording, arguments, keywords)) is not None:
        return result
    only_reads = _only_reads(name, arguments, keywords)
    function, is_indexing = getattr(np.ndarray, name), name in ("item", "take", "put", "itemset")
    return by_numpy(
        recording, function, arguments, keywords, only_reads=only_reads, is_indexing=is_indexing
    )


def _bound(name: str, recording: Recording, self: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """A method that the function has kept may outlast the stand-in."""
    with recording.lock:
        if view_of(self):
            return _method(name, recording, self, *arguments, **keywords)
    return getattr(self, name)(*arguments, **keywords)


def _get_attribute(recording: Recording, self: Any, name: str) -> Any:
    if name in _PROTOCOLS and name not in calling_frame().f_code.co_names:
        raise AttributeError(name)
    if not hasattr(np.ndarray, name):
        return getattr(np.empty(0), name)
    if name.startswith("__"):  # Such as __array_interface__, which gives the memory away.
        _reveal(self)
        return getattr(self, name)
    if callable(getattr(np.ndarray, name)):
        return functools.partial(_bound, name, recording, self)
    if name == "real" and self.dtype.kind != "c":
        return self
    return by_numpy(recording, getattr, [self, name], only_reads=True)


def _set_attribute(self: Any, name: str, value: Any) -> None:
    _reveal(self)
    setattr(self, name, value)


def _revealing(name: str) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        _reveal(self)
        return getattr(np.ndarray, name)(self, *arguments, **keywords)

    return method


def _length(self: Any) -> Any:
    return len(self._view.corner) and self._view.shape[0]


def _iterate(self: Any) -> Any:
    if len(self.shape) > 1 and len(self) <= _MOST_UNPACKED:
        return (self[place] for place in range(len(self)))
    _reveal(self)
    return iter(self)


def _reveal(stand_in: Any) -> None:
    if view := view_of(stand_in):
        with view.buffer.recording.lock:
            view.buffer.recording.reveal(view.buffer)
        view.memory()  # Raises if it has no value.


def _prepare_buffer(stand_in: Any) -> None:
    if not stand_in._view.buffer.recording.may_use_buffers:
        raise BufferError("tiled: pass np.asarray(x) to a function that takes the bytes of x.")
    _reveal(stand_in)


def _members() -> Iterator[tuple[str, Any]]:
    partial = functools.partial
    for name in _BINARY:
        yield f"__i{name}__", _hook(partial(_in_place, name))
        if name not in ELIDING:
            yield f"__{name}__", _hook(partial(_binary, name))
            yield f"__r{name}__", _hook(partial(_reflected, partial(_binary, name)))
    for name, ufunc in _WITHOUT_OTHER_FORMS.items():
        yield f"__{name}__", _hook(partial(_simple, getattr(operator, name), ufunc))
    for name, function in _CONVERSIONS.items():
        yield f"__{name}__", _hook(partial(_convert, function))
    for name in ("__array__", "__reduce__", "__reduce_ex__", "__sizeof__"):
        yield name, _revealing(name)
    yield from {
        "__divmod__": _hook(partial(_simple, divmod, np.divmod)),
        "__rdivmod__": _hook(partial(_reflected, partial(_simple, divmod, np.divmod))),
        "__array_ufunc__": _UfuncHook(),
        "__array_function__": _hook(_array_function),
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
    made = _core.make_stand_in_type(_operate, _prepare_buffer)
    for name, member in _members():
        setattr(made, name, member)
    return made


StandIn = _make_type()
