"""The sum of sparse tensors, which DDP needs for sparse embeddings."""

from typing import Any

import torch

from shoal import _core
from shoal._comm.group import Group
from shoal._errors import MismatchError


def all_reduce(core: _core.Group, tensor: Any, op: str) -> None:
    """Every rank gathers all entries and adds them up in the same way."""
    if op not in ("sum", "avg"):
        raise ValueError(f"all_reduce: sparse tensors take SUM and AVG, not {op}.")
    own = tensor.coalesce()
    layout = (tuple(tensor.shape), own.sparse_dim())
    all_told = Group(core).all_gather_object((layout, own._nnz()))
    for rank, (theirs, _) in enumerate(all_told):
        if theirs != all_told[0][0]:
            raise MismatchError(
                f"all_reduce: rank {rank} passed a sparse tensor whose shape and sparse dimensions "
                f"are {theirs}, but those of rank 0 are {all_told[0][0]}."
            )

    def gathered(rows: Any) -> Any:
        parts = [rows.new_empty((entries, *rows.shape[1:])) for _, entries in all_told]
        counts = [part.numel() for part in parts]
        core.call("all_gather", [rows], parts, 0, "sum", [], counts, False)
        return torch.cat(parts)

    indices, values = gathered(own.indices().T).T, gathered(own.values())
    total = torch.sparse_coo_tensor(
        indices, values, tensor.shape, check_invariants=False
    ).coalesce()
    tensor.copy_(total / core.size if op == "avg" else total)
