"""Where arrays lie in memory, and basic indices."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from shoal._tiles.fused.graph import Array, Index, Shape

NUMBERS = frozenset(np.dtype(code) for code in "?bBhHiIlLqQefdFD")
"""The dtypes of fused steps."""


def corner_of(array: Array) -> Array:
    """A tiny array on which NumPy gives the same dtype, order and refusals as on the whole one."""
    return array[(slice(2),) * array.ndim] if array.ndim else array


def is_plain(array: Array) -> bool:
    return array.dtype in NUMBERS and array.dtype.metadata is None and array.flags.aligned


def can_take_results(array: Array) -> bool:
    """Whether it is writable, and no two of its elements can be the same memory."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return False
        reach += stride * (size - 1)
    return is_plain(array) and array.flags.writeable


def is_own_memory(array: Array) -> bool:
    return array.flags.owndata and array.flags.writeable


def is_same_memory(first: Array, second: Array) -> bool:
    """Whether each element of one is that of the other."""
    return first is second or (
        (first.shape, first.strides, first.itemsize)
        == (second.shape, second.strides, second.itemsize)
        and first.__array_interface__["data"][0] == second.__array_interface__["data"][0]
    )


def have_same_order(first: Array, second: Array) -> bool:
    one, other = first.flags, second.flags
    return (one.c_contiguous and other.c_contiguous) or (one.f_contiguous and other.f_contiguous)


def is_integer(value: object) -> bool:
    return type(value) is int or issubclass(type(value), np.integer)


def basic_index(key: Any, shape: Shape) -> tuple[Index, Shape] | None:
    """The key with all its bounds spelt out, and the shape that it gives. Nothing unless it is
    valid, and gives a view with some axes and elements."""
    entries = list(key) if type(key) is tuple else [key]
    places = [place for place, each in enumerate(entries) if each is ...]
    missing = len(shape) - sum(each is not None and each is not ... for each in entries)
    if missing < 0 or len(places) > 1:
        return None
    place = places[0] if places else len(entries)
    entries[place : place + 1] = [slice(None)] * missing
    index: list[slice | int | None] = []
    found: list[int] = []
    sizes = iter(shape)
    for entry in entries:
        if entry is None:
            index.append(None)
            found.append(1)
        elif type(entry) is slice and (taken := _range_of(entry, next(sizes))):
            index.append(slice(taken.start, taken.stop if taken.stop >= 0 else None, taken.step))
            found.append(len(taken))
        elif is_integer(entry) and -(size := next(sizes)) <= entry < size:
            index.append(operator.index(entry) % size)
        else:
            return None
    return (tuple(index), tuple(found)) if found else None


def _range_of(entry: slice, size: int) -> range | None:
    is_valid = all(
        each is None or is_integer(each) for each in (entry.start, entry.stop, entry.step)
    )
    return range(size)[entry] if is_valid and entry.step != 0 else None


def corner_index(index: Index, shape: Shape) -> Index:
    """What takes the corner of that view from the corner of the whole."""
    sizes = iter(shape)
    found: list[slice | int | None] = []
    for entry in index:
        size = 0 if type(entry) is int else next(sizes)
        found.append(None if entry is None else slice(size) if size else 0)
    return tuple(found)


def steps_of(index: Index) -> set[int | None]:
    """Those of its slices, and None if it has other entries."""
    return {entry.step if isinstance(entry, slice) else None for entry in index}
