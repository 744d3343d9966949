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

_RUNS_HOOKS = base.Optimizer.profile_hook_step(print).__code__
_IMMUTABLE = frozenset([bool, int, float, str, type(None)])


def _bare_step(kind: Any) -> Any:
    step = kind.step
    while getattr(step, "__code__", None) is _RUNS_HOOKS:
        step = step.__wrapped__
    return step


def _is_separable(kind: type) -> bool:
    return any(_bare_step(kind) is _bare_step(getattr(torch.optim, name)) for name in _SEPARABLE)


def _has_step_hooks(optimizer: Any) -> bool:
    return bool(
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or base._global_optimizer_pre_hooks
        or base._global_optimizer_post_hooks
    )


def _params_of(optimizer: Any) -> list[Any]:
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
    twin = optimizer._plain_twin()
    bare_step = _bare_step(type(twin))  # Hooks that are added meanwhile come too late for it.

    def step(params: Sequence[Any]) -> None:
        groups = [{**each, "params": []} for each in settings]
        for param in params:
            groups[group_of[id(param)]]["params"].append(param)
        twin.param_groups = [each for each in groups if each["params"]]
        bare_step(twin)

    return step


class _Deferring:
    """Goes in front of an optimizer's own class."""

    _plain_class: Any
    _shoal_overlap: Overlap | None = None

    def _catch_up(self) -> None:
        if self._shoal_overlap is not None and self._shoal_overlap.behind:
            self._shoal_overlap.flush()

    def _plain_twin(self) -> Any:
        """An optimizer of the plain class, with the same state."""
        twin = object.__new__(self._plain_class)
        vars(twin).update(vars(self))
        vars(twin).pop("_shoal_overlap", None)
        return twin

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
        return self._plain_twin().__reduce_ex__(1)  # Later protocols insist on this class.

    def step(self, closure: Any = None) -> Any:
        self._opt_called = True  # Schedulers warn if they step before this is set.
        overlap = self._shoal_overlap
        if overlap is not None and overlap.behind:
            if closure is None and not _has_step_hooks(self) and not _state_is_held(self):
                return overlap.step(_step_of_this_moment(self), _params_of(self))
            overlap.flush()
        return self._plain_class.step(self, *([] if closure is None else [closure]))

    # Neither the optimizer nor a scheduler need wrap it.
    vars(step).update(hooked=True, _wrapped_by_lr_sched=True)

    def zero_grad(self, *args: Any, **kwargs: Any) -> None:
        overlap, plain = self._shoal_overlap, self._plain_class.zero_grad
        if overlap is None or not overlap.behind or plain is not base.Optimizer.zero_grad:
            plain(self, *args, **kwargs)
        else:
            overlap.zero_grad(_params_of(self), *args, **kwargs)


@functools.cache
def _deferring(kind: type) -> type:
    members = {"_plain_class": kind, "__module__": kind.__module__, "__doc__": kind.__doc__}
    return type(kind.__name__, (_Deferring, kind), members)


def _drop_schedulers_wrapper(optimizer: Any) -> None:
    """It would get past the new class. Any other `step` of the instance stays, and does."""
    step = vars(optimizer).get("step")
    is_schedulers = getattr(step, "_wrapped_by_lr_sched", False)
    if is_schedulers and getattr(step, "__wrapped__", None) is type(optimizer).step:
        del optimizer.step


def defer_steps(optimizer: Any, overlap: Overlap) -> None:
    """Changes `optimizer` itself, so that schedulers made before or after keep working.

    A step that is not put off does the waiting with its first look at each parameter.
    """
    kind: type = type(optimizer)
    if not isinstance(optimizer, _Deferring):
        if not _is_separable(kind):
            warnings.warn(
                f"shoal: {kind.__name__} is not known to update each parameter by "
                "itself, so its steps wait for all gradients.",
                stacklevel=3,
            )
            return
        _drop_schedulers_wrapper(optimizer)
        optimizer.__class__ = _deferring(kind)
    optimizer._catch_up()
    optimizer._shoal_overlap = overlap
