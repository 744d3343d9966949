"""Arrays that are shared with a pool's workers, and the pickling of all arrays."""

from __future__ import annotations

import math
import pickle
import sys
from typing import Any

import numpy as np

from shoal import _core
from shoal._base.arrays import parse_shape
from shoal._pool.values import module_arrays


def shared_array(shape: int | tuple[int, ...], dtype: Any = float) -> np.ndarray[Any, Any]:
    """A zero-filled array that reaches a pool's workers by reference, as do its views.

    Every process sees what the others write. The memory lasts until the last view of it is gone.
    """
    sizes = parse_shape("shared_array", shape)
    dtype = np.dtype(dtype)
    if dtype.hasobject:
        raise TypeError("shared_array: Python objects cannot be shared between processes.")
    memory = _core.shared_bytes(min(math.prod(sizes) * dtype.itemsize, sys.maxsize))
    module_arrays.note(memory)
    return np.ndarray(sizes, dtype, memory)


def address_of(array: np.ndarray[Any, Any]) -> int:
    return int(array.__array_interface__["data"][0])


def _shared_memory_of(array: np.ndarray[Any, Any]) -> Any:
    return None if array.flags.owndata else _core.shared_bytes_at(address_of(array))


def is_shared(array: np.ndarray[Any, Any]) -> bool:
    return _shared_memory_of(array) is not None


def reduce_shared(array: np.ndarray[Any, Any]) -> tuple[Any, tuple[Any, ...]] | None:
    """Nothing unless it is a view of a shared array. The first argument must go out of band."""
    if (memory := _shared_memory_of(array)) is None:
        return None
    place = (address_of(array) - address_of(memory), array.strides, array.flags.writeable)
    return _view_of, (pickle.PickleBuffer(memory), type(array), array.dtype, array.shape, *place)


def reduce_private(array: np.ndarray[Any, Any]) -> Any:
    """Unlike NumPy's own way with protocol 5, it always gives a writable array."""
    # NumPy's older way changes the byte order.
    is_small = array.nbytes < _core.large_bytes
    if array.dtype.hasobject or (is_small and array.dtype.isnative):
        return array.__reduce__()
    plain = np.asarray(array)
    if not plain.flags.c_contiguous and not plain.flags.f_contiguous:
        plain = plain.copy("K")
    memory: Any = plain.ravel("K").view(np.uint8)
    layout = (type(array), array.dtype, array.shape, 0, plain.strides, True)
    return _view_of, (bytearray(memory.data) if is_small else pickle.PickleBuffer(memory), *layout)


def _view_of(
    memory: Any,
    kind: Any,
    dtype: Any,
    shape: tuple[int, ...],
    offset: int,
    strides: tuple[int, ...],
    writable: bool,
) -> Any:
    if isinstance(memory, memoryview):  # That is how pickle marks a buffer as read-only.
        memory = memory.obj
    array = np.ndarray(shape, dtype, memory, offset, strides)
    array.flags.writeable = writable and not (module_arrays.are_copies and is_shared(array))
    return array if kind is np.ndarray else array.view(kind)
