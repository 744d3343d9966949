"""The sum of sparse tensors, which DDP needs for sparse embeddings.

Every rank gathers the entries of all, and adds them up in the same way.
"""

import math
from typing import Any

import torch

from shoal._errors import MismatchError

_ALIGNMENT = 16  # The size of the widest dtype.


def pack(tensor: Any, op: str) -> list[Any]:
    """This rank's values, some padding, its indices, their description and the length of that."""
    if op not in ("sum", "avg"):
        raise ValueError(f"all_reduce: sparse tensors take SUM and AVG, not {op}.")
    own = tensor.detach().coalesce()
    values, indices = own.values(), own.indices()
    description = [own._nnz(), own.sparse_dim(), *own.shape]
    padding = -(values.nbytes + indices.nbytes + 8 * (len(description) + 1)) % _ALIGNMENT
    return [
        values,
        torch.zeros(padding, dtype=torch.uint8, device="cpu"),
        indices,
        torch.tensor([*description, len(description)], device="cpu"),
    ]


def store_sum(tensor: Any, op: str, data: Any, lengths: list[int]) -> None:
    """`data` has what each rank has packed, in `lengths` bytes."""
    parts = [_unpack(each, tensor.dtype) for each in torch.from_numpy(data).split(lengths)]
    layouts, indices, values = zip(*parts, strict=True)
    for rank, layout in enumerate(layouts):
        if layout != layouts[0]:
            raise MismatchError(
                f"all_reduce: rank {rank} passed a sparse tensor whose shape and sparse dimensions "
                f"are {layout}, but those of rank 0 are {layouts[0]}."
            )
    total = torch.sparse_coo_tensor(
        torch.cat(indices, 1), torch.cat(values), tensor.shape, device="cpu", check_invariants=False
    ).coalesce()
    tensor.copy_(total / len(lengths) if op == "avg" else total)


def _unpack(data: Any, dtype: Any) -> tuple[tuple[tuple[int, ...], int], Any, Any]:
    words = data.view(torch.int64)
    end = len(words) - 1 - int(words[-1])
    entries, sparse_dims, *shape = words[end:-1].tolist()
    indices = words[end - sparse_dims * entries : end].view(sparse_dims, entries)
    values_shape = (entries, *shape[sparse_dims:])
    values = data.view(dtype)[: math.prod(values_shape)].view(values_shape)
    return (tuple(shape), sparse_dims), indices, values
