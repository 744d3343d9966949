"""Makes an optimizer step layer by layer, and later than it is told to."""

from __future__ import annotations

import copy
import functools
import inspect
import types
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim import optimizer as base

from shoal.torch._overlap import Overlap

# These update each parameter from its own gradient and state alone. Others may look at all at once,
# or count their calls, and would silently give other weights.
_SEPARABLE = [
    "ASGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SGD",
]


def _is_separable(optimizer: Any) -> bool:
    own = inspect.unwrap(type(optimizer).step)
    return any(own is inspect.unwrap(getattr(torch.optim, name).step) for name in _SEPARABLE)


def _has_step_hooks(optimizer: Any) -> bool:
    return bool(
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or base._global_optimizer_pre_hooks
        or base._global_optimizer_post_hooks
    )


def _params_of(optimizer: Any) -> list[Any]:
    return [param for group in optimizer.param_groups for param in group["params"]]


def _step_later(optimizer: Any, overlap: Overlap) -> None:
    # A scheduler may change these before the step runs, a tensor even in place.
    settings = [
        copy.deepcopy({key: value for key, value in group.items() if key[:5] != "param"})
        for group in optimizer.param_groups
    ]
    group_of = {
        id(param): number
        for number, group in enumerate(optimizer.param_groups)
        for param in group["params"]
    }

    def step(params: Sequence[Any]) -> None:
        groups = [{**each, "params": []} for each in settings]
        for param in params:
            groups[group_of[id(param)]]["params"].append(param)
        real, optimizer.param_groups = optimizer.param_groups, [g for g in groups if g["params"]]
        try:
            type(optimizer).step(optimizer)
        finally:
            optimizer.param_groups = real

    overlap.defer(step, _params_of(optimizer))


def defer_steps(optimizer: Any, overlap: Overlap) -> None:
    """Changes `optimizer` itself, so that schedulers made before or after keep working."""
    if not _is_separable(optimizer):
        warnings.warn(
            f"shoal: {type(optimizer).__name__} is not known to update each parameter by itself, "
            "so its steps wait for all gradients.",
            stacklevel=3,
        )
        return  # Its first look at each parameter does the waiting.
    step_now = optimizer.step

    @functools.wraps(getattr(step_now, "__func__", step_now))
    def step(self: Any, *args: Any, **kwargs: Any) -> Any:
        has_closure = any(each is not None for each in (*args, *kwargs.values()))
        if has_closure or _has_step_hooks(self):
            overlap.flush()
            return step_now(*args, **kwargs)
        self._opt_called = True  # Schedulers warn if they step before this is set.
        return _step_later(self, overlap)

    def zero_grad(self: Any, set_to_none: bool = True) -> None:
        overlap.zero_grad(_params_of(self), set_to_none)

    optimizer.step = types.MethodType(step, optimizer)
    optimizer.zero_grad = types.MethodType(zero_grad, optimizer)
    optimizer.register_state_dict_pre_hook(lambda _: overlap.flush())
    optimizer.register_load_state_dict_pre_hook(lambda *_: overlap.flush())
