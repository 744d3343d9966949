"""The reductions of `torch.distributed`, in terms of those that the core has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

Tensors = Sequence[Any]

_KIND = dist.ReduceOp.RedOpType
_PREMUL_SUM = hash(_KIND.PREMUL_SUM)
# A ReduceOp hashes like its kind, and that is by far the quickest way to learn which it is.
_OPS = {
    hash(_KIND.SUM): "sum",
    _PREMUL_SUM: "sum",
    hash(_KIND.AVG): "avg",
    hash(_KIND.PRODUCT): "prod",
    hash(_KIND.MIN): "min",
    hash(_KIND.MAX): "max",
    hash(_KIND.BAND): "band",
    hash(_KIND.BOR): "bor",
    hash(_KIND.BXOR): "bxor",
}
FOR_ANY_DTYPE = {kind: op for kind, op in _OPS.items() if kind != _PREMUL_SUM and op != "avg"}
"""By the hash of a ReduceOp, those that need no step before or after the core's."""
_LOCALLY = {
    "sum": torch.add,
    "avg": torch.add,
    "prod": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}
_INTEGERS = {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}


def parse(op: Any) -> tuple[str, Any]:
    """The core's name for a ReduceOp, and the factor of PREMUL_SUM."""
    kind = hash(op)
    return _OPS[kind], op.factor if kind == _PREMUL_SUM else None


def scaled(tensors: Tensors, factor: Any, *, in_place: bool) -> Tensors:
    if factor is None:
        return tensors
    with torch.no_grad():
        return [
            each.mul_(factor) if in_place else (each * factor).to(each.dtype) for each in tensors
        ]


def fold_into_first(tensors: Tensors, op: str) -> None:
    for each in tensors[1:]:
        with torch.no_grad():
            tensors[0].copy_(_LOCALLY[op](tensors[0], each))


def is_integer_mean(tensor: Any, op: str) -> bool:
    return op == "avg" and tensor.dtype in _INTEGERS


def mean_terms(tensor: Any, ranks: int) -> Any:
    """Each element's quotient and remainder, whose sums over `ranks` cannot overflow."""
    wide = tensor.reshape(-1).long()
    return torch.stack([wide.div(ranks, rounding_mode="trunc"), wide.fmod(ranks)], dim=1)


def store_mean(tensor: Any, summed_terms: Any, ranks: int) -> None:
    """Rounds towards zero, as NCCL does."""
    quotients, remainders = summed_terms.unbind(1)
    floor = quotients + remainders.div(ranks, rounding_mode="floor")
    tensor.copy_((floor + ((floor < 0) & (remainders % ranks != 0))).view(tensor.shape))
