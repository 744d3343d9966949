"""Batch normalisation over the batches of all ranks."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from shoal._comm.group import Group
from shoal.torch._groups import check_group, find_group, or_default

# By the process group, so that a model's layers do not each form one.
_groups: weakref.WeakKeyDictionary[Any, Group] = weakref.WeakKeyDictionary()


# No subclass of PyTorch's, which DistributedDataParallel refuses on the CPU.
class SyncBatchNorm(_BatchNorm):  # type: ignore[misc]
    """Normalises as one process would on all ranks' batches together, on the CPU.

    It takes the arguments of `torch.nn.SyncBatchNorm`, and has the same `state_dict`. In training,
    its forward and backward passes are collective. The ranks' batches may differ in size.
    """

    __module__ = "shoal.torch"

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, *args, **kwargs)
        check_group("SyncBatchNorm", process_group)
        self.process_group = process_group

    @classmethod
    def convert(cls, module: Any, group: Any = None) -> Any:
        """Turns each batch norm in `module` into one of this class, in place. Returns `module`."""
        check_group("SyncBatchNorm.convert", group)
        named = [each for each in module.named_modules() if isinstance(each[1], _BatchNorm)]
        plain = _BatchNorm.forward, torch.nn.SyncBatchNorm.forward, cls.forward
        for name, layer in named:
            if type(layer).forward not in plain or torch.nn.utils.parametrize.is_parametrized(
                layer
            ):
                raise ValueError(
                    f'SyncBatchNorm.convert: "{name}" is a {type(layer).__name__}, which does more '
                    "than a batch norm."
                )
        for _, layer in named:
            layer.__class__, layer.process_group = cls, group
        return module

    convert_sync_batchnorm = convert

    def _check_input_dim(self, x: Any) -> None:
        if x.dim() < 2 or x.shape[1] != self.num_features:
            raise ValueError(
                f"SyncBatchNorm: expected {self.num_features} channels along axis 1, but the input "
                f"has shape {tuple(x.shape)}."
            )

    def forward(self, input: Any) -> Any:
        if not self.training:
            return _BatchNorm.forward(self, input)
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._train_on)(input)
        return self._train_on(input)

    def _train_on(self, x: Any) -> Any:
        group = _find_once(self.process_group)
        if group.size == 1:
            return _BatchNorm.forward(self, x)
        self._check_input_dim(x)
        count, mean, variance = _statistics(x.detach(), group)
        if self.track_running_stats and self.running_mean is not None and count > 0:
            self.num_batches_tracked.add_(1)
            share = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
            unbiased = variance * (count / (count - 1))
            for running, new in (self.running_mean, mean), (self.running_var, unbiased):
                running.lerp_(new.to(running.dtype), share)
        weight, bias = (
            each if each is None else each.to(mean.dtype) for each in (self.weight, self.bias)
        )
        return _Normalise.apply(x, weight, bias, mean, variance, self.eps, count, group)


class _Adapted(SyncBatchNorm, torch.nn.SyncBatchNorm):  # type: ignore[misc]
    """The program may look for its layers by their old class."""


def has_synced_norms(module: Any) -> bool:
    """Whether its forward pass is collective."""
    return any(isinstance(each, SyncBatchNorm) and each.training for each in module.modules())


def adapt_batch_norms(module: Any) -> None:
    """PyTorch's own SyncBatchNorm refuses the CPU."""
    for layer in module.modules():
        if type(layer) is torch.nn.SyncBatchNorm:
            layer.__class__ = _Adapted


def _find_once(group: Any) -> Group:
    group = or_default(group)
    if isinstance(group, Group):
        return group
    if group not in _groups:
        _groups[group] = find_group(group)
    return _groups[group]


def _statistics(x: Any, group: Group) -> tuple[int, Any, Any]:
    """Each channel's count, mean and variance over all ranks."""
    channels, dtype = x.shape[1], torch.promote_types(x.dtype, torch.float32)
    own = torch.zeros(3, channels, dtype=torch.float64)
    if x.numel() > 0:
        own[0] = x.numel() // channels
        # The dtype of the running statistics decides that of the result.
        running = torch.zeros(2, channels, dtype=dtype)
        own[1], own[2] = torch.batch_norm_update_stats(x, *running, 0)
    counts, means, variances = group.all_gather(own[None]).unbind(1)
    count = int(counts[:, 0].sum())
    if count == 1:
        raise ValueError("SyncBatchNorm: training needs more than 1 value per channel.")
    shares = counts / max(count, 1)
    mean = (shares * means).sum(0)
    variance = (shares * (variances + (means - mean).square())).sum(0)
    return count, mean.to(dtype), variance.to(dtype)


def _scale(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, eps: float) -> Any:
    return torch.batch_norm(x, weight, bias, mean, variance, False, 0, eps, False)


class _Normalise(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Any, weight: Any, bias: Any, *statistics: Any) -> Any:
        mean, variance, context.eps, context.count, context.group = statistics
        context.save_for_backward(
            x, torch.ones_like(mean) if weight is None else weight, mean, variance
        )
        return _scale(x, weight, bias, mean, variance, context.eps)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        wanted = context.needs_input_grad[:3]
        derive = _derive_with_graph if torch.is_grad_enabled() else _derive
        pairs = zip(derive(context, gradient, wanted[0]), wanted, strict=True)
        return *(each if is_wanted else None for each, is_wanted in pairs), *[None] * 5


def _derive(context: Any, gradient: Any, wants_x: bool) -> Any:
    x, weight, mean, variance = context.saved_tensors
    # First as if the statistics were constants.
    if x.numel() > 0:
        found = torch.ops.aten.native_batch_norm_backward(
            gradient,
            x,
            weight,
            mean,
            variance,
            None,
            None,
            False,
            context.eps,
            [wants_x, True, True],
        )
    else:
        found = torch.zeros_like(x), torch.zeros_like(mean), torch.zeros_like(mean)
    if wants_x:
        sums = context.group.all_reduce(torch.stack(found[1:]))
        sums *= weight * (variance + context.eps).rsqrt() / -max(context.count, 1)
        found[0].add_(_scale(x, sums[0], sums[1], mean, variance, context.eps))
    return found


def _derive_with_graph(context: Any, gradient: Any, _wants_x: bool) -> Any:
    """The same in steps that autograd can follow, for a second derivative."""
    given, weight, mean, _ = context.saved_tensors
    x, gradient = given.to(mean.dtype), gradient.to(mean.dtype)
    axes = [0, *range(2, x.dim())]

    def average(values: Any) -> Any:
        return _Sum.apply(values.sum(axes, keepdim=True), context.group) / max(context.count, 1)

    centred = x - average(x)
    factor = (average(centred.square()) + context.eps).rsqrt()
    normal = centred * factor
    rest = gradient - average(gradient) - normal * average(gradient * normal)
    of_x = rest * factor * weight.view(factor.shape)
    return of_x.to(given.dtype), (gradient * normal).sum(axes), gradient.sum(axes)


class _Sum(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Any, group: Group) -> Any:
        context.group = group
        return group.all_reduce(x.detach().clone())

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return _Sum.apply(gradient, context.group), None
