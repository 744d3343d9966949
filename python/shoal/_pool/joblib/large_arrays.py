"""Stores a large array once for all tasks of a call, as loky does."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shoal import _core
from shoal._pool.values.arrays import address_of, reduce_private

# That of loky.
_SMALLEST_BYTES = 1 << 20


class Stored(NamedTuple):
    buffer: _core.StoredBuffer
    rebuild: Callable[..., Any]
    layout: tuple[Any, ...]
    """What `rebuild` takes after the buffer."""


class LargeArrays:
    def __init__(self, store: Callable[[memoryview], _core.StoredBuffer]) -> None:
        self._store = store
        self._known: dict[object, tuple[Callable[[], object], Stored]] = {}

    def find(self, array: Any) -> Stored | None:
        """Nothing for a small one."""
        if array.nbytes < _SMALLEST_BYTES or array.dtype.hasobject:
            return None
        place = (address_of(array), array.shape, array.strides, array.dtype, type(array))
        known = self._known.get(place)
        if known is not None and known[0]() is not None:
            return known[1]
        self._known = {
            key: each for key, each in self._known.copy().items() if each[0]() is not None
        }
        rebuild, (memory, *layout) = reduce_private(array)
        stored = Stored(self._store(memory.raw()), rebuild, tuple(layout))
        self._known[place] = (weakref.ref(_owner_of(array)), stored)
        return stored

    def forget(self) -> None:
        """The program may change its arrays between calls."""
        self._known = {}


def _owner_of(array: Any) -> Any:
    """While that lives, no other array gets the same memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
