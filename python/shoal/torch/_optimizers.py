"""Makes an optimizer step layer by layer, and later than it is told to."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim import optimizer as base

from shoal.torch._holders import holders, references
from shoal.torch._overlap import Action, Overlap

# These update each element, or each parameter, from its own gradient and state alone. Others may
# look at all at once, or count their calls, and would silently give other weights.
BY_ELEMENT = [
    "ASGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SGD",
]
BY_TENSOR = ["Adafactor", "Muon"]

_RUNS_HOOKS = base.Optimizer.profile_hook_step(print).__code__
_IMMUTABLE = frozenset([bool, int, float, str, type(None)])


def bare_step(kind: Any) -> Any:
    step = kind.step
    while getattr(step, "__code__", None) is _RUNS_HOOKS:
        step = step.__wrapped__
    return step


def steps_like(kind: type, names: list[str]) -> bool:
    """Whether it takes its steps as one of these classes of `torch.optim` does."""
    return any(
        bare_step(kind) is bare_step(known)
        and getattr(kind, "_init_group", None) is known._init_group
        for known in (getattr(torch.optim, name) for name in names)
    )


def plain_twin(optimizer: Any) -> Any:
    """An optimizer of the class that it had before `put_in_front`, with the same state."""
    twin = object.__new__(optimizer._plain_class)
    vars(twin).update(each for each in vars(optimizer).items() if not each[0].startswith("_shoal"))
    return twin


def _has_step_hooks(optimizer: Any) -> bool:
    return bool(
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or base._global_optimizer_pre_hooks
        or base._global_optimizer_post_hooks
    )


def params_of(optimizer: Any) -> list[Any]:
    return [param for group in optimizer.param_groups for param in group["params"]]


def _state_is_held(optimizer: Any) -> bool:
    """Whether somebody could read or change a part of it without asking the optimizer."""
    tables = [vars(optimizer)["state"], *vars(optimizer)["state"].values()]
    tensors = [each for own in tables[1:] for each in own.values() if torch.is_tensor(each)]
    if not all(type(each) is torch.Tensor and not each.is_sparse for each in tensors):
        return True
    # Each has one holder: the table that it is in.
    return references(tables) + holders(tensors) > len(tables) + len(tensors)


def _copy_of(setting: Any) -> Any:
    if type(setting) in _IMMUTABLE:
        return setting
    return tuple(map(_copy_of, setting)) if type(setting) is tuple else copy.deepcopy(setting)


def _step_of_this_moment(optimizer: Any) -> Action:
    # A scheduler may change these before the step runs, a tensor even in place.
    settings = [
        {key: _copy_of(value) for key, value in group.items() if key[:5] != "param"}
        for group in optimizer.param_groups
    ]
    group_of = {
        id(param): number
        for number, group in enumerate(optimizer.param_groups)
        for param in group["params"]
    }
    twin = plain_twin(optimizer)
    plain_step = bare_step(type(twin))  # Hooks that are added meanwhile come too late for it.

    def step(params: Sequence[Any]) -> None:
        groups = [{**each, "params": []} for each in settings]
        for param in params:
            groups[group_of[id(param)]]["params"].append(param)
        twin.param_groups = [each for each in groups if each["params"]]
        plain_step(twin)

    return step


class _Deferring:
    """Goes in front of an optimizer's own class."""

    _plain_class: Any
    _shoal_overlap: Overlap | None = None

    def _catch_up(self) -> None:
        if self._shoal_overlap is not None and self._shoal_overlap.behind:
            self._shoal_overlap.flush()

    @property
    def state(self) -> Any:
        self._catch_up()
        return vars(self)["state"]

    @state.setter
    def state(self, state: Any) -> None:
        self._catch_up()
        vars(self)["state"] = state

    def __setstate__(self, state: Any) -> None:
        self._catch_up()
        self._plain_class.__setstate__(self, state)

    def __reduce_ex__(self, _protocol: Any) -> Any:
        self._catch_up()
        return plain_twin(self).__reduce_ex__(1)  # Later protocols insist on this class.

    def step(self, closure: Any = None) -> Any:
        self._opt_called = True  # Schedulers warn if they step before this is set.
        overlap = self._shoal_overlap
        if overlap is not None and overlap.behind:
            if closure is None and not _has_step_hooks(self) and not _state_is_held(self):
                return overlap.step(_step_of_this_moment(self), params_of(self))
            overlap.flush()
        return self._plain_class.step(self, *([] if closure is None else [closure]))

    # Neither the optimizer nor a scheduler need wrap it.
    vars(step).update(hooked=True, _wrapped_by_lr_sched=True)

    def zero_grad(self, *args: Any, **kwargs: Any) -> None:
        overlap, plain = self._shoal_overlap, self._plain_class.zero_grad
        if overlap is None or not overlap.behind or plain is not base.Optimizer.zero_grad:
            plain(self, *args, **kwargs)
        else:
            overlap.zero_grad(params_of(self), *args, **kwargs)


@functools.cache
def _combined(front: type, kind: type) -> type:
    members = {"_plain_class": kind, "__module__": kind.__module__, "__doc__": kind.__doc__}
    return type(kind.__name__, (front, kind), members)


def has_own_step(optimizer: Any) -> bool:
    """Whether the instance has one, other than a scheduler's wrapper."""
    step = vars(optimizer).get("step")
    is_schedulers = getattr(step, "_wrapped_by_lr_sched", False)
    return step is not None and not (
        is_schedulers and getattr(step, "__wrapped__", None) is type(optimizer).step
    )


def put_in_front(optimizer: Any, front: type) -> None:
    if not has_own_step(optimizer):
        vars(optimizer).pop("step", None)  # It would get past the new class.
    kind: type = type(optimizer)
    optimizer.__class__ = _combined(front, kind)


def defer_steps(optimizer: Any, overlap: Overlap) -> None:
    """Changes `optimizer` itself, so that schedulers made before or after keep working.

    A step that is not put off does the waiting with its first look at each parameter.
    """
    kind: type = type(optimizer)
    if not isinstance(optimizer, _Deferring):
        if not steps_like(kind, BY_ELEMENT + BY_TENSOR):
            warnings.warn(
                f"shoal: {kind.__name__} is not known to update each parameter by "
                "itself, so its steps wait for all gradients.",
                stacklevel=3,
            )
            return
        put_in_front(optimizer, _Deferring)
    optimizer._catch_up()
    optimizer._shoal_overlap = overlap
