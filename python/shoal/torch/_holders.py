"""Tells whether anybody else can reach a tensor's memory, from the counts of references to it.

What a count is without other holders differs between versions of Python and PyTorch, so it is
measured.
"""

from __future__ import annotations

from typing import Any

import torch

from shoal._core import count_owners, count_references

_COUNTERS = torch.Tensor._use_count, torch.Tensor.untyped_storage, torch._C._storage_Use_Count
_IN_A_LIST = count_references([object()])
_ALONE = count_owners([torch.empty(1, device="cpu")], *_COUNTERS)
_OWN_USE = torch.empty(1, device="cpu")._use_count()


def references(values: list[Any]) -> int:
    """How many references Python has to these, besides that of the list."""
    return count_references(values) - _IN_A_LIST * len(values)


def aliases(tensors: list[Any]) -> int:
    """How many other tensors, arrays and storages share their memory, plus their owners in C++."""
    return count_owners(tensors, *_COUNTERS) - _ALONE * len(tensors)


def holders(tensors: list[Any]) -> int:
    """Both of those."""
    count = count_references(tensors) + count_owners(tensors, *_COUNTERS)
    return count - (_IN_A_LIST + _ALONE) * len(tensors)


def shares_memory(tensor: Any) -> bool:
    """Whether another tensor, array or storage reaches its memory."""
    owners: int = torch.Tensor._use_count(tensor) - _OWN_USE
    return aliases([tensor]) > owners


def _measure_grad() -> int:
    param = torch.empty(1, device="cpu")
    param.grad = torch.empty_like(param)
    return holders([param.grad])


AS_GRAD = _measure_grad()
"""What it adds to a tensor's holders that it is some parameter's `.grad`."""
