"""Puts off what follows backward until each layer is next used."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from shoal._base import exit as _exit
from shoal._errors import Error
from shoal.torch import _watching
from shoal.torch._gradients import Cause, Gradients
from shoal.torch._signals import uninterrupted
from shoal.torch._slots import Slots

Action = Callable[[Sequence[Any]], None]

# Each layer costs a call of the optimizer, so small neighbours count as one.
_MOST_LAYERS = 16
_SMALLEST_LAYER = 64 << 10

# Those with a layer that is behind. Other ranks may need this one's part in their steps.
_lagging: dict[Overlap, None] = {}
# The failures that nobody has been told of, by a token of their Overlap.
_untold: dict[object, str] = {}


def catch_up_all() -> None:
    for overlap in list(_lagging):
        overlap.finish()


def _at_exit() -> None:
    catch_up_all()
    while _untold and not _exit.is_dying():
        _exit.fail()
        _, message = _untold.popitem()
        print(f"shoal: a step that overlap had put off failed: {message}", file=sys.stderr)


_exit.on_exit(_exit.Stage.DEFERRED_STEPS, _at_exit)
os.register_at_fork(before=catch_up_all)


@dataclasses.dataclass(eq=False)
class _Layer:
    indices: list[int]
    params: list[Any]
    actions: list[tuple[Action, list[Any]]] = dataclasses.field(default_factory=list)
    is_half_done: bool = False
    private_addresses: list[int] = dataclasses.field(default_factory=list)

    def has_private_memory(self) -> bool:
        """Memory from NumPy, a file or another process has holders that PyTorch does not count."""
        addresses = list(map(torch.Tensor.data_ptr, self.params))
        if addresses != self.private_addresses:  # A past `numpy()` also ends resizing.
            storages = (each.untyped_storage() for each in self.params)
            if not all(each.resizable() and not each.is_shared() for each in storages):
                return False
            self.private_addresses = addresses
        return True


def _layers_of(params: Sequence[Any]) -> list[_Layer]:
    enough = max(sum(each.nbytes for each in params) / _MOST_LAYERS, _SMALLEST_LAYER)
    layers: list[_Layer] = []
    filled = enough
    for index, param in enumerate(params):
        # A bias stays with its weight.
        if not layers or (filled >= enough and (param.dim() > 1 or filled >= 2 * enough)):
            layers.append(_Layer([], []))
            filled = 0
        layers[-1].indices.append(index)
        layers[-1].params.append(param)
        filled += param.nbytes
    return layers


def _in_plain_modes(action: Callable[..., None], *args: Any) -> None:
    """Calls it with autograd on, and without the modes of the use that has made it due."""
    if torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state() is not None:
        with _disable_current_modes(), _not_tracing():
            return _in_plain_modes(action, *args)
    if torch.is_autocast_enabled("cpu"):
        with torch.autocast("cpu", enabled=False):
            return _in_plain_modes(action, *args)
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableFuncTorch(),
        torch._C._InferenceMode(False),
    ):
        return action(*args)


def _not_tracing() -> contextlib.ExitStack:
    stack = contextlib.ExitStack()
    stack.callback(torch._C._set_tracing_state, torch._C._get_tracing_state())
    torch._C._set_tracing_state(None)
    return stack


class Overlap:
    def __init__(self, gradients: Gradients) -> None:
        self.is_off = False
        self._lock = threading.RLock()
        self._token = object()
        self.behind: dict[_Layer, None] = {}
        self.attach(gradients)

    def attach(self, gradients: Gradients) -> None:
        self._gradients = gradients
        assert isinstance(gradients.carrier, Slots)
        self._slots = gradients.carrier
        self._layers = _layers_of(gradients.params)
        self._layer_of = {id(each): layer for layer in self._layers for each in layer.params}
        self._unseen: list[_Layer] | None = None
        """Those with a parameter that forward used in C++ alone, or not at all. They never lag."""
        for layer in self._layers:
            layer.has_private_memory()
        # Weakly, since a cycle would keep a finished model until the next full collection.
        reference = weakref.ref(self)

        def flush(_gradient: Any = None) -> None:
            if (overlap := reference()) is not None and overlap.behind:
                overlap.flush()

        def fall_behind() -> None:
            if (overlap := reference()) is not None:
                overlap._fall_behind()

        gradients.on_all_sent = None if self.is_off else fall_behind
        gradients.on_retire = flush
        # Autograd adds to `.grad` without a word to `__torch_function__`.
        trainable = [each for each in gradients.params if each.requires_grad]
        gradients.remove_with_own([each.register_hook(flush) for each in trainable])
        for param in trainable:
            param._backward_hooks = (
                param._backward_hooks
            )  # Autograd forgets them in `swap_tensors`.

    def turn_off(self) -> None:
        """TorchDynamo would trace the watchers."""
        self.flush()
        self.is_off = True
        self._gradients.on_all_sent = None
        warnings.warn("shoal: overlap has no effect on a compiled model.", stacklevel=2)

    def _fall_behind(self) -> None:
        self._slots.meet(Cause.BACKWARD, early=True)
        self.behind = dict.fromkeys(self._layers)
        _lagging[self] = None
        for layer in self._layers:
            plain = list(filter(_watching.can_watch, layer.params))
            _watching.watch(plain, functools.partial(self._catch_up, layer))
        for layer in self._layers:
            is_unseen = self._unseen is None or layer in self._unseen
            if is_unseen or not all(map(_watching.is_watched, layer.params)):
                self._catch_up(layer)

    def _catch_up(self, layer: _Layer) -> None:
        with self._lock:
            try:
                if layer in self.behind:
                    uninterrupted(self._update, layer)
            except Exception:
                _lagging.pop(self, None)
                _untold.pop(self._token, None)
                raise

    def _update(self, layer: _Layer) -> None:
        if layer not in self.behind:  # A signal handler has been quicker.
            return
        if layer.is_half_done:
            raise Error(
                "DataParallel: a step that overlap had put off failed halfway, so some weights "
                "are neither those before it nor those after it."
            )
        # First, so that a failure leaves the layer behind, and the next use raises too.
        self._slots.wait(layer.indices)
        _watching.remove_stand_ins(layer.params)
        if len(self.behind) == 1:
            self._slots.sync.wait()
        layer.is_half_done = True
        _in_plain_modes(self._act, layer)
        _watching.unwatch(layer.params)  # Only now, so that other threads wait for the lock.
        del self.behind[layer]
        if not self.behind:
            _lagging.pop(self, None)
        layer.is_half_done = False

    def _act(self, layer: _Layer) -> None:
        self._slots.deliver(layer.indices)
        for action, params in layer.actions:
            action(params)
        layer.actions.clear()

    def flush(self) -> None:
        """Brings all layers up to date."""
        for layer in list(self.behind):
            self._catch_up(layer)

    def finish(self) -> None:
        """Flushes where nothing can be raised. What fails stays behind, and raises when used."""
        # The garbage collector may call this in the middle of an update.
        is_busy = any(layer.is_half_done for layer in list(self.behind))
        if self in _lagging and not is_busy and not _exit.is_dying():
            try:
                self.flush()
            except Exception as error:
                _untold[self._token] = str(error)

    def _sort(self, params: Iterable[Any]) -> tuple[dict[_Layer, list[Any]], list[Any]]:
        """Those that are behind by their layers, and the rest."""
        by_layer: dict[_Layer, list[Any]] = {}
        rest: list[Any] = []
        for param in params:
            layer = self._layer_of.get(id(param))
            (by_layer.setdefault(layer, []) if layer in self.behind else rest).append(param)
        return by_layer, rest

    def step(self, action: Action, params: Iterable[Any]) -> None:
        """Calls `action` on each of `params` once its layer has caught up, several at a time."""
        with self._lock:
            uninterrupted(self._put_off, action, params, True)

    def _put_off(self, action: Action, params: Iterable[Any], changes_weights: bool) -> None:
        by_layer, now = self._sort(params)
        for layer, own in by_layer.items():
            layer.actions.append((action, own))
        if now:
            action(now)
        if changes_weights:
            _in_plain_modes(self._guard, by_layer)

    def _guard(self, by_layer: dict[_Layer, list[Any]]) -> None:
        """Updates those at once whose weights could be read unnoticed."""
        for layer, own in by_layer.items():
            if not (layer.has_private_memory() and _watching.put_stand_ins(own)):
                self._update(layer)

    def zero_grad(self, params: Iterable[Any], set_to_none: bool = True) -> None:
        def zero_grad(some: Sequence[Any]) -> None:
            for param in some:
                if set_to_none:
                    param.grad = None
                elif (gradient := param.grad) is not None:
                    (gradient.detach_() if gradient.requires_grad else gradient).zero_()

        with self._lock:
            uninterrupted(self._put_off, zero_grad, params, False)

    def forward(self, run: Callable[[], Any]) -> Any:
        """Runs a forward pass, after which no layer is behind."""
        # Some modules take another path for a watched parameter, but only when they evaluate.
        if not torch.is_grad_enabled() or self._gradients.has_unaveraged:
            self.flush()
            return run()
        if self._unseen is None:
            self.flush()
            return self._survey(run)
        output = run()
        self.flush()
        return output

    def _survey(self, run: Callable[[], Any]) -> Any:
        """Finds the parameters whose use is not seen, as in TorchScript or an extension."""
        plain = list(filter(_watching.can_watch, self._gradients.params))
        try:
            for param in plain:
                _watching.watch([param], functools.partial(_watching.unwatch, [param]))
            output = run()
            self._unseen = [
                layer for layer in self._layers if any(map(_watching.is_watched, layer.params))
            ]
            return output
        finally:
            uninterrupted(_watching.unwatch, plain)
