"""Carries a model's gradients from autograd through a GradSync, and back into `.grad`."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from shoal._errors import Error
from shoal._grad_sync import GradSync
from shoal._group import Group

# Gradient 0 of the GradSync has an element per parameter: 1 on ranks that have a gradient for it.
# It travels in the first layer's bucket, so telling used from unused costs no call of its own.
_USAGE = 0


class Gradients:
    """Parameter `i` is the `i`th trainable one, and gradient `i + 1` of `sync`."""

    def __init__(self, module: Any, group: Group, options: Mapping[str, Any]) -> None:
        named = dict(module.named_parameters())
        self._names = [name for name, each in named.items() if each.requires_grad]
        self._frozen = [each for each in named.values() if not each.requires_grad]
        self.params = [named[name] for name in self._names]
        self.sync = GradSync(
            [np.empty(len(self.params), np.float32), *self.params], group, **options
        )
        self._usage, *flat = self.sync.grads
        # Optimizers are fastest, and fused ones only right, if a gradient lies like its parameter.
        self._views = [
            each.as_strided(param.shape, torch.empty_like(param, device="meta").stride())
            for each, param in zip(flat, self.params, strict=True)
        ]
        self.is_paused = False
        """Inside `no_sync`."""
        self.on_all_sent: Callable[[], None] | None = None
        """Takes over at the end of backward. Without it, backward waits for the means."""
        self._forward_was_paused = False
        self._unsent: set[int] | None = None  # None between backward passes.
        self._unused: set[int] = set()
        # The hooks must not keep this alive: a model may outlive its wrapper, and get another.
        send = functools.partial(Gradients._on_gradient, weakref.proxy(self))
        hooks = [
            param.register_post_accumulate_grad_hook(functools.partial(send, index))
            for index, param in enumerate(self.params)
        ]
        self.remove_hooks = weakref.finalize(self, _remove, hooks)

    def has_thawed(self) -> bool:
        """Whether a parameter that was frozen is now trainable."""
        return any(each.requires_grad for each in self._frozen)

    def begin_forward(self, is_training: bool) -> None:
        if not is_training or torch._C._current_graph_task_id() != -1:  # A recomputation.
            return
        if self._unsent is not None:
            raise Error(
                "DataParallel: the last backward pass failed halfway, so the ranks are out of "
                "step. To go on, wrap the model anew on all ranks."
            )
        self._forward_was_paused = self.is_paused

    def _on_gradient(self, index: int, param: Any) -> None:
        if self.is_paused or self._forward_was_paused:
            return
        if self._unsent is None:
            self._unsent = set(range(len(self.params)))
            torch.autograd.Variable._execution_engine.queue_callback(self._end_backward)
        if index not in self._unsent:
            raise Error(
                f'DataParallel: parameter "{self._names[index]}" got two gradients in one backward '
                "pass. If it is checkpointed, pass use_reentrant=False."
            )
        self._unsent.remove(index)
        self._send(index, param)

    def _send(self, index: int, param: Any) -> None:
        gradient, view = param.grad, self._views[index]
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


def _remove(hooks: Iterable[Any]) -> None:
    for hook in hooks:
        hook.remove()
