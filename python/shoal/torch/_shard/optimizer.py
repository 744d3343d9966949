"""Makes an optimizer take its steps together with the other ranks of the node."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from shoal._errors import Error
from shoal.torch import _optimizers
from shoal.torch._census import Census
from shoal.torch._shard import unknown
from shoal.torch._shard.pieces import Cut
from shoal.torch._shard.step import Stepper
from shoal.torch._shard.weights import Weights, shareable


def _cut_for(kind: type) -> Cut:
    if _optimizers.steps_like(kind, _optimizers.BY_ELEMENT):
        return Cut.ELEMENTS
    return Cut.TENSORS if _optimizers.steps_like(kind, _optimizers.BY_TENSOR) else Cut.NONE


class _Sharded:
    """Goes in front of an optimizer's own class."""

    _plain_class: Any
    _shoal_stepper: Stepper

    def __reduce_ex__(self, _protocol: Any) -> Any:
        self._shoal_stepper.weights.check_whole()
        return _optimizers.plain_twin(self).__reduce_ex__(
            1
        )  # Later protocols insist on this class.

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._shoal_stepper.weights.check_whole()
        self._shoal_stepper.state.lend(list(vars(self)["state"].values()))
        return self._plain_class.state_dict(self, *args, **kwargs)

    @torch.optim.Optimizer.profile_hook_step  # type: ignore[untyped-decorator]
    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def step(self, closure: Any = None) -> Any:
        self._opt_called = True  # Schedulers warn if they step before this is set.
        weights, cut = self._shoal_stepper.weights, self._shoal_stepper.cut
        weights.check_whole()
        loss = None
        if cut is Cut.NONE:
            if need := unknown.need_for_all_ranks(self, self._plain_class):
                return _step_on_own_copy(self, need, closure)
            _check_unknown(self, self._plain_class, weights.ids, closure)
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.inference_mode(False), torch.no_grad():
            self._shoal_stepper.step(self)
        return loss

    # Neither the optimizer nor a scheduler need wrap it.
    vars(step).update(hooked=True, _wrapped_by_lr_sched=True)


def _step_on_own_copy(optimizer: Any, need: str, closure: Any) -> Any:
    kind = optimizer._plain_class
    warnings.warn(
        f"shard: {kind.__name__} {need}, so every rank takes its whole step, on a copy of its own.",
        stacklevel=1,
    )
    return _optimizers.bare_step(kind)(optimizer, *([] if closure is None else [closure]))


def _check_unknown(optimizer: Any, kind: type, shared: frozenset[int], closure: Any) -> None:
    start = f"shard: {kind.__name__} takes its whole step on one rank of each node"
    if closure is not None:
        raise Error(f"{start}, so it cannot be given a closure. Call that before step().")
    if any(
        each.requires_grad and id(each) not in shared for each in _optimizers.params_of(optimizer)
    ):
        raise ValueError(
            f"{start}, but has a parameter that each rank keeps to itself. Give that one to "
            "another optimizer."
        )


def check_shardable(optimizer: Any, census: Census) -> None:
    if isinstance(optimizer, _Sharded):
        raise ValueError("shard: this optimizer is sharded already.")
    kind: type = type(optimizer)
    name = kind.__name__
    if isinstance(optimizer, torch.optim.LBFGS):
        raise ValueError(f"shard: {name} runs the model in the middle of its step.")
    if isinstance(optimizer, torch.optim.SparseAdam):
        raise ValueError(f"shard: {name} needs sparse gradients, but the means are dense.")
    if any(isinstance(each, torch.optim.Optimizer) for each in vars(optimizer).values()):
        raise ValueError(
            f"shard: {name} wraps another optimizer. Shard that one, before wrapping it."
        )
    if any(group.get("differentiable") for group in optimizer.param_groups):
        raise ValueError("shard: an optimizer with differentiable=True cannot be sharded.")
    if hasattr(optimizer, "_plain_class") or _optimizers.has_own_step(optimizer):
        raise ValueError(f"shard: the step of this {name} has been replaced. Shard it before that.")
    if {*map(id, _optimizers.params_of(optimizer))}.isdisjoint(map(id, census.params.values())):
        raise ValueError("shard: the optimizer has none of this model's parameters.")
    if _cut_for(kind) is Cut.NONE and not unknown.need_for_all_ranks(optimizer, kind):
        _check_unknown(optimizer, kind, frozenset(map(id, shareable(census))), None)


def shard_steps(optimizer: Any, weights: Weights) -> None:
    """Collective. Changes `optimizer` itself, so that its schedulers keep working."""
    stepper = Stepper(weights, _cut_for(type(optimizer)))
    with torch.inference_mode(False), torch.no_grad():
        stepper.move_in(optimizer)
    _optimizers.put_in_front(optimizer, _Sharded)
    optimizer._shoal_stepper = stepper
