"""Carries a model's gradients from autograd through a GradSync, and back into `.grad`."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from shoal._errors import Error
from shoal._grad_sync import GradStats, GradSync
from shoal._group import Group

# Gradient 0 of the GradSync has an element per parameter: 1 on ranks that have a gradient for it.
# It travels in the first layer's bucket, so telling used from unused costs no call of its own.
_USAGE = 0

# By the parameter's id. Two that sent the same gradient would overwrite each other's.
_owners: weakref.WeakValueDictionary[int, Gradients] = weakref.WeakValueDictionary()


class Gradients:
    """Parameter `i` is the `i`th trainable one, and gradient `i + 1` of `sync`."""

    def __init__(self, module: Any, group: Group, options: Mapping[str, Any]) -> None:
        named = dict(module.named_parameters())
        self._names = [name for name, each in named.items() if each.requires_grad]
        self._positions = [at for at, each in enumerate(named.values()) if each.requires_grad]
        self._frozen = [each for each in named.values() if not each.requires_grad]
        self.params = [named[name] for name in self._names]
        for earlier in {_owners.get(id(each)) for each in self.params}:
            if earlier is not None:
                earlier._retire()
        _owners.update(dict.fromkeys(map(id, self.params), self))
        self.sync = GradSync(
            [np.empty(len(self.params), np.float32), *self.params], group, **options
        )
        self._usage, *flat = self.sync.grads
        self._views = [_laid_like(*pair) for pair in zip(flat, self.params, strict=True)]
        self._strides = [each.stride() for each in self.params]
        self.is_paused = False
        """Inside `no_sync`."""
        self.on_all_sent: Callable[[], None] | None = None
        """Takes over at the end of backward. Without it, backward waits for the means."""
        self.on_retire: Callable[[], None] | None = None
        self._is_retired = False
        self._forward_was_paused = False
        self._owes_backward = False  # For a forward pass outside `no_sync`.
        self._unsent: set[int] | None = None  # None between backward passes.
        self._unused: set[int] = set()
        # The hooks must not keep this alive: a model may outlive its wrapper, and get another.
        send = functools.partial(Gradients._on_gradient, weakref.proxy(self))
        self._handles = [
            param.register_post_accumulate_grad_hook(functools.partial(send, index))
            for index, param in enumerate(self.params)
        ]
        self._remove_hooks = weakref.finalize(self, _remove, self._handles)
        self._hooks = [
            (param._post_accumulate_grad_hooks, hook.id)
            for param, hook in zip(self.params, self._handles, strict=True)
        ]

    def remove_with_own(self, hooks: Iterable[Any]) -> None:
        self._handles += hooks

    def stats(self) -> GradStats:
        """With the parameters' positions in the module for the gradients' numbers."""
        stats = self.sync.stats()
        buckets = [
            [self._positions[index - 1] for index in bucket if index != _USAGE]
            for bucket in stats.buckets
        ]
        return dataclasses.replace(stats, buckets=buckets)

    def _retire(self) -> None:
        if self.on_retire is not None:
            self.on_retire()
        self._remove_hooks()
        self._is_retired = True

    def has_thawed(self) -> bool:
        """Whether a parameter that was frozen is now trainable."""
        return any(each.requires_grad for each in self._frozen)

    def begin_forward(self, is_training: bool) -> None:
        if not is_training or torch._C._current_graph_task_id() != -1:  # A recomputation.
            return
        if self._is_retired:
            raise Error(
                "DataParallel: a later DataParallel has taken over some of these parameters. "
                "Models that share a parameter must be wrapped together, as one module."
            )
        if self._unsent is not None:
            raise Error(
                "DataParallel: the last backward pass failed halfway, so the ranks are out of "
                "step. To go on, wrap the model anew on all ranks."
            )
        self._owes_backward |= not self.is_paused
        self._forward_was_paused = not self._owes_backward
        # The user's hooks must run before the gradient leaves.
        for hooks, own in self._hooks:
            if len(hooks) > 1:
                hooks[own] = hooks.pop(own)

    def _on_gradient(self, index: int, param: Any) -> None:
        if self.is_paused or self._forward_was_paused:
            return
        if self._unsent is None:
            self._unsent = set(range(len(self.params)))
            _after_outermost_backward(self._end_backward)
        if index not in self._unsent:
            raise Error(
                f'DataParallel: parameter "{self._names[index]}" got two gradients in one backward '
                "pass. If it is checkpointed, pass use_reentrant=False."
            )
        self._unsent.remove(index)
        self._send(index, param)

    def _send(self, index: int, param: Any) -> None:
        gradient, view = param.grad, self._views[index]
        if param.stride() != self._strides[index]:  # Its memory format was changed.
            self._strides[index] = param.stride()
            view = self._views[index] = _laid_like(view, param)
            gradient = None if gradient is None else gradient.clone()
        if gradient is None:
            view.zero_()
            self._unused.add(index)
        elif gradient is not view:
            gradient = gradient.detach() if gradient.requires_grad else gradient
            if gradient.is_sparse:
                view.zero_().add_(gradient)
            else:
                view.copy_(gradient)
            param.grad = view  # Frees the other at once, so the next layer's reuses warm memory.
        self.sync.ready(index + 1)

    def _end_backward(self) -> None:
        self._unused.clear()
        for index in self._unsent or ():
            self._send(index, self.params[index])
        self._usage.fill(1)
        if self._unused:
            self._usage[list(self._unused)] = 0
        self.sync.ready(_USAGE)
        self._unsent = None
        self._owes_backward = False
        if self.on_all_sent is not None:
            self.on_all_sent()
        else:
            self.sync.wait()
            self.adopt(self._unused)

    def wait(self, indices: Iterable[int]) -> None:
        for index in indices:
            self.sync.wait(index + 1)
            if index in self._unused:
                self.sync.wait(_USAGE)

    def adopt(self, indices: Iterable[int]) -> None:
        """Of these parameters, gives their means to those that only other ranks used."""
        for index in indices:
            if index in self._unused and self._usage[index] > 0:
                self.params[index].grad = self._views[index]


def _laid_like(memory: Any, param: Any) -> Any:
    """Optimizers are fastest, and fused ones only right, if a gradient lies like its parameter."""
    return memory.as_strided(param.shape, torch.empty_like(param, device="meta").stride())


def _after_outermost_backward(callback: Callable[[], None]) -> None:
    """A reentrant checkpoint runs a backward pass of its own, inside a node of the outer one."""
    hooks: list[Any] = []

    def in_outer_pass(_gradients: Any) -> None:
        _remove(hooks)
        _after_outermost_backward(callback)

    def after_this_pass() -> None:
        outer = torch._C._current_autograd_node()
        following = {node for node, _ in outer.next_functions if node} if outer else ()
        hooks.extend(node.register_prehook(in_outer_pass) for node in following)
        if not hooks:
            callback()

    torch.autograd.Variable._execution_engine.queue_callback(after_this_pass)


def _remove(hooks: Iterable[Any]) -> None:
    for hook in hooks:
        hook.remove()
