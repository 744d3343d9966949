"""The derivatives of shoal.ops, for a loss that is the sum of all ranks' losses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from shoal import ops
from shoal._job.named_groups import get_group


def differentiate(operator: Any, tensors: Sequence[Any]) -> tuple[Any, ...]:
    """Calls `operator`, and records it for autograd."""
    if not all(isinstance(each, torch.Tensor) for each in tensors):
        raise TypeError("Broadcast: tensors that require grad cannot travel with NumPy arrays.")
    return tuple(_Collective.apply(operator, *tensors))


class _Collective(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, operator: Any, *tensors: Any) -> Any:
        context.operator, context.shape = operator, tensors[0].shape
        if getattr(operator, "op", None) in ("prod", "min", "max"):
            context.save_for_backward(*tensors)
        results = operator._forward(*tensors)
        pairs = zip(results, context.needs_input_grad[1:], strict=True)
        context.mark_non_differentiable(*(result for result, needed in pairs if not needed))
        return results

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        """Written in the operators themselves, so that it has derivatives too."""
        operator = context.operator
        group = operator.group
        if isinstance(operator, ops.Broadcast):
            is_root = torch.tensor(get_group(group).rank == operator.root_rank)
            pairs = zip(gradients, context.needs_input_grad[1:], strict=True)
            sums = [ops.AllReduce("sum", group)(each) if needed else None for each, needed in pairs]
            return None, *(each if each is None else each.where(is_root, 0) for each in sums)
        if isinstance(operator, ops.AllGather):
            return None, ops.ReduceScatter("sum", group)(gradients[0]).reshape(context.shape)
        is_whole = isinstance(operator, ops.AllReduce)
        total = (ops.AllReduce("sum", group) if is_whole else ops.AllGather(group))(gradients[0])
        if operator.op == "sum":
            return None, total
        if operator.op == "avg":
            return None, total / get_group(group).size
        return None, total * _slope(operator.op, group, *context.saved_tensors)


def _slope(op: str, group: str, x: Any) -> Any:
    """The derivative of the reduction by this rank's `x`."""
    if op == "prod":
        # The product of the others. Dividing the whole product would fail at zeros.
        every = ops.AllGather(group)(x.unsqueeze(0))
        rank = get_group(group).rank
        return torch.cat([every[:rank], every[rank + 1 :]]).prod(0).conj()
    # As in torch.amax, ranks that tie share the gradient.
    wins = x == ops.AllReduce(op, group)(x.detach())
    return wins.to(x.dtype) / ops.AllReduce("sum", group)(wins.int())
