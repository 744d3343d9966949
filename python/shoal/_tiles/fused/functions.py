"""NumPy's functions and an array's methods on stand-ins."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shoal._tiles.bytecode import words
from shoal._tiles.fused import reductions, steps
from shoal._tiles.fused.opaque import adopt, by_numpy, reveal
from shoal._tiles.fused.operands import corner_for, shape_of, view_of
from shoal._tiles.fused.recording import Recording

# Methods and functions that write only to an `out`.
_READERS = words(
    "sum mean std var min max amin amax any all prod ptp argmin argmax cumsum cumprod reshape "
    "ravel transpose swapaxes moveaxis squeeze expand_dims broadcast_to view flatten item "
    "tolist astype copy nansum nanmean nanstd nanmin nanmax count_nonzero nonzero norm roll "
    "diff gradient pad round real imag empty_like zeros_like ones_like full_like"
)
_SHAPE_ONLY = {np.shape: "shape", np.ndim: "ndim", np.size: "size"}
_DTYPE_ONLY = (np.result_type, np.iscomplexobj, np.isrealobj)
_LIKE = (np.empty_like, np.zeros_like, np.ones_like)


def _reduce(
    recording: Recording, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    if not 1 <= len(arguments) <= 2 - ("axis" in keywords):
        return None
    options = {"axis": arguments[1], **keywords} if len(arguments) > 1 else keywords
    return adopt(recording, reductions.reduce(recording, name, arguments[0], options))


def array_ufunc(
    recording: Recording, _: Any, ufunc: Any, method: str, /, *inputs: Any, **keywords: Any
) -> Any:
    result = None
    outs = keywords.get("out", [None])
    if method == "__call__" and keywords.keys() <= {"out"} and len(outs) == 1:
        result = steps.note_ufunc(recording, ufunc, inputs, outs[0])
    elif method == "reduce" and ufunc in reductions.BY_UFUNC:
        result = _reduce(recording, reductions.BY_UFUNC[ufunc], inputs, {"axis": 0, **keywords})
    if result is not None:
        return result
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    only_reads = method != "at" and "out" not in keywords
    return by_numpy(recording, function, inputs, keywords, only_reads=only_reads)


def _clip(recording: Recording, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    def clip(array: Any, *bounds: Any) -> Any:
        count = len(arguments) - 1
        return array.clip(*bounds[:count], **dict(zip(names, bounds[count:], strict=True)))

    names = [name for name in keywords if name != "out"]
    if not 1 <= len(arguments) <= 3 or not view_of(arguments[0]) or not {*names} <= {"min", "max"}:
        return None
    operands = [*arguments, *(keywords[name] for name in names)]
    if any(corner_for(x) is not None and not shape_of(x) and x != x for x in operands):
        return None  # Older releases warn of that.
    return steps.note_as_numpy_would(recording, clip, operands, keywords.get("out"))


def _only_reads(name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    others = (*arguments[1:], *keywords.values())
    return name in _READERS and not any(
        isinstance(each, np.ndarray | tuple) and _holds_array(each) for each in others
    )


def _holds_array(value: Any) -> bool:
    return not isinstance(value, tuple) or any(isinstance(each, np.ndarray) for each in value)


def array_function(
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
    if (
        function in _LIKE
        and arguments[:1]
        and arguments[0] is self
        and _lacks_memory(self, arguments, keywords)
    ):
        return adopt(
            recording, function(self._view.corner, *arguments[1:], shape=self.shape, **keywords)
        )
    if function is np.clip and len(arguments) == 1 and keywords.keys() == {"a_min", "a_max"}:
        result = _clip(recording, [arguments[0], keywords["a_min"], keywords["a_max"]], {})
    elif function is np.where and len(arguments) == 3 and not keywords:
        result = steps.note_where(recording, arguments)
    elif function is np.clip and len(arguments) == 3 and keywords.keys() <= {"out"}:
        result = _clip(recording, arguments, keywords)
    elif function in reductions.BY_FUNCTION:
        result = _reduce(recording, reductions.BY_FUNCTION[function], arguments, keywords)
    if result is not None:
        return result
    if not _is_among(self, [*arguments, *keywords.values()]):  # NumPy would come back here.
        reveal(self)
    only_reads = _only_reads(function.__name__, arguments, keywords)
    return by_numpy(recording, function, arguments, keywords, only_reads=only_reads)


def _lacks_memory(self: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    return not self._view.has_memory() and len(arguments) <= 2 and keywords.keys() <= {"dtype"}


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
    is_plain = type(copies) is bool
    return steps.note_astype(recording, self, dtype, order, "astype") if is_plain else None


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


def call_method(
    name: str, recording: Recording, self: Any, /, *arguments: Any, **keywords: Any
) -> Any:
    """A method that the function has kept may outlast the stand-in."""
    with recording.lock:
        if view_of(self):
            return _method(name, recording, self, *arguments, **keywords)
    return getattr(self, name)(*arguments, **keywords)
