"""Records an operator of shoal.ops for autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch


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
        return None, *context.operator._backward(context, *gradients)
