"""Where NumPy computes an operator in place of a temporary operand.

That saves memory, so stand-ins must do the same. It also decides the result's order in memory.
And it can swap the operands, which changes the last bit of a complex product.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from shoal._tiles.bytecode import operator_offsets
from shoal._tiles.fused.caller import calling_frame
from shoal._tiles.fused.layout import is_own_memory
from shoal._tiles.fused.operands import SCALARS, shape_of, view_of

ELIDING = {
    "add": "+",
    "mul": "*",
    "and": "&",
    "or": "|",
    "xor": "^",
    "sub": "-",
    "truediv": "/",
    "floordiv": "//",
    "lshift": "<<",
    "rshift": ">>",
}
_LEAST_BYTES = 256 << 10


def _owns_memory(value: Any) -> bool:
    if view := view_of(value):
        if view.base is not None or view.buffer.is_argument:
            return False
        if not view.has_memory():
            return True
        value = view.memory()
    return type(value) is np.ndarray and is_own_memory(value)


def is_elided(name: str, temporary: Any, other: Any, is_on_the_right: bool) -> bool:
    if not _owns_memory(temporary) or temporary.nbytes < _LEAST_BYTES:
        return False
    corner = view.corner if (view := view_of(other)) else other
    if type(corner) is not np.ndarray and type(corner) not in SCALARS:
        return False
    if temporary.dtype.kind not in "biufc" or shape_of(other) not in ((), temporary.shape):
        return False
    if not np.can_cast(np.asarray(corner), temporary.dtype):
        return False
    frame = calling_frame()
    is_syntax = frame.f_lasti in operator_offsets(frame.f_code)
    kind: Any = corner.dtype if type(corner) is np.ndarray else type(corner)
    return _elides(name, temporary.dtype, isinstance(kind, type), kind, is_on_the_right, is_syntax)


@functools.cache
def _elides(
    name: str, dtype: Any, is_scalar: bool, kind: Any, is_on_the_right: bool, is_syntax: bool
) -> bool:
    """Tries it, since that depends on NumPy's release, and on how it and Python were built."""
    addresses = []

    def temporary() -> Any:
        made = np.ones(_LEAST_BYTES // dtype.itemsize, dtype)
        addresses.append(made.__array_interface__["data"])
        return made

    other = kind(1) if is_scalar else np.ones((), kind)
    left, right = ("other", "temporary()") if is_on_the_right else ("temporary()", "other")
    source = f"{left} {ELIDING[name]} {right}" if is_syntax else f"function({left}, {right})"
    names = {"temporary": temporary, "other": other, "function": getattr(operator, f"__{name}__")}
    try:
        return bool(eval(source, names).__array_interface__["data"] == addresses[0])
    except TypeError:  # If in place, it fails alike on the true operands.
        return not is_on_the_right
