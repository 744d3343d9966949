"""Tensors in a node's memory.

Each is seen twice. The program has it through an `OwnView`, where a write stays with the rank that
makes it. shoal has it where all ranks see what is written.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from shoal import _core

_ALIGNMENT = 64


def lay_out(sizes: Sequence[int]) -> tuple[list[int], int]:
    """The offsets for these numbers of bytes, and the end."""
    padded = (-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)
    *offsets, end = itertools.accumulate(padded, initial=0)
    return offsets, end


def form_of(tensor: Any) -> Any:
    """A tensor without memory, of the same dtype, shape and order, and with no gaps."""
    return torch.empty_like(tensor, device="meta", requires_grad=False)


def is_plain(value: Any) -> bool:
    """Whether it is a tensor that is no more than the numbers in its memory, and has some."""
    return (
        isinstance(value, torch.Tensor)
        and type(value.data) is torch.Tensor
        and value.is_cpu
        and value.layout is torch.strided
        and not (value.is_quantized or value.is_nested or value.is_conj() or value.is_neg())
        and value.numel() > 0
    )


def tensor_on(memory: Any, form: Any) -> Any:
    """On all of a NumPy array of bytes. It has a storage of its own, and is no view."""
    if memory.size == 0:
        return torch.empty_like(form, device="cpu")
    return torch.frombuffer(memory, dtype=form.dtype).as_strided(form.shape, form.stride()).data


def laid_like(tensor: Any, form: Any) -> Any:
    """A plain tensor with the values of `tensor`, and the dtype and order of `form`."""
    tensor = tensor.detach()
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    if tensor.stride() == form.stride() and tensor.dtype is form.dtype:
        return tensor.resolve_conj().resolve_neg()
    return torch.empty_like(form, device="cpu").copy_(tensor)


def run_of(tensor: Any, start: int, stop: int) -> Any:
    """Of the elements of a tensor without gaps, in the order of its memory."""
    return tensor.as_strided((stop - start,), (1,), tensor.storage_offset() + start)


def digest_of(tensor: Any) -> int:
    """Of its form and its bytes. It is the same in every process."""
    form = form_of(tensor)
    dense = laid_like(tensor, form)
    contents = _core.digest(dense.data_ptr(), dense.nbytes)
    return hash((contents, dense.itemsize, *form.shape, *form.stride()))


def overlapping(values: list[Any]) -> set[int]:
    """The ids of the tensors that have memory in common with another."""
    tensors = {id(each): each for each in values if is_plain(each)}
    spans = sorted((*_span_of(each), key) for key, each in tensors.items())
    found, reach = set(), 0
    for (start, end, key), following in itertools.zip_longest(spans, spans[1:]):
        if start < reach or (following and following[0] < end):
            found.add(key)
        reach = max(reach, end)
    return found


def _span_of(tensor: Any) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    start = torch.Tensor.data_ptr(tensor)
    return start, start + (last + 1) * tensor.itemsize


class Shared:
    """shoal's side of one tensor."""

    def __init__(self, memory: Any, form: Any) -> None:
        self.whole = tensor_on(memory, form)
        self._runs: dict[tuple[int, int] | None, Any] = {None: self.whole}

    def part(self, run: tuple[int, int] | None) -> Any:
        """The same object each time. None stands for the whole."""
        if run not in self._runs:
            assert run is not None
            self._runs[run] = run_of(self.whole, *run)
        return self._runs[run]
