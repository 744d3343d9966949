"""Operators on stand-ins."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shoal._tiles.fused import steps
from shoal._tiles.fused.elision import ELIDING, is_elided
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
_NAMES_OF_SLOTS = tuple(ELIDING)


def _binary(name: str, recording: Recording, left: Any, right: Any, modulus: Any = None) -> Any:
    if modulus is not None:
        return NotImplemented
    function = getattr(operator, f"__{name}__")
    if name == "pow":
        result = steps.note_as_numpy_would(recording, function, [left, right])
    else:
        result = steps.note_ufunc(recording, _BINARY[name], [left, right])
    if result is None:
        return by_numpy(recording, function, [left, right], only_reads=True)
    return result


def _in_place(name: str, recording: Recording, left: Any, right: Any) -> Any:
    function = getattr(operator, f"__i{name}__")
    if name == "pow":
        result = steps.note_as_numpy_would(recording, operator.pow, [left, right], left)
    else:
        result = steps.note_ufunc(recording, _BINARY[name], [left, right], left)
    return by_numpy(recording, function, [left, right]) if result is None else result


def _reflected(function: Callable[..., Any], recording: Recording, right: Any, left: Any) -> Any:
    return function(recording, left, right)


def operate(slot: int, left: Any, right: Any, *are_temporary: bool) -> Any:
    """One of ELIDING, from its slot in C++."""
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


def methods() -> Iterator[tuple[str, Callable[..., Any]]]:
    """All but those of `operate`. Each takes the recording first."""
    partial = functools.partial
    for name in _BINARY:
        yield f"__i{name}__", partial(_in_place, name)
        if name not in ELIDING:
            yield f"__{name}__", partial(_binary, name)
            yield f"__r{name}__", partial(_reflected, partial(_binary, name))
    for name, ufunc in _WITHOUT_OTHER_FORMS.items():
        yield f"__{name}__", partial(_simple, getattr(operator, name), ufunc)
    yield "__divmod__", partial(_simple, divmod, np.divmod)
    yield "__rdivmod__", partial(_reflected, partial(_simple, divmod, np.divmod))
