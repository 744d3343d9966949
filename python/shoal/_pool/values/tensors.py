"""PyTorch's tensors on their way to and from a pool's workers.

A tensor is sent without the rest of its storage, so that a row of a large tensor is cheap. Tensors
that share a storage in one pickle share one again when they arrive.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shoal import _core
from shoal._pool.values import tensor_writes

_COMPARED_BYTES = 1 << 20


class _Layout(NamedTuple):
    """In elements of `dtype`."""

    dtype: Any
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def span(self) -> int:
        return 1 + sum((size - 1) * step for size, step in zip(*self[2:], strict=True))

    def on(self, storage: Any) -> Any:
        empty = sys.modules["torch"].empty(0, dtype=self.dtype, device="cpu")
        return empty.set_(storage, self.offset, self.shape, self.strides)


class _SentStorage:
    """Stands for a storage, so that pickle's memo finds the tensors that share it."""

    def __init__(self, storage: Any) -> None:
        self._storage = storage

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReceivedStorage, (self._storage.nbytes(),)


class _Arrival:
    """A tensor that has arrived, the memory that it was given, and the bytes that it came as."""

    def __init__(self, memory: Any, sent: _Layout, layout: _Layout) -> None:
        """`memory` holds the tensor as `sent` says, and `layout` is its place at the sender."""
        self.memory, self.sent, self.layout = memory, sent, layout
        self.storage: Any = None
        self._place = sent

    def place_alone(self) -> Any:
        self.storage = _new_storage(len(self.memory))
        _core.prefer_huge_pages(self.storage.data_ptr(), len(self.memory))
        _bytes_of(self.storage, 0, len(self.memory))[:] = self.memory
        return self.sent.on(self.storage)

    def place_in(self, whole: Any) -> Any:
        self.storage, self._place = whole, self.layout
        tensor = self.layout.on(whole)
        if self.sent.strides == self.layout.strides:
            _span_of(tensor)[:] = self.memory
        else:
            tensor.copy_(self.sent.on(_storage_over(self.memory)))
        return tensor

    def is_place_of(self, tensor: Any) -> bool:
        return tensor.untyped_storage() is self.storage and _layout_of(tensor) == self._place

    def is_intact(self) -> bool:
        """Whether its memory still holds what was sent, however the tensor has been reshaped."""
        if not _fits(self._place, self.storage):
            return False
        now = self._place.on(self.storage)
        if self._place.strides != self.sent.strides:
            now = now.contiguous()
        return _are_equal(_span_of(now), self.memory)


class _ReceivedStorage:
    """The first tensor gets only the memory that it needs. With a second, both get their places in
    a storage of the sender's size, of which only the written pages cost memory."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._first: tuple[Any, _Arrival] | None = None
        self._whole: Any = None

    def receive(self, arrival: _Arrival, dress: Callable[[Any], Any]) -> Any:
        """`dress` makes a plain tensor into what was sent."""
        if self._first is not None:
            self._make_whole(*self._first)
            self._first = None
        if self._whole is not None:
            return dress(arrival.place_in(self._whole))
        self._first = (dress(arrival.place_alone()), arrival)
        return self._first[0]

    def _make_whole(self, tensor: Any, first: _Arrival) -> None:
        if len(first.memory) == self._size and first.sent == first.layout:
            self._whole = first.storage
            return
        self._whole = _new_storage(self._size)
        # It may have come with an earlier item of the chunk, whose task has changed it.
        if first.is_place_of(tensor) and first.is_intact():
            tensor.data = first.place_in(self._whole)


class _Bytes:
    """Shows memory to NumPy. After `Tensor.numpy`, a storage could never be resized again."""

    def __init__(self, storage: Any, start: int, count: int) -> None:
        self._storage = storage
        data = (storage.data_ptr() + start, False)
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (count,), "data": data}


# An entry lasts as long as a pickler's memo holds it.
_sent_storages: weakref.WeakValueDictionary[int, _SentStorage] = weakref.WeakValueDictionary()


def reduce(tensor: Any, *, is_watched: bool) -> Any:
    """For a Tensor or a Parameter that is not in shared memory of PyTorch's."""
    torch = sys.modules["torch"]
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        return NotImplemented
    if tensor.is_quantized or tensor.is_nested or tensor.numel() == 0:
        return NotImplemented
    data = tensor.detach().resolve_conj().resolve_neg()
    storage, layout = data.untyped_storage(), _layout_of(data)
    if not storage.data_ptr() or not _fits(layout, storage):
        return NotImplemented
    has_gaps = layout.span() > data.numel() and 0 not in layout.strides
    if has_gaps and _core.shared_bytes_at(data.data_ptr()) is None:
        data = data.contiguous()
    shared = _sent_storages.setdefault(storage._cdata, _SentStorage(storage))
    traits = (type(tensor), tensor.requires_grad, is_watched)
    arguments = (shared, _span_of(data), data.stride(), tuple(layout), *traits)
    return _rebuild, arguments, vars(tensor) or None, None, None, _set_attributes


def _rebuild(
    storage: _ReceivedStorage,
    memory: Any,
    strides: tuple[int, ...],
    place: tuple[Any, ...],
    kind: Any,
    requires_grad: bool,
    is_watched: bool,
) -> Any:
    layout = _Layout(*place)
    sent = layout._replace(offset=0, strides=strides)

    def dress(data: Any) -> Any:
        is_plain = kind is type(data)
        return data.requires_grad_(requires_grad) if is_plain else kind(data, requires_grad)

    if not memory.flags.owndata and _core.shared_bytes_at(memory.ctypes.data) is not None:
        return dress(sent.on(_storage_over(memory)))
    tensor = storage.receive(arrival := _Arrival(memory, sent, layout), dress)
    if is_watched:
        tensor_writes.watch(tensor, arrival.is_intact)
    return tensor


def _set_attributes(tensor: Any, attributes: dict[str, Any]) -> None:
    vars(tensor).update(attributes)


def _layout_of(tensor: Any) -> _Layout:
    return _Layout(tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())


def _fits(layout: _Layout, storage: Any) -> bool:
    return bool((layout.offset + layout.span()) * layout.dtype.itemsize <= storage.nbytes())


def _bytes_of(storage: Any, start: int, count: int) -> Any:
    return np.asarray(_Bytes(storage, start, count))


def _span_of(tensor: Any) -> Any:
    """The bytes from its first element to its last."""
    layout, size = _layout_of(tensor), tensor.element_size()
    return _bytes_of(tensor.untyped_storage(), layout.offset * size, layout.span() * size)


def _are_equal(first: Any, second: Any) -> bool:
    """In parts, since NumPy makes an array of the answers."""
    parts = (slice(at, at + _COMPARED_BYTES) for at in range(0, len(first), _COMPARED_BYTES))
    return all(np.array_equal(first[each], second[each]) for each in parts)


def _new_storage(size: int) -> Any:
    return sys.modules["torch"].UntypedStorage(size, device="cpu")


def _storage_over(memory: Any) -> Any:
    return sys.modules["torch"].from_numpy(memory).untyped_storage()
