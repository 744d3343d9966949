"""Arrays that are shared with a pool's workers, and the pickling of all arrays."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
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


def may_be_seen_by_a_fork(array: Any) -> bool:
    """Whether it lies in a mapping, or in other memory that processes may have in common."""
    owner = array
    while (
        next_one := getattr(owner, "obj" if type(owner) is memoryview else "base", None)
    ) is not None:
        if isinstance(owner, np.memmap) and owner.mode == "c":
            return False
        owner = next_one
    torch = sys.modules.get("torch")
    is_shared_tensor = torch is not None and isinstance(owner, torch.Tensor) and owner.is_shared()
    return is_shared_tensor or isinstance(owner, mmap.mmap | ctypes.Array)


def reduce_mapped(array: Any) -> Any:
    """Nothing unless another process can map the same memory from a file."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    is_mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)
    if not is_mapped or whole.mode == "c" or array.size == 0:
        return None
    if whole.filename is None or not os.path.exists(whole.filename):
        return None
    offset = whole.offset + address_of(array) - address_of(whole)
    mode = "r+" if array.flags.writeable else "r"
    layout = (array.shape, array.dtype, offset, array.strides)
    return _view_of_file, (whole.filename, mode, type(array), *layout)


def _view_of_file(path: str, mode: Any, kind: Any, shape: Any, dtype: Any, *place: Any) -> Any:
    whole = np.memmap(path, np.uint8, mode)
    view = np.ndarray.__new__(kind, shape, dtype, whole, *place)
    if isinstance(view, np.memmap):
        view.__array_finalize__(whole)
    return view
